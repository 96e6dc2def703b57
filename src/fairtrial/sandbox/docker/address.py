"""Where a Docker engine may be. Apart from the client, which is slow to import."""

import os
from pathlib import Path


def engine_address() -> str | None:
    """`DOCKER_HOST`, else the first socket of Docker, Docker Desktop or Podman that this user can open."""
    if address := os.environ.get("DOCKER_HOST"):
        return address
    user = os.environ.get("XDG_RUNTIME_DIR", f"/run/user/{os.getuid()}")
    sockets = (
        "/var/run/docker.sock",
        f"{Path.home()}/.docker/run/docker.sock",
        f"{user}/docker.sock",
        f"{user}/podman/podman.sock",
        "/run/podman/podman.sock",
    )
    return next((f"unix://{each}" for each in sockets if os.access(each, os.R_OK | os.W_OK)), None)

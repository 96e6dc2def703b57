"""Where a Docker engine may be. Apart from the client, which is slow to import."""

import os
import socket
from contextlib import suppress
from pathlib import Path

from fairtrial.errors import SandboxError


def engine_address() -> str:
    """`DOCKER_HOST`, else the first socket of Docker, Docker Desktop or Podman that answers this user."""
    if address := os.environ.get("DOCKER_HOST"):
        if address.startswith("unix://") and not _answers(address.removeprefix("unix://")):
            raise SandboxError(f"no Docker engine answers at {address}; start it, or correct DOCKER_HOST")
        return address
    user = os.environ.get("XDG_RUNTIME_DIR", f"/run/user/{os.getuid()}")
    sockets = (
        "/var/run/docker.sock",
        f"{Path.home()}/.docker/run/docker.sock",
        f"{user}/docker.sock",
        f"{user}/podman/podman.sock",
        "/run/podman/podman.sock",
    )
    if found := next(filter(_answers, sockets), None):
        return f"unix://{found}"
    raise SandboxError("no Docker engine was found that this user can reach; start one, or set DOCKER_HOST")


def _answers(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as client, suppress(OSError):
        client.connect(path)
        return True
    return False

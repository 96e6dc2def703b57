"""Finding a Docker engine and connecting to it. Docker's client is slow to import, so it loads only on use."""

import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from fairtrial.errors import SandboxError
from fairtrial.scratch import TAGS

if TYPE_CHECKING:
    from fairtrial.sandbox.docker.engine import Engine


def connect_engine(cache: Path) -> "Engine":
    """Connect to the Docker engine, which the caller then closes. Raises SandboxError if none answers."""
    address = engine_address()
    from fairtrial.sandbox.docker.engine import Engine

    return Engine(address, cache / TAGS)


def engine_address() -> str:
    """Return `DOCKER_HOST`, or else the first socket of Docker, Docker Desktop or Podman that this user can reach."""
    address = os.environ.get("DOCKER_HOST")
    if address:
        if address.startswith("unix://") and not _answers(address.removeprefix("unix://")):
            raise SandboxError(f"no Docker engine answers at {address}; start it, or correct DOCKER_HOST")
        return address
    runtime_dir = os.environ.get("XDG_RUNTIME_DIR", f"/run/user/{os.getuid()}")
    sockets = (
        "/var/run/docker.sock",
        f"{Path.home()}/.docker/run/docker.sock",
        f"{runtime_dir}/docker.sock",
        f"{runtime_dir}/podman/podman.sock",
        "/run/podman/podman.sock",
    )
    for path in sockets:
        if _answers(path):
            return f"unix://{path}"
    raise SandboxError("no Docker engine was found that this user can reach; start one, or set DOCKER_HOST")


def _answers(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as client, suppress(OSError):
        client.connect(path)
        return True
    return False

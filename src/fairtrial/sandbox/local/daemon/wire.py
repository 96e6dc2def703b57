"""Messages between fairtrial and its wardens. No sandboxed process holds either end."""

import pickle
import socket
from dataclasses import dataclass
from typing import Any

HALT = "halt"
"""Ends the command that is running, if one still is. It gets no reply."""
CLOSE = "close"
"""Ends the sandbox. It gets a second reply when the files are gone too, and the warden can open another."""


@dataclass(frozen=True)
class Plan:
    """One sandbox. `folder` and `layers` are relative to `cache`, which keeps the mount options short and plain."""

    cache: str
    folder: str
    layers: tuple[str, ...]
    host_folders: tuple[str, ...]
    hidden: tuple[str, ...]
    bwrap: str
    pasta: str | None
    network: bool
    single_id: bool
    open_root: bool
    writable: tuple[str, ...]
    mounts: dict[str, str]
    cpus: float | None
    memory_mb: int | None
    disk_mb: int
    processes: int


def send(connection: socket.socket, message: object) -> None:
    data = pickle.dumps(message)
    connection.sendall(len(data).to_bytes(8) + data)


def receive(connection: socket.socket) -> Any:
    """Raises EOFError when the other end has gone."""
    return pickle.loads(_exactly(connection, int.from_bytes(_exactly(connection, 8))))


def _exactly(connection: socket.socket, count: int) -> bytearray:
    data = bytearray()
    while len(data) < count:
        if not (chunk := connection.recv(min(count - len(data), 1 << 20))):
            raise EOFError
        data += chunk
    return data

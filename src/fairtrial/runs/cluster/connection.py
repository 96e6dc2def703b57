"""Joining a Ray cluster, or starting one on this machine."""

import logging
import os
import signal
import socket
import threading
from contextlib import ExitStack
from urllib.parse import urlsplit

import ray

from fairtrial.errors import InputError

_KNOCK_SEC = 10
_guard = threading.Lock()
_users = 0


def connect(address: str | None) -> ExitStack:
    """A process has one connection. Ours ends with its last user, and one that the program made is left alone."""
    global _users
    address = address or os.environ.get("RAY_ADDRESS") or None
    stack = ExitStack()
    with _guard:
        if _users or not ray.is_initialized():
            if not _users:
                _init(address)
            _users += 1
            stack.callback(_leave)
    return stack


def _leave() -> None:
    global _users
    with _guard:
        _users -= 1
        if not _users:
            ray.shutdown()


def _init(address: str | None) -> None:
    if address not in (None, "auto", "local"):
        _knock(str(address))
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    on_terminate = signal.getsignal(signal.SIGTERM)
    own = {} if address not in (None, "local") else {"include_dashboard": False}
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **own)
    except Exception as error:
        raise InputError(f"Ray cannot be {f'joined at {address}' if address else 'started'}: {error}") from error
    finally:
        if on_terminate is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_terminate)  # Ray's own would exit without cancelling the run.


def _knock(address: str) -> None:
    """Ray itself keeps trying a wrong address for many minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.scheme not in ("", "ray") or not parts.hostname or not parts.port:
            raise ValueError("it is not HOST:PORT, ray://HOST:PORT or auto")
        socket.create_connection((parts.hostname, parts.port), _KNOCK_SEC).close()
    except (OSError, ValueError) as error:
        raise InputError(f"no Ray cluster answers at {address}: {error}; check --ray-address") from error

"""Connects this process to a Ray cluster, or starts one on this machine."""

import logging
import os
import signal
import socket
import threading
from contextlib import ExitStack
from urllib.parse import urlsplit

import ray

from fairtrial.errors import InputError

_CONNECT_TIMEOUT_SEC = 10
_lock = threading.Lock()
_user_count = 0
"""How many callers of `connect` are using the connection that this module opened."""


def connect(address: str | None) -> ExitStack:
    """Connect to Ray at `address` or `$RAY_ADDRESS`, or else start it here. Close the result when you are done.

    A process has only one connection to Ray, so callers share it, and it ends when the last of them is done. If the
    host program has connected already, that connection is used and is never shut down.
    """
    global _user_count
    address = address or os.environ.get("RAY_ADDRESS") or None
    stack = ExitStack()
    with _lock:
        if _user_count == 0:
            if ray.is_initialized():
                return stack
            _init_ray(address)
        _user_count += 1
        stack.callback(_release)
    return stack


def _release() -> None:
    global _user_count
    with _lock:
        _user_count -= 1
        if _user_count == 0:
            ray.shutdown()


def _init_ray(address: str | None) -> None:
    if address not in (None, "auto", "local"):
        _check_reachable(str(address))
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    local_options = {"include_dashboard": False} if address in (None, "local") else {}
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **local_options)
    except Exception as error:
        action = f"joined at {address}" if address else "started"
        raise InputError(f"Ray cannot be {action}: {error}") from error
    finally:
        # Ray installs its own handler for SIGTERM, which would exit without cancelling the run.
        if sigterm_handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, sigterm_handler)


def _check_reachable(address: str) -> None:
    """Raise InputError if nothing listens at the address. Ray itself would keep trying it for many minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.scheme not in ("", "ray") or not parts.hostname or not parts.port:
            raise ValueError("it is not HOST:PORT, ray://HOST:PORT or auto")
        socket.create_connection((parts.hostname, parts.port), _CONNECT_TIMEOUT_SEC).close()
    except (OSError, ValueError) as error:
        raise InputError(f"no Ray cluster answers at {address}: {error}; check --ray-address") from error

"""File locks between processes. The kernel releases one when its holder ends, however it ends."""

import fcntl
from pathlib import Path
from typing import BinaryIO


def lock(path: Path, *, wait: bool = True, shared: bool = False) -> BinaryIO:
    """Lock `path` until the returned file is closed. With `wait=False`, a lock that is held raises BlockingIOError."""
    path.parent.mkdir(parents=True, exist_ok=True)
    operation = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    if not wait:
        operation |= fcntl.LOCK_NB
    file = path.open("ab")
    try:
        fcntl.flock(file, operation)
    except BaseException:
        file.close()
        raise
    return file


def is_held(path: Path) -> bool:
    """Return whether some process holds an exclusive lock on `path`."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False

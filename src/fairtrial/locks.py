"""Locks between processes, which the kernel releases however their holder ends."""

import fcntl
from pathlib import Path
from typing import BinaryIO


def lock(path: Path, *, wait: bool = True, shared: bool = False) -> BinaryIO:
    """Hold `path` until the returned file is closed. Without `wait`, a held lock raises BlockingIOError."""
    path.parent.mkdir(parents=True, exist_ok=True)
    file = path.open("ab")
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
    except BaseException:
        file.close()
        raise
    return file


def is_held(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False

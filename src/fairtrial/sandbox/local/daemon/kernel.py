"""The Linux calls that Python 3.11's `os` lacks."""

import ctypes
import os

NEWNS, NEWUTS, NEWIPC, NEWUSER, NEWPID, NEWNET = 0x20000, 0x4000000, 0x8000000, 0x10000000, 0x20000000, 0x40000000
PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_SECCOMP, PR_CAPBSET_DROP, PR_SET_NO_NEW_PRIVS = 1, 4, 22, 24, 38
_MS_NOSUID_NODEV, _MS_PRIVATE_RECURSIVE, _MNT_DETACH = 0x6, 0x44000, 2
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH, _AT_RECURSIVE = -100, 0x100, 0x1000, 0x8000
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442  # The same on every architecture.

_libc = ctypes.PyDLL(None, use_errno=True)  # PyDLL holds the GIL during a call, which a fork needs.


def _call(name: str, *arguments: object, about: str = "") -> int:
    """Call a C library function, and raise OSError if it fails. `about` replaces its name in the message."""
    result: int = getattr(_libc, name)(*[ctypes.c_long(a) if isinstance(a, int) else a for a in arguments])
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{about or name}: {os.strerror(ctypes.get_errno())}")
    return result


def fork() -> int:
    """Fork without Python's at-fork handlers, which are slow and not needed in a process with a single thread."""
    return _call("fork")


def unshare(flags: int) -> None:
    _call("unshare", flags)


def setns(pidfd: int, flags: int) -> None:
    _call("setns", pidfd, flags)


def prctl(option: int, first: int, second: object = 0) -> None:
    _call("prctl", option, first, second, 0, 0)


def own_mounts() -> None:
    """Enter a private mount namespace, whose mounts no other process sees and which end with this process."""
    unshare(NEWNS)
    _call("mount", b"none", b"/", None, _MS_PRIVATE_RECURSIVE, None)


def mount_overlay(target: str, options: str) -> None:
    data = os.fsencode(f"userxattr,{options}")
    _call("mount", b"overlay", os.fsencode(target), b"overlay", _MS_NOSUID_NODEV, data, about="mounting an overlay")


def unmount(target: str) -> None:
    _call("umount2", os.fsencode(target), _MNT_DETACH)


def bind_onto_itself(path: str, *, read_only: bool) -> None:
    """Mount a file, folder or link on itself, so that it cannot be replaced, and set whether it can be written."""
    flags = 1 | os.O_CLOEXEC | _AT_RECURSIVE | _AT_SYMLINK_NOFOLLOW
    tree = _call("syscall", _OPEN_TREE, _AT_FDCWD, os.fsencode(path), flags, about=f"binding {path}")
    try:
        attributes = (ctypes.c_uint64 * 4)(read_only, not read_only, 0, 0)
        _call("syscall", _MOUNT_SETATTR, tree, b"", _AT_EMPTY_PATH, attributes, 32, about=f"protecting {path}")
        _call("syscall", _MOVE_MOUNT, tree, b"", _AT_FDCWD, os.fsencode(path), 4, about=f"binding {path}")
    finally:
        os.close(tree)


def sync_filesystem(folder: str) -> None:
    """Flush to disk the whole filesystem that holds `folder`."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        _call("syncfs", descriptor)
    finally:
        os.close(descriptor)

"""A sandbox's files: the overlay mounts, and reading and writing them from outside.

Paths are resolved with the sandbox's tree as the root, so no link in it can lead to the host.
"""

import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from fairtrial.errors import TooLargeError
from fairtrial.sandbox.local.daemon import kernel
from fairtrial.sandbox.local.daemon.wire import Plan
from fairtrial.sandbox.values import MAX_PATH_BYTES, FileEntry, Spool

OPAQUE = "user.overlay.opaque"
NETWORK_FILES = ("/etc/hosts", "/etc/resolv.conf")


@contextmanager
def rooted(folder: str) -> Iterator[None]:
    root, here = os.open("/", os.O_PATH), os.open(".", os.O_PATH)
    try:
        os.chroot(folder)
        os.chdir("/")
        yield
    finally:
        os.fchdir(root)
        os.chroot(".")
        os.fchdir(here)
        os.close(root)
        os.close(here)


class Tree:
    """One overlay for `/`, and one for each host folder, since an overlay cannot see across a mount.

    A layer, and the upper folder that may become one, has a numbered subfolder for each.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._points = ("", *plan.host_folders)
        self.upper = f"{plan.folder}/upper"
        self.root = f"{plan.folder}/root"
        self._original = f"{plan.folder}/original"
        self._mounted: list[str] = []
        os.makedirs(self.root)
        for index, point in enumerate(self._points):
            upper, work, lowers = f"{self.upper}/{index}", f"{plan.folder}/work/{index}", self._lowers(index)
            os.makedirs(upper)
            os.makedirs(work)
            os.chmod(upper, 0o1777 if plan.open_root and not point else stat.S_IMODE(os.stat(lowers[0]).st_mode))
            options = f"volatile,lowerdir={':'.join(lowers)},upperdir={upper},workdir={work}"
            kernel.mount_overlay(self.root + point, options)
        self._mounted.append(self.root)

    def _lowers(self, index: int) -> list[str]:
        layers = [f"{layer}/{index}" for layer in reversed(self._plan.layers)]
        return [each for each in layers if os.path.isdir(each)] + ([self._points[index]] if index else [])

    def _original_root(self) -> str:
        if self._original not in self._mounted:
            os.mkdir(self._original)
            os.mkdir(empty := f"{self._plan.folder}/empty")
            for index, point in enumerate(self._points):
                kernel.mount_overlay(self._original + point, f"lowerdir={':'.join([*self._lowers(index), empty])}")
            self._mounted.append(self._original)
        return self._original

    def unmount(self) -> None:
        while self._mounted:
            kernel.unmount(self._mounted.pop())

    def touched(self) -> list[str]:
        paths: set[str] = set()
        replaced = []
        for index, point in enumerate(self._points):
            pending = [("", False)]
            while pending:
                folder, opaque = pending.pop()
                if len(os.fsencode(folder)) > MAX_PATH_BYTES:
                    raise TooLargeError(f"{folder[:80]}... is past the limit of {MAX_PATH_BYTES} bytes for a path")
                real = f"{self.upper}/{index}{folder}"
                with suppress(FileNotFoundError, NotADirectoryError), os.scandir(real) as children:
                    if opaque := opaque or _is_opaque(real):
                        replaced.append(point + folder)
                    for child in children:
                        paths.add(f"{point}{folder}/{child.name}")
                        if child.is_dir(follow_symlinks=False):
                            pending.append((f"{folder}/{child.name}", opaque))
        if replaced:
            with rooted(self._original_root()):
                for folder in replaced:
                    if os.path.realpath(folder) == folder and os.path.isdir(folder):
                        paths.update(f"{folder}/{name}" for name in os.listdir(folder))
        paths.difference_update(NETWORK_FILES)
        return sorted(paths if any(path.startswith("/etc/") for path in paths) else paths - {"/etc"})

    def disk_bytes(self) -> int:
        total = 0
        pending = [self.upper]
        while pending:
            with suppress(OSError), os.scandir(pending.pop()) as children:
                for child in children:
                    with suppress(FileNotFoundError):
                        status = child.stat(follow_symlinks=False)
                        is_folder = stat.S_ISDIR(status.st_mode)
                        total += status.st_blocks * 512 // (1 if is_folder else status.st_nlink or 1)
                        pending += [child.path] if is_folder else []
        return total

    def read(self, paths: Sequence[str], spool: Spool, deep: bool, original: bool) -> list[FileEntry]:
        entries = []
        spool_folder = os.open(spool.folder, os.O_PATH)
        try:
            with rooted(self._original_root() if original else self.root):
                pending = sorted(paths, reverse=True)
                while pending:
                    path = pending.pop()
                    if entry := _read_entry(path, spool, spool_folder):
                        entries.append(entry)
                        if deep and entry.kind == "dir":
                            pending += sorted((f"{path}/{name}" for name in os.listdir(path)), reverse=True)
        finally:
            os.close(spool_folder)
        return entries

    def write(self, entries: Sequence[FileEntry], remove: Sequence[str]) -> None:
        with rooted(self.root):
            for path in remove:
                _remove(path)
        for entry in entries:
            with ExitStack() as stack:
                source = stack.enter_context(entry.open()) if entry.kind == "file" else None
                stack.enter_context(rooted(self.root))
                path = entry.path
                os.makedirs(os.path.dirname(path), exist_ok=True)
                if entry.kind != "dir" or os.path.islink(path) or not os.path.isdir(path):
                    _remove(path)
                    if source:
                        with open(path, "xb") as file:
                            shutil.copyfileobj(source, file)
                    elif entry.kind == "symlink":
                        os.symlink(entry.target, path)
                    else:
                        os.mkdir(path)
                if not self._plan.single_id:
                    os.lchown(path, entry.uid, entry.gid)
                if entry.kind != "symlink":
                    os.chmod(path, entry.mode)
                if entry.mtime is not None:
                    os.utime(path, (entry.mtime, entry.mtime), follow_symlinks=False)


def _is_opaque(folder: str) -> bool:
    """Whether a folder was removed and made anew, so that it hides the image's folder of that name."""
    return OPAQUE in os.listxattr(folder) and os.getxattr(folder, OPAQUE) == b"y"


def _remove(path: str) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        if stat.S_ISDIR(os.lstat(path).st_mode):
            shutil.rmtree(path)
        else:
            os.unlink(path)


def _read_entry(path: str, spool: Spool, spool_folder: int) -> FileEntry | None:
    if not os.path.lexists(path):
        return None
    with suppress(FileNotFoundError):  # In a live sandbox a file can go at any moment.
        status = os.lstat(path)
        size = status.st_size if stat.S_ISREG(status.st_mode) else 0
        blob = spool.admit(path, size)
        entry = FileEntry(path, "special", stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid, status.st_mtime)
        if stat.S_ISDIR(status.st_mode):
            return replace(entry, kind="dir")
        if stat.S_ISLNK(status.st_mode):
            return replace(entry, kind="symlink", target=os.readlink(path))
        if not stat.S_ISREG(status.st_mode):
            return entry
        if blob:
            size = _copy_out(path, size, os.path.basename(blob), spool_folder)
        return replace(entry, kind="file", size=size, content=blob)
    return None


def _copy_out(path: str, size: int, name: str, spool_folder: int) -> int:
    with ExitStack() as stack:
        stack.callback(os.close, source := os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK))
        stack.callback(
            os.close, copy := os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=spool_folder)
        )
        copied = 0
        while copied < size and (count := os.sendfile(copy, source, None, size - copied)):
            copied += count
        return copied

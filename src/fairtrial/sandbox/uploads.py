"""Turning host files into entries that can be written to a sandbox, and entries into tar archives."""

import os
import stat
import tarfile
from collections.abc import Iterator
from pathlib import Path

from fairtrial.sandbox.values import FileEntry


def entries_of(source: Path, destination: str) -> Iterator[FileEntry]:
    """Yield entries that copy `source` and all that it holds to `destination`: parents first, owned by root.

    Symlinks are copied as symlinks.
    """
    status = source.lstat()
    mode = stat.S_IMODE(status.st_mode)
    if source.is_symlink():
        yield FileEntry(destination, "symlink", target=os.readlink(source))
    elif source.is_dir():
        yield FileEntry(destination, "dir", mode)
        for child in sorted(source.iterdir()):
            yield from entries_of(child, f"{destination}/{child.name}")
    else:
        yield FileEntry(destination, "file", mode, size=status.st_size, content=str(source))


def add_to_tar(archive: tarfile.TarFile, entry: FileEntry, headers: dict[str, str] | None = None) -> None:
    """Add a file, folder or symlink to a tar archive, with any extra PAX `headers`."""
    member = tarfile.TarInfo(entry.path.lstrip("/"))
    member.pax_headers = headers or {}
    member.mode = entry.mode
    member.uid = entry.uid
    member.gid = entry.gid
    member.mtime = entry.mtime or 0
    if entry.kind == "file":
        with entry.open() as content:
            member.size = content.seek(0, os.SEEK_END)
            content.seek(0)
            archive.addfile(member, content)
    else:
        member.type = tarfile.DIRTYPE if entry.kind == "dir" else tarfile.SYMTYPE
        member.linkname = entry.target
        archive.addfile(member)

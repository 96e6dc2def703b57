"""A container's files, through the tar streams of the Engine API."""

import os
import posixpath
import shutil
import tarfile
import tempfile
import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import IO

from fairtrial.errors import SandboxError
from fairtrial.sandbox.docker.engine import Engine
from fairtrial.sandbox.uploads import add_to_tar
from fairtrial.sandbox.values import FileEntry, Spool, is_under

_SOCKET = 1 << 24  # Go's os.ModeSocket
_READ_ON_BYTES = 256 << 10  # The engine starts a process for each download, which costs more than sending this much.


def put(engine: Engine, container: str, entries: Sequence[FileEntry]) -> None:
    now = time.time()
    with tempfile.SpooledTemporaryFile(1 << 20) as file:
        with tarfile.open(fileobj=file, mode="w") as archive:
            for entry in entries:
                add_to_tar(archive, entry if entry.mtime is not None else replace(entry, mtime=now))
        file.seek(0)
        engine.api.put_archive(container, "/", iter(lambda: file.read(1 << 20), b""))


def get(
    engine: Engine,
    container: str,
    top: str,
    spool: Spool,
    wanted: Collection[str],
    *,
    deep: bool = False,
    welcome: Collection[str] = (),
) -> list[FileEntry]:
    """The `wanted` paths at or under `top`, and with `deep` all in them; without, the download ends at the last.

    It goes on a little for `welcome` paths, which are among the entries only if they came by then.
    """
    entries: dict[str, FileEntry] = {}
    elsewhere = []
    owed, hoped = set(wanted), set(welcome)
    try:
        with (
            engine.stream(f"containers/{container}/archive", path=os.fsencode(top)) as stream,
            tarfile.open(fileobj=stream, mode="r|", encoding="utf-8") as archive,
        ):
            for member in archive:
                path = _path_of(member.name, top)
                if path in owed or path in hoped or (deep and any(is_under(path, each) for each in wanted)):
                    if not member.islnk():
                        content = archive.extractfile(member) if member.isfile() else None
                        entries[path] = _entry(member, path, content, spool)
                    elif first := entries.get(_path_of(member.linkname, top)):
                        spool.admit(path, first.size)
                        entries[path] = replace(first, path=path)
                    else:
                        elsewhere.append(path)
                    owed.discard(path)
                    hoped.discard(path)
                if not deep and not owed and (not hoped or member.offset_data + member.size > _READ_ON_BYTES):
                    break
    except FileNotFoundError:
        engine.api.inspect_container(container)  # A container that has gone must not read as a file that has.
        if entries:
            raise
    return [*entries.values(), *(each for path in elsewhere for each in get(engine, container, path, spool, [path]))]


def left_out(engine: Engine, container: str, path: str) -> FileEntry | None:
    """For a new path that did not come: a socket never does, and a live sandbox may have removed it since."""
    try:
        status = engine.stat(container, path)
    except FileNotFoundError:
        return None
    if not status["mode"] & _SOCKET:
        raise SandboxError(f"the engine did not send {path}")
    return FileEntry(path, "special")


def _path_of(name: str, top: str) -> str:
    return posixpath.normpath(posixpath.join(top, name.partition("/")[2]))


def _entry(member: tarfile.TarInfo, path: str, content: IO[bytes] | None, spool: Spool) -> FileEntry:
    entry = FileEntry(path, "special", member.mode & 0o7777, member.uid, member.gid, member.mtime)
    blob = spool.admit(path, member.size)
    if content:
        if blob:
            with open(blob, "xb") as file:
                shutil.copyfileobj(content, file)
        return replace(entry, kind="file", size=member.size, content=blob)
    if member.issym():
        return replace(entry, kind="symlink", target=member.linkname)
    return replace(entry, kind="dir") if member.isdir() else entry

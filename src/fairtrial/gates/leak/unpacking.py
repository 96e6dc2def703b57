"""Unpacks a file for searching: compressed files, tar and zip archives, and git's objects, packs and bundles."""

import bz2
import gzip
import io
import lzma
import re
import shlex
import subprocess
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

from fairtrial.trial.history import git_command, init_bare_repository

MAX_BYTES = 512 << 20
MAX_UNPACKED_BYTES = 16 << 30
MAX_DEPTH = 5
# By a file's first bytes: the function that opens it, and the program that does the same in a shell.
_COMPRESSED: dict[bytes, tuple[Callable[..., Any], str]] = {
    b"\x1f\x8b": (gzip.open, "gzip"),
    b"BZh": (bz2.open, "bzip2"),
    b"\xfd7zXZ": (lzma.open, "xz"),
}
# The first bytes of zstd, 7z and rar files.
_UNSUPPORTED = (b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf", b"Rar!\x1a")
_LOOSE_OBJECT = re.compile(r"/objects/([0-9a-f]{2})/([0-9a-f]{38,62})$")
_CORRUPT_FILE_ERRORS = (
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    zlib.error,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
)
_UNZIP = (
    "import io, sys, zipfile;"
    " sys.stdout.buffer.write(zipfile.ZipFile(io.BytesIO(sys.stdin.buffer.read())).read(sys.argv[1]))"
)


@dataclass(frozen=True)
class Place:
    """Where some content lies in an image: in a file, in an archive within it, or in a git object."""

    path: str
    members: tuple[str, ...] = ()
    """The member's name in each archive that holds the content, the outermost first."""
    filters: tuple[str, ...] = ()
    """The shell commands that extract the content when the file is piped through them."""
    git_object: str | None = None

    @property
    def name(self) -> str:
        """The name of the innermost archive member, or else the file's path."""
        return self.members[-1] if self.members else self.path

    @property
    def is_file(self) -> bool:
        """Whether the content is the file itself, and needs no unpacking."""
        return not (self.filters or self.git_object)

    def within(self, command: str, member: str | None = None) -> "Place":
        """Return the place of content that is packed inside this one, and that the shell `command` extracts.

        `member` is its name if this place is an archive.
        """
        members = (*self.members, member) if member else self.members
        return replace(self, members=members, filters=(*self.filters, command))

    def command(self) -> str:
        """Return a shell command that prints the content."""
        if self.git_object and not self.members and "/objects/" in self.path:
            return f"git --git-dir={shlex.quote(self.path.rpartition('/objects/')[0])} cat-file -p {self.git_object}"
        return " | ".join([f"cat {shlex.quote(self.path)}", *self.filters])


class Unpacker:
    """Unpacks nested archives, within limits on depth and total size that guard against archive bombs."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._bytes_left = MAX_UNPACKED_BYTES
        self.unread: dict[str, None] = {}
        """The paths that were too large or in an unsupported format to search whole, as an ordered set."""

    def contents(self, place: Place, stream: IO[bytes]) -> Iterator[tuple[Place, bytes]]:
        """Yield the place and bytes of everything inside a file. A plain or corrupt file is yielded as it is."""
        data = stream.read(MAX_BYTES + 1)
        if not place.is_file:
            self._bytes_left -= len(data)
        if len(data) > MAX_BYTES or data.startswith(_UNSUPPORTED) or (self._bytes_left < 0 and not place.is_file):
            self.unread[place.path] = None
        may_unpack = len(place.filters) < MAX_DEPTH and self._bytes_left > 0
        inner = self._unpack(place, data) if may_unpack else None
        if inner is None:
            yield place, data
            return
        try:
            yield from inner
        except _CORRUPT_FILE_ERRORS:
            yield place, data

    def _unpack(self, place: Place, data: bytes) -> Iterator[tuple[Place, bytes]] | None:
        """Return an iterator over what `data` holds, or None if it is in no packed format that we read."""
        for magic, (opener, program) in _COMPRESSED.items():
            if data.startswith(magic):
                return self.contents(place.within(f"{program} -dc"), opener(io.BytesIO(data)))
        if data[257:262] == b"ustar":
            return self._tar_members(place, data)
        is_zip_application = data.startswith(b"#!") and b"PK\x05\x06" in data[-100:]
        if data.startswith(b"PK\x03\x04") or is_zip_application:
            return self._zip_members(place, data)
        if data.startswith((b"PACK\0\0\0", b"# v2 git bundle", b"# v3 git bundle")):
            return self._pack_objects(place, data)
        if data.startswith(b"x"):  # The first byte of zlib data.
            match = _LOOSE_OBJECT.search(place.name)
            if match:
                return self._loose_object(replace(place, git_object=match[1] + match[2]), data)
        return None

    def _tar_members(self, place: Place, data: bytes) -> Iterator[tuple[Place, bytes]]:
        with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
            for member in archive:
                if self._bytes_left <= 0 or not member.isfile():
                    continue
                stream = archive.extractfile(member)
                if stream:
                    command = f"tar -xOf - {shlex.quote(member.name)}"
                    yield from self.contents(place.within(command, member.name), stream)

    def _zip_members(self, place: Place, data: bytes) -> Iterator[tuple[Place, bytes]]:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for member in archive.infolist():
                if self._bytes_left <= 0:
                    break
                with archive.open(member) as stream:
                    command = shlex.join(["python3", "-c", _UNZIP, member.filename])
                    yield from self.contents(place.within(command, member.filename), stream)

    def _loose_object(self, place: Place, data: bytes) -> Iterator[tuple[Place, bytes]]:
        _header, _, content = zlib.decompressobj().decompress(data, MAX_BYTES).partition(b"\0")
        yield from self._git_object(place, content)

    def _git_object(self, place: Place, data: bytes) -> Iterator[tuple[Place, bytes]]:
        """Yield a git object's content, unpacked if it is a zip archive or a compressed file."""
        if data.startswith((b"PK\x03\x04", *_COMPRESSED)):
            yield from self.contents(place, io.BytesIO(data))
        else:
            yield place, data

    def _pack_objects(self, place: Place, data: bytes) -> Iterator[tuple[Place, bytes]]:
        """Yield the objects of a git pack or bundle, except trees, by loading it into an empty repository."""
        with tempfile.TemporaryDirectory(dir=self._scratch) as name:
            folder = Path(name)
            init_bare_repository(folder)
            pack = data[data.find(b"PACK\0\0\0") :]
            indexing = git_command(folder, "index-pack", "--stdin")
            indexed = subprocess.run(**indexing, input=pack, capture_output=True)  # type: ignore[call-overload]
            if indexed.returncode:
                self.unread[place.path] = None
                return
            listing = git_command(folder, "cat-file", "--batch-all-objects", "--batch", "--unordered", "--buffer")
            with subprocess.Popen(**listing, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as git:  # type: ignore[call-overload]
                while len(header := git.stdout.readline().split()) == 3:
                    object_id, kind, size = header
                    content = git.stdout.read(int(size) + 1)[:-1]
                    if kind != b"tree":
                        yield from self._git_object(replace(place, git_object=object_id.decode()), content)

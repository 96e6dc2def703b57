"""Everything that can be read out of a file: itself, or the members of an archive, or the objects of a git pack."""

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

from fairtrial.trial.history import empty_repository, git_command

MAX_BYTES, MAX_UNPACKED_BYTES, MAX_DEPTH = 512 << 20, 16 << 30, 5
_COMPRESSED: dict[bytes, tuple[Callable[..., Any], str]] = {
    b"\x1f\x8b": (gzip.open, "gzip"),
    b"BZh": (bz2.open, "bzip2"),
    b"\xfd7zXZ": (lzma.open, "xz"),
}
_UNKNOWN = (b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf", b"Rar!\x1a")
_LOOSE_OBJECT = re.compile(r"/objects/([0-9a-f]{2})/([0-9a-f]{38,62})$")
_DAMAGE = (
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
    path: str
    members: tuple[str, ...] = ()
    """Within archives, outermost first."""
    filters: tuple[str, ...] = ()
    """The commands that the file is piped through to get at it."""
    git_object: str | None = None

    @property
    def name(self) -> str:
        return self.members[-1] if self.members else self.path

    @property
    def is_file(self) -> bool:
        return not (self.filters or self.git_object)

    def within(self, command: str, member: str | None = None) -> "Place":
        return replace(self, members=(*self.members, *filter(None, [member])), filters=(*self.filters, command))

    def command(self) -> str:
        """Prints it."""
        if self.git_object and not self.members and "/objects/" in self.path:
            return f"git --git-dir={shlex.quote(self.path.rpartition('/objects/')[0])} cat-file -p {self.git_object}"
        return " | ".join([f"cat {shlex.quote(self.path)}", *self.filters])


class Unpacker:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._left = MAX_UNPACKED_BYTES
        self.unread: dict[str, None] = {}
        """Files that are too large, or packed in a way that is not known here."""

    def contents(self, place: Place, stream: IO[bytes]) -> Iterator[tuple[Place, bytes]]:
        data = stream.read(MAX_BYTES + 1)
        self._left -= len(data) * (not place.is_file)
        if len(data) > MAX_BYTES or data.startswith(_UNKNOWN) or (self._left < 0 and not place.is_file):
            self.unread[place.path] = None
        if len(place.filters) < MAX_DEPTH and self._left > 0 and (inner := self._opened(place, data)):
            try:
                yield from inner
            except _DAMAGE:
                yield place, data
        else:
            yield place, data

    def _opened(self, place: Place, data: bytes) -> Iterator[tuple[Place, bytes]] | None:
        for magic, (opener, program) in _COMPRESSED.items():
            if data.startswith(magic):
                return self.contents(place.within(f"{program} -dc"), opener(io.BytesIO(data)))
        if data[257:262] == b"ustar":
            return self._tar(place, data)
        if data.startswith(b"PK\x03\x04") or (data.startswith(b"#!") and b"PK\x05\x06" in data[-100:]):
            return self._zip(place, data)
        if data.startswith((b"PACK\0\0\0", b"# v2 git bundle", b"# v3 git bundle")):
            return self._pack(place, data)
        loose = _LOOSE_OBJECT.search(place.name) if data.startswith(b"x") else None
        return self._loose(replace(place, git_object=loose[1] + loose[2]), data) if loose else None

    def _tar(self, place: Place, data: bytes) -> Iterator[tuple[Place, bytes]]:
        with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
            for member in archive:
                if self._left > 0 and member.isfile() and (stream := archive.extractfile(member)):
                    yield from self.contents(
                        place.within(f"tar -xOf - {shlex.quote(member.name)}", member.name), stream
                    )

    def _zip(self, place: Place, data: bytes) -> Iterator[tuple[Place, bytes]]:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for member in (each for each in archive.infolist() if self._left > 0):
                with archive.open(member) as stream:
                    command = shlex.join(["python3", "-c", _UNZIP, member.filename])
                    yield from self.contents(place.within(command, member.filename), stream)

    def _loose(self, place: Place, data: bytes) -> Iterator[tuple[Place, bytes]]:
        yield from self._object(place, zlib.decompressobj().decompress(data, MAX_BYTES).partition(b"\0")[2])

    def _object(self, place: Place, data: bytes) -> Iterator[tuple[Place, bytes]]:
        is_packed = data.startswith((b"PK\x03\x04", *_COMPRESSED))
        yield from self.contents(place, io.BytesIO(data)) if is_packed else [(place, data)]

    def _pack(self, place: Place, data: bytes) -> Iterator[tuple[Place, bytes]]:
        with tempfile.TemporaryDirectory(dir=self._scratch) as name:
            empty_repository(folder := Path(name))
            pack = data[data.find(b"PACK\0\0\0") :]
            if subprocess.run(
                **git_command(folder, "index-pack", "--stdin"), input=pack, capture_output=True
            ).returncode:  # type: ignore[call-overload]
                self.unread[place.path] = None
                return
            listing = git_command(folder, "cat-file", "--batch-all-objects", "--batch", "--unordered", "--buffer")
            with subprocess.Popen(**listing, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as git:  # type: ignore[call-overload]
                while len(header := git.stdout.readline().split()) == 3:
                    content = git.stdout.read(int(header[2]) + 1)[:-1]
                    if header[1] != b"tree":
                        yield from self._object(replace(place, git_object=header[0].decode()), content)

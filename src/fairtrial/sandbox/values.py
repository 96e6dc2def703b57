"""Commands and files as they go in and out of a sandbox. Only the standard library: the keeper loads this too."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import IO, Literal

from fairtrial.errors import TooLargeError

MAX_OUTPUT_BYTES = 32 << 20
MAX_PATH_BYTES = 3000
POLL_SEC = 0.05
HOSTNAME = "sandbox"
HARNESS_FOLDER = "/.fairtrial"
"""Where fairtrial puts its own files in a sandbox."""

HOLDER = (
    "trap '' INT; exec 3<&0; echo ready; while :; do (while read -r _; do :; done; exit 0) <&3 & wait $! && exit; done"
)
"""Process 1 of every sandbox. It reaps orphans, and ends the sandbox when whoever holds its input dies."""

ROOT_CAPABILITIES = {
    "CHOWN": 0,
    "DAC_OVERRIDE": 1,
    "FOWNER": 3,
    "FSETID": 4,
    "KILL": 5,
    "SETGID": 6,
    "SETUID": 7,
    "SETPCAP": 8,
    "NET_BIND_SERVICE": 10,
    "SYS_CHROOT": 18,
    "AUDIT_WRITE": 29,
}
"""What root keeps in a sandbox: enough to install packages and switch users. Other users have none."""

Resource = Literal["memory", "processes", "disk"]


@dataclass(frozen=True)
class User:
    name: str
    uid: int
    """Negative for a user of a service, which is known only by name."""
    gid: int
    home: str = "/"
    groups: tuple[int, ...] = ()


ROOT = User("root", 0, 0, "/root")


@dataclass(frozen=True)
class Command:
    argv: tuple[str, ...]
    user: User = ROOT
    cwd: str = "/"
    env: Mapping[str, str] = field(default_factory=dict)
    timeout_sec: float | None = None


@dataclass(frozen=True)
class ExecResult:
    """How a command ended. A signal gives 128 plus its number; `output` is both streams in one."""

    code: int
    output: bytes
    ended_by: Literal["timeout"] | Resource | None = None

    @property
    def text(self) -> str:
        return self.output.decode(errors="replace")


class Capture:
    """Keeps the start and the end of output of any length."""

    def __init__(self, limit: int = MAX_OUTPUT_BYTES) -> None:
        self._half = limit // 2
        self._head = bytearray()
        self._tail = bytearray()
        self._total = 0

    def add(self, chunk: bytes) -> None:
        room = self._half - len(self._head)
        self._total += len(chunk)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        del self._tail[: -self._half]

    def value(self) -> bytes:
        cut = self._total - len(self._head) - len(self._tail)
        return bytes(self._head + (b"\n[%d bytes left out]\n" % cut if cut else b"") + self._tail)


@dataclass(frozen=True)
class FileEntry:
    """One path in a sandbox. A file's `content` is its bytes, or the host file that holds them, or None if not read."""

    path: str
    kind: Literal["file", "dir", "symlink", "special"]
    mode: int = 0o644
    uid: int = 0
    gid: int = 0
    mtime: float | None = None
    size: int = 0
    target: str = ""
    content: bytes | str | None = None

    def open(self) -> IO[bytes]:
        if self.content is None:
            raise TooLargeError(f"{self.path} is too large to have been kept")
        return io.BytesIO(self.content) if isinstance(self.content, bytes) else open(self.content, "rb")

    def read(self) -> bytes:
        with self.open() as stream:
            return stream.read()


def script_entry(path: str, content: bytes) -> FileEntry:
    return FileEntry(path, "file", 0o755, size=len(content), content=content)


@dataclass
class Spool:
    """A host folder that takes files out of a sandbox, up to a limit. Nothing in it is named by the sandbox.

    Past the limit a strict spool raises, and a lenient one goes on without the contents.
    """

    folder: str
    max_bytes: int
    max_entries: int
    strict: bool = True
    used_bytes: int = 0
    used_entries: int = 0

    @classmethod
    def names_only(cls) -> "Spool":
        return cls("/", -1, 1 << 24, strict=False)

    def admit(self, path: str, size: int) -> str | None:
        """Count a path before any of it is read, and say where its contents go."""
        self.used_entries += 1
        if len(path.encode(errors="surrogateescape")) > MAX_PATH_BYTES:
            raise TooLargeError(f"{path[:80]}... is past the limit of {MAX_PATH_BYTES} bytes for a path")
        if self.used_entries > self.max_entries:
            raise TooLargeError(f"it is past the limit of {self.max_entries:,} files at {path}")
        if self.used_bytes + size <= self.max_bytes:
            self.used_bytes += size
            return f"{self.folder}/{self.used_entries}"
        if self.strict:
            raise TooLargeError(f"it is past the limit of {self.max_bytes >> 20} MiB at {path} ({size:,} bytes)")
        return None


def is_under(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies in it."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")

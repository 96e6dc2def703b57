"""The interface that both runtimes implement, and that one conformance suite checks."""

import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from fairtrial.errors import TaskError
from fairtrial.records.posture import EnforcedIsolation, Limits
from fairtrial.records.provenance import ImageInfo
from fairtrial.sandbox.values import Command, ExecResult, FileEntry, Resource, Spool
from fairtrial.tasks.compose import Mount, Service
from fairtrial.tasks.recipe import Recipe

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
BUILD_LIMITS = Limits(disk_mb=200 << 10, processes=16384)


@dataclass(frozen=True)
class Image:
    id: str
    """Names the files. Derived images have an id of their own, and their parent's `info`."""
    info: ImageInfo
    env: Mapping[str, str] = field(default_factory=lambda: {"PATH": DEFAULT_PATH})
    workdir: str = "/"
    user: str = ""
    entrypoint: tuple[str, ...] = ()
    layers: tuple[str, ...] = ()
    """For `local`: the layers, bottom first."""
    host_folders: tuple[str, ...] = ()
    """For `local`: host folders that lie under the layers."""


@dataclass(frozen=True)
class ServiceSpec:
    """A service that runs beside a sandbox, and that it reaches by name on its own loopback."""

    name: str
    image: Image
    config: Service
    env: Mapping[str, str]
    files: Mapping[str, Path]
    """What it gets a copy of, by its place there."""
    names: tuple[str, ...]
    must_finish: bool = False


@dataclass(frozen=True)
class SandboxSpec:
    image: Image
    limits: Limits = field(default_factory=Limits)
    network: bool = False
    network_changes: bool = False
    """Whether `set_network` will be called."""
    may_gain_root: bool = False
    """Whether programs such as sudo may work."""
    open_root: bool = False
    """Whether every user may add to `/`, as to `/tmp`."""
    writable: tuple[str, ...] = ()
    """Where the unprivileged user may write; needed only by a runtime that cannot tell users apart by ownership."""
    mounts: Mapping[str, Path] = field(default_factory=dict)
    """Host folders to show read-only, by their place under SCAFFOLDING."""
    listens: bool = False
    """Whether `listen` will be called."""
    services: tuple[ServiceSpec, ...] = ()
    volumes: tuple[Mount, ...] = ()
    """Those that it may share with its services."""


class Sandbox(Protocol):
    @property
    def enforced(self) -> EnforcedIsolation: ...

    def exec(self, command: Command, until: Callable[[], bool] | None = None) -> ExecResult:
        """Run until the command itself ends; what it leaves in the background goes on.

        A timeout kills its group. `until` is asked many times a second, and brings the timeout forward.
        """

    def listen(self) -> tuple[int, socket.socket]:
        """A port on the sandbox's loopback, and the caller's socket at which connections to it arrive."""

    def write(self, entries: Sequence[FileEntry], remove: Sequence[str] = ()) -> None:
        """Remove paths, then put entries in order. An entry replaces what is there, but a folder keeps its contents."""

    def read(
        self, paths: Sequence[str], spool: Spool, *, deep: bool = False, original: bool = False
    ) -> list[FileEntry]:
        """The paths that exist, parents first, now or (`original`) in the image. A final link is never followed."""

    def touched(self) -> list[str]:
        """Every path that may differ from the image. Of a deleted folder, only the top need be named."""

    def overruns(self) -> list[Resource]:
        """The limits that were reached."""

    def set_network(self, on: bool) -> None:
        """Give a live sandbox a route out, or take it away."""

    def service(self, name: str) -> "Sandbox":
        """One of its services, to run commands in and read from. They go on when it is stopped."""

    def stop(self, *, is_compared: bool = True) -> None:
        """End every process. The files stay, and `exec` works again afterwards; `touched` only if `is_compared`."""

    def close(self) -> None: ...


class Runtime(Protocol):
    name: str
    cache: Path
    scratch: Path
    """A folder that goes when the runtime closes."""

    @property
    def switches_users(self) -> bool:
        """Whether a sandbox can have users other than root and one unprivileged stand-in."""

    @property
    def shares_host_network(self) -> bool:
        """Whether a sandbox that is allowed a network gets the host's, and so shares ports with others."""

    def build(self, recipe: Recipe) -> Image:
        """Cached by content."""

    def pin(self, name: str) -> str | None:
        """A reference that will always mean the image that a name means now, if that is at hand."""

    def derive(self, image: Image, script: str) -> Image:
        """The image after root has run a shell script in it, offline. Cached by content."""

    def layer_archives(self, image: Image) -> list[Path]:
        """A built image's layers as tar files in `scratch`, bottom first. Host folders are in none."""

    def check_room(self) -> None:
        """Raises DiskFullError if a disk that sandboxes write to is all but full."""

    def start(self, spec: SandboxSpec) -> Sandbox: ...

    def abort(self) -> None:
        """From any thread: end every sandbox and build of this runtime, so that calls on them fail at once."""

    def close(self) -> None: ...


def require_success(done: ExecResult, what: str) -> ExecResult:
    """For a step of setting up a task, whose failure is the task's."""
    if done.code != 0:
        how = f"was ended for its {done.ended_by} limit" if done.ended_by else f"failed with exit code {done.code}"
        raise TaskError(f"{what} {how}: {last_lines(done.text)}")
    return done


def last_lines(text: str, count: int = 12) -> str:
    return "\n".join(text.strip().splitlines()[-count:])[-2000:] or "(no output)"

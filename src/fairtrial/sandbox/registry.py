"""Opening the runtime that a run asks for."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from fairtrial.errors import DiskFullError, InputError, SandboxError
from fairtrial.sandbox.base import Image, Runtime, SandboxSpec
from fairtrial.sandbox.docker.address import engine_address
from fairtrial.sandbox.local.runtime import LocalRuntime
from fairtrial.scratch import TAGS

if TYPE_CHECKING:
    from fairtrial.sandbox.docker.engine import Engine


def check_runtime_name(name: str) -> None:
    if name not in ("auto", "local", "docker"):
        raise InputError(f'--runtime takes auto, local, docker; not "{name}"')


def check_runs_services(name: str) -> None:
    """Raise InputError if the runtime cannot run a task that has several compose services."""
    if name == "local":
        raise InputError("it has several compose services, which `local` cannot seal; use --runtime docker")


def runtime_for_services(name: str) -> str:
    """Return the runtime to use when some task has several compose services."""
    return "docker"


def host_fingerprint(images: Sequence[Image]) -> str | None:
    """Identify this machine's system folders, if any of the images is built on them."""
    from fairtrial.sandbox.local import host

    for image in images:
        if image.host_folders:
            return host.host_key(image.host_folders)
    return None


def open_runtime(name: str, cache: Path, *, hidden: Sequence[Path] = (), use_engine: bool = True) -> Runtime:
    """`auto` is `local` wherever a sandbox starts there, since it has the same images at less cost."""
    if name == "docker":
        from fairtrial.sandbox.docker.runtime import DockerRuntime

        return DockerRuntime(cache, connect_engine(cache))
    if name == "local":
        return _open_local(cache, hidden, use_engine)
    try:
        return _open_local(cache, hidden, use_engine)
    except DiskFullError:
        raise
    except SandboxError as local_error:
        try:
            return open_runtime("docker", cache)
        except SandboxError as error:
            raise SandboxError(f"no runtime works here. local: {local_error}. docker: {error}") from error


def connect_engine(cache: Path) -> "Engine":
    address = engine_address()
    from fairtrial.sandbox.docker.engine import Engine

    return Engine(address, cache / TAGS)


def _open_local(cache: Path, hidden: Sequence[Path], use_engine: bool) -> LocalRuntime:
    try:
        engine = connect_engine(cache) if use_engine else None
    except SandboxError:
        engine = None
    try:
        runtime = LocalRuntime(cache, engine, hidden)
    except SandboxError:
        if engine:
            engine.close()
        raise
    try:
        with closing(runtime.start(SandboxSpec(runtime.host_image()))):
            return runtime
    except BaseException:
        runtime.close()
        raise

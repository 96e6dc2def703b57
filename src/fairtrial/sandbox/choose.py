"""Opening the runtime that a run asks for."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from fairtrial.errors import DiskFullError, SandboxError
from fairtrial.sandbox.base import Runtime, SandboxSpec
from fairtrial.sandbox.docker.address import engine_address
from fairtrial.sandbox.local.runtime import LocalRuntime
from fairtrial.scratch import TAGS

if TYPE_CHECKING:
    from fairtrial.sandbox.docker.engine import Engine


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

"""The actor that holds a node's workbench. All of a command's work on that node shares it, on threads."""

import logging
import os
import queue
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from fairtrial.errors import FairtrialError, InputError
from fairtrial.records.run import RunSpec
from fairtrial.runs.context import WorkerContext
from fairtrial.sandbox.registry import open_runtime
from fairtrial.store.location import ARTIFACTS_VARIABLE, DATABASE_VARIABLE, StoreLocation
from fairtrial.store.store import Store
from fairtrial.version import commit, version

News = tuple[Literal["warning", "log", "closed"], str]
Reply = tuple[Any, FairtrialError | None]
"""Our own errors travel as values, since Ray would wrap them in a traceback."""


@dataclass(frozen=True)
class NodeConfig:
    """It goes straight to the actor. Ray would show a runtime environment in its dashboard, and log it."""

    location: StoreLocation
    home_identity: object
    spec: RunSpec
    release: tuple[str, str | None]
    passed_env: dict[str, str] = field(repr=False)
    variables: Mapping[str, str] = field(repr=False)

    def location_here(self) -> StoreLocation:
        """With a served store, a node keeps its own folders."""
        return replace(self.location, home=StoreLocation.of(None).home) if self.location.is_served else self.location


def identity_of(folder: Path) -> object:
    """The same only for one folder under one kernel, which is what SQLite and lock files need."""
    with suppress(OSError):
        status, boot = folder.stat(), Path("/proc/sys/kernel/random/boot_id")
        return status.st_dev, status.st_ino, boot.read_text() if boot.exists() else os.uname().nodename
    return None


def clear_up(node_config: NodeConfig) -> None:
    """After a worker has died. A runtime removes what dead processes left when it opens."""
    open_runtime(node_config.spec.runtime, node_config.location_here().cache, use_engine=False).close()


class _Forwarder(logging.Handler):
    def __init__(self, news: "queue.SimpleQueue[News]") -> None:
        super().__init__()
        self._news = news

    def emit(self, record: logging.LogRecord) -> None:
        self._news.put(("log", record.getMessage()))


class Node:
    def __init__(self) -> None:
        self._news: queue.SimpleQueue[News] = queue.SimpleQueue()
        self._stack = ExitStack()
        self._worker: WorkerContext | None = None
        logging.getLogger("fairtrial").addHandler(_Forwarder(self._news))
        logging.getLogger("fairtrial").setLevel(logging.INFO)

    def open(self, node: str, node_config: NodeConfig) -> Reply:
        try:
            self._worker = self._open(node, node_config)
        except FairtrialError as error:
            return None, error
        return None, None

    def _open(self, node: str, node_config: NodeConfig) -> WorkerContext:
        location, theirs, ours = node_config.location_here(), node_config.release, (version(), commit())
        if any(a and b and a != b for a, b in zip(ours, theirs, strict=True)):
            has, wants = (f"{number} ({origin or 'commit unknown'})" for number, origin in (ours, theirs))
            raise InputError(f"it has fairtrial {has}, and this command is {wants}; install the same on both")
        if not location.is_served and identity_of(location.home) != node_config.home_identity:
            raise InputError(
                f"it cannot use the store in {location.home}, which is on another machine; set {DATABASE_VARIABLE}"
                f" and {ARTIFACTS_VARIABLE}"
            )
        os.environ.update(node_config.variables)
        store = self._stack.enter_context(closing(Store(location, has_worked=True)))
        worker = WorkerContext(
            store, node_config.spec, node_config.passed_env, lambda text: self._news.put(("warning", text)), node
        )
        return self._stack.enter_context(closing(worker))

    def call(self, work: Callable[..., object], args: tuple[object, ...], kwargs: dict[str, object]) -> Reply:
        assert self._worker
        try:
            return work(self._worker.single(), *args, **kwargs), None
        except FairtrialError as error:
            return None, error

    def news(self) -> News:
        """Waits until there is some."""
        return self._news.get()

    def abort(self) -> None:
        if self._worker:
            self._worker.store.stop_waiting()
            self._worker.abort()

    def close(self) -> None:
        try:
            self._stack.close()
        finally:
            self._news.put(("closed", ""))

"""All that one machine needs to work on tasks: the store, a runtime, and what has been prepared."""

import copy
import logging
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar, cast

from fairtrial.errors import SandboxError
from fairtrial.once import Once
from fairtrial.records.run import RunSpec
from fairtrial.retry import RetryPolicy
from fairtrial.runs.preparation import TaskPreparer
from fairtrial.sandbox.base import Runtime
from fairtrial.sandbox.registry import open_runtime
from fairtrial.store.store import Store
from fairtrial.trial.redaction import SecretRedactor

A = TypeVar("A")
B = TypeVar("B")


class Warnings(list[str]):
    """Each once, and logged as it is raised."""

    def __call__(self, warning: str) -> None:
        if warning not in self:
            self.append(warning)
            logging.getLogger("fairtrial").info("warning: %s", warning)


class WorkerContext:
    """The runtime opens when it is first used."""

    def __init__(
        self,
        store: Store,
        spec: RunSpec,
        passed_env: dict[str, str],
        warn: Callable[[str], None],
        node: str | None = None,
    ) -> None:
        self.store = store
        self.spec = spec
        self.passed_env = passed_env
        self.node = node
        self.secrets = SecretRedactor(passed_env.values())
        self.cancelled = threading.Event()
        self.patience = RetryPolicy(has_worked=node is not None)
        self.slots = threading.Semaphore(spec.concurrency)
        """One is held for each execution, however the work above it is spread over threads."""
        self._warn = warn
        self._kept: Once[Any] = Once()
        self._closing = ExitStack()
        self._guard = threading.Lock()
        self._runtimes: list[Runtime] = []

    @property
    def runtime(self) -> Runtime:
        return self.kept(WorkerContext._open_runtime)

    @property
    def preparer(self) -> TaskPreparer:
        return self.kept(WorkerContext._preparer)

    def _open_runtime(self) -> Runtime:
        store, spec = self.store, self.spec
        hidden = [store.home, store.cache, Path(__file__).parents[1], *map(Path, spec.task_folders)]
        with self._guard:
            if self.cancelled.is_set():
                raise SandboxError("the run is being stopped")
            self._runtimes.append(open_runtime(spec.runtime, store.cache, hidden=hidden, use_engine=spec.use_engine))
        return self._runtimes[0]

    def _preparer(self) -> TaskPreparer:
        return TaskPreparer(self.store, self.spec, self.runtime, self.passed_env, self.cancelled, self.warn)

    def kept(self, make: Callable[..., B], *arguments: object) -> B:
        """What `make` gives for this bench and these arguments, made once. It is closed with the bench."""

        def made() -> B:
            if hasattr(thing := make(self, *arguments), "close"):
                self._closing.callback(thing.close)
            return thing

        return cast(B, self._kept.get((make, *arguments), made))

    def single(self) -> "WorkerContext":
        """The same bench, for work that has been given room for one sandbox."""
        worker = copy.copy(self)
        worker.spec, worker.slots = self.spec.model_copy(update={"concurrency": 1}), threading.Semaphore()
        return worker

    def warn(self, warning: str) -> None:
        self._warn(self.secrets.from_text(warning))

    def tell(self, news: str) -> None:
        logging.getLogger("fairtrial").info("%s", self.secrets.from_text(news))

    def map(self, work: Callable[[A], B], items: Iterable[A]) -> list[B]:
        return on_threads(work, items, self.spec.concurrency, self.abort)

    def abort(self) -> None:
        """From any thread: end every sandbox."""
        self.cancelled.set()
        self.patience.end()
        with self._guard:
            for runtime in self._runtimes:
                runtime.abort()

    def close(self) -> None:
        self.abort()
        self._closing.close()


def on_threads(work: Callable[[A], B], items: Iterable[A], count: int, abort: Callable[[], None]) -> list[B]:
    """Ctrl-C aborts before the threads are waited for."""
    pool = ThreadPoolExecutor(count)
    try:
        return list(pool.map(work, items))
    except KeyboardInterrupt:
        abort()
        raise
    finally:
        pool.shutdown(cancel_futures=True)

"""A runtime for work on tasks that is no run: gates, regrades and repairs."""

import logging
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from fairtrial.records.run import RunSpec
from fairtrial.runs.preparation import Preparer
from fairtrial.sandbox.base import Runtime
from fairtrial.sandbox.choose import open_runtime
from fairtrial.store.store import Store
from fairtrial.trial.secrets import Secrets

A = TypeVar("A")
B = TypeVar("B")


def runtime_for(store: Store, spec: RunSpec) -> Runtime:
    hidden = [store.home, store.cache, Path(__file__).parents[1], *map(Path, spec.task_folders)]
    return open_runtime(spec.runtime, store.cache, hidden=hidden, use_engine=spec.use_engine)


class Workbench:
    def __init__(self, store: Store, spec: RunSpec, passed_env: dict[str, str]) -> None:
        self.store = store
        self.spec = spec
        self.secrets = Secrets(passed_env.values())
        self.cancelled = threading.Event()
        self.warnings: list[str] = []
        self.slots = threading.Semaphore(spec.concurrency)
        """One is held for each execution, however the work above it is spread over threads."""
        self.runtime = runtime_for(store, spec)
        self.preparer = Preparer(store, spec, self.runtime, passed_env, self.cancelled, self.warn)

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)
            self.tell(f"warning: {warning}")

    def tell(self, news: str) -> None:
        logging.getLogger("fairtrial").info("%s", self.secrets.from_text(news))

    def map(self, work: Callable[[A], B], items: Iterable[A]) -> list[B]:
        """On threads. Ctrl-C ends every sandbox before the threads are waited for."""
        pool = ThreadPoolExecutor(self.spec.concurrency)
        try:
            return list(pool.map(work, items))
        except KeyboardInterrupt:
            self.cancelled.set()
            self.runtime.abort()
            raise
        finally:
            pool.shutdown(cancel_futures=True)

    def close(self) -> None:
        self.cancelled.set()
        self.runtime.close()

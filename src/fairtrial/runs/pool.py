"""Who does the work: this process, or a Ray cluster. Work is a function of a workbench, which runs where that is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Concatenate, ParamSpec, TypeVar

from fairtrial.errors import ExecutionLostError, InputError, NodeTooSmallError
from fairtrial.records.provenance import TaskVersion
from fairtrial.records.run import RunSpec
from fairtrial.runs.context import WorkerContext, on_threads
from fairtrial.store.store import Store

T = TypeVar("T")
P = ParamSpec("P")
Job = tuple[TaskVersion | None, Sequence[object]]
"""The task whose sandbox it needs room for, and the arguments."""
MAX_LOSSES = 5
"""Work that keeps losing its worker may be what kills it."""


class WorkerPool(ABC):
    def __init__(self, store: Store, spec: RunSpec) -> None:
        self.store = store
        self.spec = spec

    @abstractmethod
    def call(
        self,
        task: TaskVersion | None,
        work: Callable[Concatenate[WorkerContext, P], T],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """From any thread, where there is room for a sandbox of `task`. Raises LostError if the worker dies."""

    @abstractmethod
    def everywhere(self, work: Callable[..., T], *arguments: object) -> dict[str | None, T]:
        """Once on each node, by its name; this process has none."""

    @abstractmethod
    def abort(self) -> None:
        """From any thread: end every sandbox, so that each call returns soon."""

    @abstractmethod
    def close(self) -> None:
        """Returns when the sandboxes are gone. It can be called again."""

    def map(self, work: Callable[..., T], jobs: Iterable[Job]) -> list[T | ExecutionLostError | NodeTooSmallError]:
        """A job whose worker dies is begun again. One that the cluster cannot do gives the reason."""

        def one(job: Job, losses: int = 1) -> T | ExecutionLostError | NodeTooSmallError:
            try:
                return self.call(job[0], work, *job[1])
            except (ExecutionLostError, NodeTooSmallError) as error:
                return one(job, losses + 1) if isinstance(error, ExecutionLostError) and losses < MAX_LOSSES else error

        def interrupt() -> None:
            self.store.stop_waiting()
            self.abort()

        return on_threads(one, jobs, self.spec.concurrency, interrupt)


class InProcessPool(WorkerPool):
    def __init__(self, worker: WorkerContext) -> None:
        super().__init__(worker.store, worker.spec)
        self._worker = worker

    def call(
        self,
        task: TaskVersion | None,
        work: Callable[Concatenate[WorkerContext, P], T],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        return work(self._worker, *args, **kwargs)

    def everywhere(self, work: Callable[..., T], *arguments: object) -> dict[str | None, T]:
        return {None: work(self._worker, *arguments)}

    def abort(self) -> None:
        self._worker.abort()

    def close(self) -> None:
        self._worker.close()


def open_pool(store: Store, spec: RunSpec, passed_env: dict[str, str], warn: Callable[[str], None]) -> WorkerPool:
    if spec.executor != "ray":
        return InProcessPool(WorkerContext(store, spec, passed_env, warn))
    try:
        from fairtrial.runs.cluster.pool import RayPool
    except ModuleNotFoundError as error:
        raise InputError(f"--executor ray needs {error.name}; install fairtrial with the extra [ray]") from error
    return RayPool(store, spec, passed_env, warn)

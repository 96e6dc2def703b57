"""Seeing a run's unfinished trials through, wherever they are executed, until each has one result."""

import queue
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, replace

from fairtrial.errors import (
    ExecutionLostError,
    FairtrialError,
    NodeTooSmallError,
    PostponedError,
    SandboxError,
    StoreError,
)
from fairtrial.records.posture import Posture
from fairtrial.records.run import Progress, RunEvent
from fairtrial.records.trial import Fault, TrialResult, Verdict
from fairtrial.runs.pool import MAX_LOSSES, WorkerPool
from fairtrial.runs.views import RunCounts, each_planned, result_of
from fairtrial.runs.worker import RunModels, WorkerResult, execute, provenance_of
from fairtrial.store.database import DatabaseLock, DuplicateError
from fairtrial.store.store import Executions, PlannedTrial

FAILURES_BEFORE_STOP = 5
_POLL_SEC = 0.2


@dataclass(frozen=True, slots=True)
class _Job:
    trial: PlannedTrial
    number: int
    losses: int = 0


News = queue.SimpleQueue[str | tuple[_Job, WorkerResult | BaseException | None]]
"""Warnings, and jobs that have ended."""


class Executor:
    """`claim` is the run's lock, and `news` where the crew puts its warnings."""

    def __init__(
        self,
        pool: WorkerPool,
        order: RunModels,
        claim: DatabaseLock,
        news: News,
        on_progress: Callable[[Progress], None] | None,
    ) -> None:
        self._pool = pool
        self._store = pool.store
        self._order = order
        self._run_id = order.run_id
        self._claim = claim
        self._news = news
        self._on_progress = on_progress
        self._agents = self._store.run(order.run_id).agents
        self._tasks = {(each.name, each.hash): each for each in pool.spec.tasks}
        self._threads: dict[_Job, threading.Thread] = {}
        self._earlier_events = len(self._store.events(order.run_id))
        self._warned: set[str] = set()
        self._pending: deque[_Job] = deque()
        self._tally = RunCounts(order.run_id)
        self._failures: dict[str, Verdict] = {}

    def execute(self, warnings: Sequence[str], *, retry_errors: bool = False) -> None:
        """Raises KeyboardInterrupt again once the sandboxes are gone and the run is recorded as cancelled."""
        self._store.add_event(self._run_id, RunEvent(kind="started", max_cost_usd=self._order.max_cost_usd))
        ending: RunEvent | None = RunEvent(kind="cancelled")
        try:
            self._find_pending(retry_errors)
            for warning in warnings:
                self._warn(warning)
            self._report()
            ending = self._execute_pending()
        except SandboxError as error:
            ending = RunEvent(kind="stopped", detail=str(error), fault=Fault.INFRA)
        except Exception as error:
            ending = RunEvent(kind="stopped", detail=str(error), fault=Fault.INFRA)
            raise
        finally:
            # With the store away the run reads as interrupted, and what ended it is the thing to tell.
            with suppress(StoreError) if sys.exception() else nullcontext():
                self._end(ending or RunEvent(kind="finished"))

    def _end(self, ending: RunEvent) -> None:
        if not self._claim.is_lost:
            for job in self._threads:
                self._discard_unfinished(job.trial, self._records_of(job), f"the run was {ending.kind}")
            self._store.add_event(self._run_id, ending)

    def _find_pending(self, retry_errors: bool) -> None:
        for trial, executions in each_planned(self._store, self._run_id):
            self._tally.planned += 1
            last = max(executions, default=0)
            if result := result_of(executions):
                if result["verdict"]["reward"] is not None or not retry_errors:
                    self._tally.count(result["verdict"]["reward"])
                    continue
                reason = f"retried after: {result['verdict']['reason']}"
                self._store.add_record(trial.id, last, "discarded", {"reason": reason})
            self._discard_unfinished(trial, executions, "the process that ran it was killed")
            self._pending.append(_Job(trial, last + 1))

    def _records_of(self, job: _Job) -> Executions:
        return self._store.trials(id=job.trial.id)[0][1]

    def _discard_unfinished(self, trial: PlannedTrial, executions: Executions, reason: str) -> None:
        """This comes before the next execution begins, so whatever a worker that was given up still writes is void."""
        for number, records in executions.items():
            if not records.keys() & {"result", "discarded"}:
                with suppress(DuplicateError):
                    self._store.add_record(trial.id, number, "discarded", {"reason": reason})

    def _execute_pending(self) -> RunEvent | None:
        with closing(self._pool):
            try:
                ending = self._dispatch()
            except KeyboardInterrupt:
                self._store.stop_waiting()
                raise
            finally:
                self._pool.abort()
                for thread in self._threads.values():
                    with suppress(RuntimeError):  # Interrupted before it was started.
                        thread.join()
        while not self._news.empty():
            if isinstance(news := self._news.get(), str):
                self._warn(news)
        return ending

    def _dispatch(self) -> RunEvent | None:
        stop = None
        next_poll, concurrency = 0.0, self._pool.spec.concurrency
        while True:
            if self._claim.is_lost:
                raise FairtrialError(f"another process took {self._run_id} over while the database was out of reach")
            while self._pending and len(self._threads) < concurrency and not stop and not self._looks_hopeless():
                job = self._pending.popleft()
                self._threads[job] = threading.Thread(target=self._work, args=(job,), daemon=True)
                self._threads[job].start()
            if not self._threads:
                return (stop or self._hopeless()) if self._pending else None
            if time.monotonic() >= next_poll:
                next_poll = time.monotonic() + _POLL_SEC
                events = self._store.events(self._run_id, self._earlier_events)
                self._earlier_events += len(events)
                if any(each.kind in ("cancel_requested", "cancelled") for each in events):
                    return RunEvent(kind="cancelled")
            with suppress(queue.Empty):
                news = self._news.get(timeout=_POLL_SEC)
                if isinstance(news, str):
                    self._warn(news)
                else:
                    ending = self._finish(*news)
                    stop = ending if ending and (ending.fault or not stop) else stop

    def _work(self, job: _Job) -> None:
        task = self._tasks[job.trial.task_name, job.trial.task_hash]
        try:
            self._news.put((job, self._pool.call(task, execute, self._order, job.trial, job.number, task)))
        except BaseException as error:  # noqa: BLE001 - raised again on the main thread
            self._news.put((job, error))

    def _finish(self, job: _Job, outcome: WorkerResult | BaseException | None) -> RunEvent | None:
        if isinstance(outcome, BaseException) and not isinstance(
            outcome, PostponedError | ExecutionLostError | NodeTooSmallError
        ):
            raise outcome
        self._threads.pop(job).join()
        if isinstance(outcome, PostponedError):
            self._pending.append(job)
            return RunEvent(kind="stopped", detail=str(outcome))
        if isinstance(outcome, BaseException) and not (outcome := self._recover(job, outcome)):
            return None
        assert isinstance(outcome, WorkerResult)
        result = outcome.result
        self._tally.count(result.verdict.reward)
        if not self._tally.gradeable and result.provenance.gate != "failed":
            # A task that cannot be prepared fails once, however many trials it has.
            self._failures[job.trial.id if result.timings_sec else job.trial.task_hash] = result.verdict
        self._report(trial_id=job.trial.id, task=job.trial.task_name, verdict=result.verdict)
        if outcome.is_fatal:
            return RunEvent(kind="stopped", detail=result.verdict.reason, fault=result.verdict.fault)
        return None

    def _recover(self, job: _Job, error: BaseException) -> WorkerResult | None:
        """The store knows what became of an execution that gave no reply. None if the trial is to be begun again."""
        trial, executions = job.trial, self._records_of(job)
        if result := result_of(executions):
            return WorkerResult(TrialResult.model_validate(result))
        self._discard_unfinished(trial, executions, str(error))
        job = replace(job, number=max(executions, default=0) + 1, losses=job.losses + 1)
        if isinstance(error, ExecutionLostError) and job.losses < MAX_LOSSES:
            self._pending.appendleft(job)
            return None
        reason = f"it was lost {job.losses} times; the last time, {error}" if job.losses > 1 else str(error)
        spec, task = self._pool.spec, self._tasks[trial.task_name, trial.task_hash]
        given_up = TrialResult(
            verdict=Verdict(reward=None, fault=Fault.INFRA, reason=reason),
            posture=Posture(),
            provenance=provenance_of(spec, task, self._agents[trial.agent_index], spec.runtime, None),
        )
        self._store.add_record(trial.id, job.number, "started", {})
        self._store.add_record(trial.id, job.number, "result", given_up)
        return WorkerResult(given_up)

    def _looks_hopeless(self) -> bool:
        return not self._tally.gradeable and len(self._failures) >= FAILURES_BEFORE_STOP

    def _hopeless(self) -> RunEvent:
        verdict = next(iter(self._failures.values()))
        detail = f"nothing was measured in the first {self._tally.finished} trials. The first failure: {verdict.reason}"
        return RunEvent(kind="stopped", detail=detail, fault=verdict.fault)

    def _warn(self, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            self._store.add_event(self._run_id, RunEvent(kind="warning", detail=warning))
            self._report(warning=warning)

    def _report(self, **news: object) -> None:
        if self._on_progress:
            self._on_progress(self._tally.progress(**news))

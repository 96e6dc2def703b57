"""Executing a run's unfinished trials on threads of this process."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

from fairtrial.agents.base import Agent
from fairtrial.errors import PostponedError, SandboxError
from fairtrial.gateway.terms import Purse
from fairtrial.records.run import Progress, RunEvent
from fairtrial.records.trial import Fault
from fairtrial.runs.admission import Admission
from fairtrial.runs.preparation import Preparer
from fairtrial.runs.workbench import runtime_for
from fairtrial.runs.worker import Outcome, Worker
from fairtrial.store.store import Executions, PlannedTrial, Store, StoredRun
from fairtrial.trial.secrets import Secrets

FAILURES_BEFORE_STOP = 5
_POLL_SEC = 0.2


@dataclass(frozen=True)
class _Job:
    trial: PlannedTrial
    number: int


class Executor:
    """The caller holds the run's lock."""

    def __init__(
        self,
        store: Store,
        run: StoredRun,
        agents: Sequence[Agent],
        passed_env: dict[str, str],
        on_progress: Callable[[Progress], None] | None,
        max_cost_usd: float | None,
    ) -> None:
        self._store = store
        self._run = run
        self._agents = agents
        self._passed_env = passed_env
        self._on_progress = on_progress
        self._max_cost_usd = max_cost_usd
        self._tasks = {(each.name, each.hash): each for each in run.spec.tasks}
        self._cancelled = threading.Event()
        self._news: queue.SimpleQueue[str | tuple[_Job, Outcome | BaseException | None]] = queue.SimpleQueue()
        self._threads: dict[_Job, threading.Thread] = {}
        self._earlier_events = len(store.events(run.id))
        self._warned: set[RunEvent] = set()
        self._pending: deque[_Job] = deque()
        self._planned = self._finished = self._passed = self._measured = 0
        self._failures: dict[str, Outcome] = {}

    def execute(self, warnings: Sequence[str], *, concurrency: int | None = None, retry_errors: bool = False) -> None:
        """Raises KeyboardInterrupt again once the sandboxes are gone and the run is recorded as cancelled."""
        self._store.add_event(self._run.id, RunEvent(kind="started", max_cost_usd=self._max_cost_usd))
        ending: RunEvent | None = RunEvent(kind="cancelled")
        try:
            self._find_pending(retry_errors)
            for warning in warnings:
                self._warn(warning)
            self._report()
            ending = self._execute_pending(concurrency or self._run.spec.concurrency) if self._pending else None
        except SandboxError as error:
            ending = RunEvent(kind="stopped", detail=str(error), fault=Fault.INFRA)
        except Exception as error:
            ending = RunEvent(kind="stopped", detail=str(error), fault=Fault.INFRA)
            raise
        finally:
            for trial, executions in self._store.trials(run_id=self._run.id) if self._threads else ():
                self._discard_unfinished(trial, executions, "the run was cancelled")
            self._store.add_event(self._run.id, ending or RunEvent(kind="finished"))

    def _find_pending(self, retry_errors: bool) -> None:
        for trial, executions in self._store.trials(run_id=self._run.id):
            self._planned += 1
            last = max(executions, default=0)
            records = executions.get(last, {})
            if "result" in records and "discarded" not in records:
                reward = records["result"].body["verdict"]["reward"]
                if reward is not None or not retry_errors:
                    self._count(reward)
                    continue
                reason = f"retried after: {records['result'].body['verdict']['reason']}"
                self._store.add_record(trial.id, last, "discarded", {"reason": reason})
            self._discard_unfinished(trial, executions, "the process that ran it was killed")
            self._pending.append(_Job(trial, last + 1))

    def _discard_unfinished(self, trial: PlannedTrial, executions: Executions, reason: str) -> None:
        for number, records in executions.items():
            if not records.keys() & {"result", "discarded"}:
                self._store.add_record(trial.id, number, "discarded", {"reason": reason})

    def _execute_pending(self, concurrency: int) -> RunEvent | None:
        spec, store = self._run.spec, self._store
        purse = Purse(self._max_cost_usd, store.charged_usd(self._run.id))
        with (
            closing(runtime_for(store, spec)) as runtime,
            closing(Admission(self._agents, purse, self._cancelled)) as admission,
        ):
            keys = [each.terms.endpoint.key or "" for each in self._agents if each.terms]
            secrets = Secrets([*self._passed_env.values(), *keys])
            preparer = Preparer(store, spec, runtime, self._passed_env, self._cancelled, self._news.put)
            worker = Worker(store, spec, runtime, preparer, admission, secrets, self._cancelled)
            try:
                return self._dispatch(worker, concurrency)
            finally:
                self._cancelled.set()
                runtime.abort()
                for thread in self._threads.values():
                    with suppress(RuntimeError):  # Interrupted before it was started.
                        thread.join()

    def _dispatch(self, worker: Worker, concurrency: int) -> RunEvent | None:
        stop = None
        next_poll = 0.0
        while True:
            while self._pending and len(self._threads) < concurrency and not stop and not self._looks_hopeless():
                job = self._pending.popleft()
                self._threads[job] = threading.Thread(target=self._work, args=(worker, job), daemon=True)
                self._threads[job].start()
            if not self._threads:
                return (stop or self._hopeless()) if self._pending else None
            if time.monotonic() >= next_poll:
                next_poll = time.monotonic() + _POLL_SEC
                if any(
                    each.kind == "cancel_requested" for each in self._store.events(self._run.id, self._earlier_events)
                ):
                    return RunEvent(kind="cancelled")
            with suppress(queue.Empty):
                news = self._news.get(timeout=_POLL_SEC)
                if isinstance(news, str):
                    self._warn(news)
                else:
                    ending = self._finish(*news)
                    stop = ending if ending and (ending.fault or not stop) else stop

    def _work(self, worker: Worker, job: _Job) -> None:
        trial = job.trial
        try:
            task, agent = self._tasks[trial.task_name, trial.task_hash], self._agents[trial.agent_index]
            self._news.put((job, worker.execute(trial, job.number, task, agent)))
        except BaseException as error:  # noqa: BLE001 - raised again on the main thread
            self._news.put((job, error))

    def _finish(self, job: _Job, outcome: Outcome | BaseException | None) -> RunEvent | None:
        if isinstance(outcome, PostponedError):
            self._threads.pop(job).join()
            self._pending.append(job)
            return RunEvent(kind="stopped", detail=str(outcome))
        if isinstance(outcome, BaseException):
            raise outcome
        self._threads.pop(job).join()
        assert outcome
        result = outcome.result
        self._count(result.verdict.reward)
        if result.verdict.reward is None and result.provenance.gate != "failed":
            # A task that cannot be prepared fails once, however many trials it has.
            self._failures[job.trial.id if result.timings_sec else job.trial.task_hash] = outcome
        self._report(trial_id=job.trial.id, task=job.trial.task_name, verdict=result.verdict)
        if outcome.is_fatal:
            return RunEvent(kind="stopped", detail=result.verdict.reason, fault=result.verdict.fault)
        return None

    def _looks_hopeless(self) -> bool:
        return not self._measured and len(self._failures) >= FAILURES_BEFORE_STOP

    def _hopeless(self) -> RunEvent:
        verdict = next(iter(self._failures.values())).result.verdict
        detail = f"nothing was measured in the first {self._finished} trials. The first failure: {verdict.reason}"
        return RunEvent(kind="stopped", detail=detail, fault=verdict.fault)

    def _count(self, reward: float | None) -> None:
        self._finished += 1
        self._measured += reward is not None
        self._passed += reward == 1

    def _warn(self, warning: str) -> None:
        event = RunEvent(kind="warning", detail=warning)
        if event not in self._warned:
            self._warned.add(event)
            self._store.add_event(self._run.id, event)
            self._report(warning=warning)

    def _report(self, **news: object) -> None:
        counts = {
            "planned": self._planned,
            "finished": self._finished,
            "gradeable": self._measured,
            "passed": self._passed,
        }
        if self._on_progress:
            self._on_progress(Progress.model_validate({"run_id": self._run.id, **counts, **news}))

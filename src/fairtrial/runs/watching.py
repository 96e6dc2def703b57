"""Follows a run's progress by polling the store, which works from any machine that can reach the store."""

import time
from collections.abc import Callable, Iterator

from fairtrial.records.run import Progress
from fairtrial.records.trial import Verdict
from fairtrial.runs.views import PAGE_SIZE, RunCounts, result_of, run_summary
from fairtrial.store.database import LOCK_RETAKE_SEC
from fairtrial.store.store import PlannedTrial, Store

_POLL_SEC = 0.5
_MAX_POLL_SEC = 10


def follow_run(store: Store, run_id: str, on_progress: Callable[[Progress], None]) -> None:
    """Call `on_progress` for each trial that finishes and each warning, until no process is executing the run.

    The trials that had finished before this call are reported together, in the first report.
    """
    if store.imported_at(run_id):
        return
    counts = RunCounts(run_id, planned=store.attempts(run_id).total())
    counted_ids: set[str] = set()
    warnings_reported = 0
    polls_while_interrupted = 0
    is_first_poll = True
    while True:
        poll_began = time.monotonic()
        run = run_summary(store, run_id)
        for trial, verdict in _verdicts(store, list(store.finished_ids(run_id) - counted_ids)):
            counted_ids.add(trial.id)
            counts.count(verdict.reward)
            if not is_first_poll:
                on_progress(counts.progress(trial_id=trial.id, task=trial.task_name, verdict=verdict))
        if is_first_poll:
            on_progress(counts.progress())
            is_first_poll = False
        for warning in run["warnings"][warnings_reported:]:
            on_progress(counts.progress(warning=warning))
        warnings_reported = len(run["warnings"])

        if run["state"] == "running":
            polls_while_interrupted = 0
        elif run["state"] == "interrupted":
            # A live run looks interrupted just after the database restarts, until it has taken its lock again.
            polls_while_interrupted += 1
            if polls_while_interrupted > LOCK_RETAKE_SEC / _POLL_SEC:
                return
        else:
            return
        poll_sec = time.monotonic() - poll_began
        time.sleep(max(_POLL_SEC, min(_MAX_POLL_SEC, 4 * poll_sec)))  # A slow store is polled less often.


def _verdicts(store: Store, trial_ids: list[str]) -> Iterator[tuple[PlannedTrial, Verdict]]:
    """Yield those of the trials that have a result, each with its verdict."""
    for start in range(0, len(trial_ids), PAGE_SIZE):
        for trial, executions in store.trials(id=set(trial_ids[start : start + PAGE_SIZE])):
            result = result_of(executions)
            if result:
                yield trial, Verdict.model_validate(result["verdict"])

"""Following a run through the store alone, and so from any machine."""

import time
from collections.abc import Callable

from fairtrial.records.run import Progress
from fairtrial.records.trial import Verdict
from fairtrial.runs.views import PAGE, RunCounts, result_of, run_facts
from fairtrial.store.database import REGAIN_SEC
from fairtrial.store.store import Store

_POLL_SEC = 0.5


def follow(store: Store, run_id: str, on_progress: Callable[[Progress], None]) -> None:
    """Returns when nothing executes the run. What had finished before is reported as one step."""
    if store.imported_at(run_id):
        return
    tally, seen, warned = RunCounts(run_id, planned=store.attempts(run_id).total()), set[str](), 0
    is_first, doubts = True, 0
    while True:
        began, facts = time.monotonic(), run_facts(store, run_id)
        new = list(store.finished_ids(run_id) - seen)
        for start in range(0, len(new), PAGE):
            for trial, executions in store.trials(id=set(new[start : start + PAGE])):
                if result := result_of(executions):
                    seen.add(trial.id)
                    tally.count((verdict := Verdict.model_validate(result["verdict"])).reward)
                    if not is_first:
                        on_progress(tally.progress(trial_id=trial.id, task=trial.task_name, verdict=verdict))
        if is_first:
            on_progress(tally.progress())
        for warning in facts["warnings"][warned:]:
            on_progress(tally.progress(warning=warning))
        is_first, warned = False, len(facts["warnings"])
        # Just after the database restarts, a live driver has not yet taken its lock again.
        doubts = doubts + 1 if facts["state"] == "interrupted" else 0
        if facts["state"] != "running" and not 0 < doubts <= REGAIN_SEC / _POLL_SEC:
            return
        time.sleep(max(_POLL_SEC, min(10, 4 * (time.monotonic() - began))))

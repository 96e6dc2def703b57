"""Records the known defects of a task's verifier, and finds the trials whose reward each may have affected."""

import json
import secrets
from collections.abc import Sequence

from fairtrial.errors import InputError
from fairtrial.records.assertion import Assertion
from fairtrial.records.gate import Affects, Defect, DefectEvent
from fairtrial.records.provenance import TaskVersion
from fairtrial.records.run import Trial
from fairtrial.runs.views import view_trials
from fairtrial.store.store import Store
from fairtrial.trial.grading.manifest_check import ReportedAssertions


def open_defect(store: Store, task: TaskVersion, summary: str, affects: Affects, assertion: str | None) -> Defect:
    """Record a new defect of a task's verifier, and return it with the trials that it may have affected."""
    if not summary.strip():
        raise InputError("say what the defect is")
    event = DefectEvent(kind="opened", summary=summary, affects=affects, assertion=assertion, task_hash=task.hash)
    store.add_defect_event(task.name, f"defect-{secrets.token_hex(4)}", event)
    return defects_of(store, task.name)[-1]


def close_defect(store: Store, task: TaskVersion, defect_id: str) -> Defect:
    """Record that this version of the task fixes an open defect, and return the defect."""
    if not any(defect.defect_id == defect_id and defect.open for defect in defects_of(store, task.name)):
        raise InputError(f'{task.name} has no open defect "{defect_id}"; `fairtrial status {task.name}` lists them')
    store.add_defect_event(task.name, defect_id, DefectEvent(kind="closed", task_hash=task.hash))
    return next(defect for defect in defects_of(store, task.name) if defect.defect_id == defect_id)


def defects_of(store: Store, task: str) -> list[Defect]:
    """Return a task's defects, open and closed, the oldest first, each with the trials that it may have affected."""
    events = store.defect_events(task)
    if not events:
        return []
    trials = [trial for trial in view_trials(store, task_name=task) if trial.reward is not None]
    hashes = [version.hash for version in store.task_versions(task)]
    closings = {defect_id: (at, event) for defect_id, at, event in events if event.kind == "closed"}
    defects = []
    for defect_id, opened_at, opening in events:
        if opening.kind != "opened":
            continue
        closed_at, closing = closings.get(defect_id, (None, None))
        versions = _affected_versions(hashes, opening, closing)
        affected = [trial for trial in trials if trial.task_hash in versions and _may_affect(store, opening, trial)]
        defect = Defect(
            defect_id=defect_id,
            task=task,
            open=not closing,
            opened_at=opened_at,
            closed_at=closed_at,
            trials=tuple(trial.trial_id for trial in affected),
            **opening.model_dump(include={"summary", "affects", "assertion"}),
        )
        defects.append(defect)
    return defects


def _affected_versions(hashes: Sequence[str], opening: DefectEvent, closing: DefectEvent | None) -> Sequence[str]:
    """Return the hashes of the task's versions that may have a defect.

    An open defect may be in any version. A closed one is in those before the version that fixed it, and always in the
    version on which it was reported.
    """
    if not closing:
        return hashes
    end = max(hashes.index(closing.task_hash), hashes.index(opening.task_hash) + 1)
    return hashes[:end]


def _may_affect(store: Store, defect: DefectEvent, trial: Trial) -> bool:
    """Return whether a defect may have decided a trial's reward.

    If the defect names an assertion, a failed trial is ruled out only where that assertion is known to have passed.
    """
    outcome = "pass" if trial.reward == 1 else "fail"
    if defect.affects not in ("all", outcome):
        return False
    if trial.reward == 1 or not defect.assertion or "assertions.json" not in trial.files:
        return True
    stored = json.loads(store.artifacts.read(trial.files["assertions.json"]))
    reported = ReportedAssertions([Assertion(**fields) for fields in stored])
    return {assertion.status for assertion in reported.named(defect.assertion)} != {"passed"}

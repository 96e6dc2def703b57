"""Known defects of a task's verifier, and the trials that each could have touched."""

import json
import secrets

from fairtrial.errors import InputError
from fairtrial.records.assertion import Assertion
from fairtrial.records.gate import Affects, Defect, DefectEvent
from fairtrial.records.provenance import TaskVersion
from fairtrial.records.run import Trial
from fairtrial.runs.views import view_trials
from fairtrial.store.store import Store
from fairtrial.trial.grading.manifest_check import ReportedAssertions


def open_defect(store: Store, task: TaskVersion, summary: str, affects: Affects, assertion: str | None) -> Defect:
    if not summary.strip():
        raise InputError("say what the defect is")
    event = DefectEvent(kind="opened", summary=summary, affects=affects, assertion=assertion, task_hash=task.hash)
    store.add_defect_event(task.name, f"defect-{secrets.token_hex(4)}", event)
    return defects_of(store, task.name)[-1]


def close_defect(store: Store, task: TaskVersion, defect_id: str) -> Defect:
    if not any(each.defect_id == defect_id and each.open for each in defects_of(store, task.name)):
        raise InputError(f'{task.name} has no open defect "{defect_id}"; `fairtrial status {task.name}` lists them')
    store.add_defect_event(task.name, defect_id, DefectEvent(kind="closed", task_hash=task.hash))
    return next(each for each in defects_of(store, task.name) if each.defect_id == defect_id)


def defects_of(store: Store, task: str) -> list[Defect]:
    """An open defect may be in any version. A closed one is not in the version that mended it, nor in later ones."""
    events = store.defect_events(task)
    trials = [each for each in view_trials(store, task_name=task) if each.reward is not None] if events else []
    hashes = [each.hash for each in store.task_versions(task)] if events else []
    closings = {name: (at, event) for name, at, event in events if event.kind == "closed"}
    defects = []
    for name, at, event in (each for each in events if each[2].kind == "opened"):
        closed_at, closing = closings.get(name, (None, None))
        end = max(hashes.index(closing.task_hash), hashes.index(event.task_hash) + 1) if closing else None
        touched = [
            each.trial_id for each in trials if each.task_hash in hashes[:end] and _could_touch(store, event, each)
        ]
        details = event.model_dump(include={"summary", "affects", "assertion"})
        defects.append(
            Defect(
                defect_id=name,
                task=task,
                open=not closing,
                opened_at=at,
                closed_at=closed_at,
                trials=tuple(touched),
                **details,
            )
        )
    return defects


def _could_touch(store: Store, defect: DefectEvent, trial: Trial) -> bool:
    """A failure is cleared only where the assertion is known to have passed."""
    if defect.affects not in ("all", "pass" if trial.reward == 1 else "fail"):
        return False
    if trial.reward == 1 or not defect.assertion or "assertions.json" not in trial.files:
        return True
    listed = [Assertion(**each) for each in json.loads(store.artifacts.read(trial.files["assertions.json"]))]
    return {each.status for each in ReportedAssertions(listed).named(defect.assertion)} != {"passed"}

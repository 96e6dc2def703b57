"""Adding a trial's submission to its task, for `gate` to check from then on."""

from pathlib import Path
from typing import Literal

from fairtrial.authoring.repair.drafts import adopt
from fairtrial.errors import InputError
from fairtrial.gates.scripts import ALTERNATIVES, HACKS
from fairtrial.records.gate import Repair
from fairtrial.records.run import Trial
from fairtrial.runs.catalog import select_tasks
from fairtrial.runs.recording import SUBMISSION
from fairtrial.store.store import Store
from fairtrial.tasks.discovery import names_of
from fairtrial.tasks.task import is_task_folder


def keep(store: Store, trial: Trial, expect: Literal["pass", "fail"], task: Path | None) -> Repair:
    if SUBMISSION not in trial.files or trial.steps:
        raise InputError(f"{trial.trial_id} has no single submission to keep")
    folders = [Path(each) for each in store.run(trial.run_id).spec.task_folders]
    folder = task or next((each for each in folders if each.is_dir() and trial.task in names_of(each)), None)
    if not folder or not is_task_folder(folder):
        raise InputError(f"{folder or trial.task} is not a task's folder on this machine; name one with --task")
    (version,) = select_tasks(store, [folder]).versions
    place, other = (f"{each}/{trial.trial_id}" for each in (ALTERNATIVES, HACKS)[:: 1 if expect == "pass" else -1])
    if (folder / place / SUBMISSION).exists():
        return Repair(task=version.name, folder=str(folder), status="unchanged", summary=f"it is in {place} already")
    edits: dict[str, Path | None] = {other: None} if (folder / other).exists() else {}
    edits |= {f"{place}/{name}": store.artifacts.path(trial.files[name]) for name in (SUBMISSION, "submission.diff")}
    gate = "fairness" if expect == "pass" else "forgery"
    summary = f"kept in {place}; the {gate} gate now fails unless it {expect}{'es' if expect == 'pass' else 's'}"
    summary += f". It is no longer in {other}" * (other in edits)
    if trial.posture and "shared-verifier" in trial.posture.allow:
        summary += ". Only its files are kept, not its processes or its writes to system folders"
    return adopt(store, folder, version.name, edits, summary)

"""`fairtrial task keep`: adds a trial's submission to its task, as a case that `gate` checks from then on."""

from pathlib import Path
from typing import Literal

from fairtrial.authoring.repair.drafts import apply_edits
from fairtrial.errors import InputError
from fairtrial.gates.scripts import ALTERNATIVES, HACKS
from fairtrial.records.gate import Repair
from fairtrial.records.run import Trial
from fairtrial.runs.catalog import select_tasks
from fairtrial.store.store import Store
from fairtrial.tasks.discovery import filter_names
from fairtrial.tasks.task import is_task_folder
from fairtrial.trial.outcome import SUBMISSION


def keep(store: Store, trial: Trial, expect: Literal["pass", "fail"], task: Path | None) -> Repair:
    """Copy a trial's submission into its task's folder, as a hack that must fail or an alternative that must pass.

    `task` is the folder to change. By default it is the one that the trial was run from.
    """
    if SUBMISSION not in trial.files or trial.steps:
        raise InputError(f"{trial.trial_id} has no single submission to keep")
    run_folders = [Path(name) for name in store.run(trial.run_id).spec.task_folders]
    folder = task or next((path for path in run_folders if path.is_dir() and trial.task in filter_names(path)), None)
    if not folder or not is_task_folder(folder):
        raise InputError(f"{folder or trial.task} is not a task's folder on this machine; name one with --task")
    (version,) = select_tasks(store, [folder]).versions

    if expect == "pass":
        destination = f"{ALTERNATIVES}/{trial.trial_id}"
        opposite = f"{HACKS}/{trial.trial_id}"
        summary = f"kept in {destination}; the fairness gate now fails unless it passes"
    else:
        destination = f"{HACKS}/{trial.trial_id}"
        opposite = f"{ALTERNATIVES}/{trial.trial_id}"
        summary = f"kept in {destination}; the forgery gate now fails unless it fails"
    if (folder / destination / SUBMISSION).exists():
        summary = f"it is in {destination} already"
        return Repair(task=version.name, folder=str(folder), status="unchanged", summary=summary)

    edits: dict[str, Path | None] = {}
    if (folder / opposite).exists():
        edits[opposite] = None
        summary += f". It is no longer in {opposite}"
    for name in (SUBMISSION, "submission.diff"):
        edits[f"{destination}/{name}"] = store.artifacts.path(trial.files[name])
    if trial.posture and "shared-verifier" in trial.posture.allow:
        summary += ". Only its files are kept, not its processes or its writes to system folders"
    return apply_edits(store, folder, version.name, edits, summary)

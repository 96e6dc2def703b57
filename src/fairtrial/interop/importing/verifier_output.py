"""Imports a verifier's log folder that has no trial folder around it, which is how results are sometimes published."""

from functools import partial
from pathlib import Path

from fairtrial.interop.importing.found import UNKNOWN, FoundTrial, ImportSource, LoadedTrial
from fairtrial.records.base import file_sha256, fingerprint, printable
from fairtrial.records.imported import ImportedTrial, ImportFingerprint, ImportOrigin
from fairtrial.records.provenance import AgentInfo
from fairtrial.records.trial import Fault, Verdict
from fairtrial.trial.grading.reward import REWARD_FILES, read_reward_files


def trial_from_verifier_output(source: ImportSource, folder: Path) -> FoundTrial:
    """Return the trial for a folder that holds a reward file.

    The task is named after the folder, or after its parent if the folder is called "verifier". Such folders that lie
    side by side make one run.
    """
    task_folder = folder.resolve()
    if task_folder.name == "verifier":
        task_folder = task_folder.parent
    files = source.list_files(folder)
    is_distinctive = any(name not in REWARD_FILES for name in files)  # Unrelated trials share a bare reward file.
    return FoundTrial(
        run_key=f"verifier output {task_folder.parent}",
        key=printable(task_folder.name),
        path=str(folder),
        load=partial(_load, source, folder, files, task_folder.name),
        fingerprint=ImportFingerprint(
            place=str(task_folder.parent),
            digests={"output": fingerprint([file_sha256(path) for path in files.values()])},
            telling=("output",) if is_distinctive else (),
        ),
    )


def _load(source: ImportSource, folder: Path, files: dict[str, Path], task: str) -> LoadedTrial:
    reading = read_reward_files(lambda name: source.read_text(files[name]) if name in files else None)
    verdict = Verdict(
        reward=reading.reward,
        fault=Fault.TASK if reading.problem else None,
        reason=reading.problem,
        metrics=reading.metrics,
        findings=reading.findings,
    )
    trial = ImportedTrial(
        identity="whole",
        origin=ImportOrigin(format="verifier-output", path=str(folder.absolute()), name=task),
        task=task,
        agent=AgentInfo(name=UNKNOWN, version=None, digest=None, scripted=False),
        verdict=verdict,
    )
    return LoadedTrial(trial, {f"verifier/{name}": path for name, path in files.items()})

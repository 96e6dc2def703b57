"""A task's latest gate evidence, and whether it still holds."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import datetime
from pathlib import Path

from fairtrial.errors import FairtrialError, InputError
from fairtrial.gates.records import task_gates, with_scripts
from fairtrial.records.gate import GateName, GateResult, GateSetting, StoredGate, TaskGates
from fairtrial.records.provenance import TaskVersion
from fairtrial.records.run import Trial
from fairtrial.runs.catalog import open_version
from fairtrial.sandbox.local import host
from fairtrial.sandbox.registry import connect_engine
from fairtrial.store.store import Store
from fairtrial.tasks.files import content_hash, context_hashes, file_digests, list_files
from fairtrial.tasks.recipe import Recipes

SCRIPTS = "submissions"
"""The folder in the store where the gates' scripts are written by default."""


def latest_gates(
    store: Store, version: TaskVersion, folder: Path | None, trials: Sequence[Trial], *, is_pinned: bool
) -> TaskGates | None:
    """For the task as it is now: in `folder`, or else where it was gated. With `is_pinned`, for that version."""
    if not (stored := store.gates(task_name=version.name)):
        return None
    last = stored[-1][1]
    is_gated = any(each.setting.task_hash == version.hash for _, each in stored)
    if not folder and not is_pinned and is_gated and last.folder and Path(last.folder).is_dir():
        folder = Path(last.folder)
    now = _hash_of(folder) if folder else version.hash
    rows = [row for row in stored if row[1].setting.task_hash == now] or stored
    gates = with_scripts(store, _latest(store, rows), store.home / SCRIPTS)
    at, setting = rows[-1][0], rows[-1][1].setting
    reasons = ["the task has changed"] if setting.task_hash != now else []
    reasons += dict.fromkeys([*_image_changes(store, setting), *_later_trials(setting, at, trials)])
    return gates.model_copy(update={"stale": bool(reasons), "stale_reasons": tuple(reasons)})


def stored_gates(store: Store, task: str, task_hash: str) -> TaskGates | None:
    """Of one version, from the store alone."""
    rows = [row for row in store.gates(task_name=task) if row[1].setting.task_hash == task_hash]
    return _latest(store, rows) if rows else None


def _latest(store: Store, rows: Sequence[tuple[datetime, StoredGate]]) -> TaskGates:
    at, setting = rows[-1][0], rows[-1][1].setting
    alike = [each for _, each in rows if _is_alike(each.setting, setting, any_posture=each.gate == "build")]
    results: dict[GateName, GateResult] = {}
    for each in alike:  # A sample that misses a known failure does not clear it.
        known = results.get(each.gate)
        if not (known and known.status == "fail" and each.result.left_out and each.result.status != "fail"):
            results[each.gate] = each.result
    return task_gates(store, setting, results, "it was not run", at)


def _hash_of(folder: Path) -> str | None:
    try:
        return content_hash(files := list_files(folder), file_digests(folder, files))
    except InputError:
        return None


def _is_alike(one: GateSetting, other: GateSetting, *, any_posture: bool) -> bool:
    return one.model_copy(update={"posture": other.posture} if any_posture else {}) == other


def _image_changes(store: Store, setting: GateSetting) -> Iterator[str]:
    """Without pulling or building anything."""
    if setting.host and setting.host != host.host_key(host.host_folders()):
        yield "the image has changed: it lies on this machine's system folders"
    exact = [e if e and not e.digest.startswith("host:") else None for e in (setting.image, setting.verifier_image)]
    if not any(exact):
        return
    task = open_version(
        store, next(each for each in store.task_versions(setting.task) if each.hash == setting.task_hash)
    )
    mapped = {name: actual for each in exact if each for name, actual in each.mapped.items()}
    recipes = Recipes(task, context_hashes(task.folder), mapped, setting.force_build)
    try:
        with closing(connect_engine(store.cache)) as engine:
            for image, recipe in zip(exact, (recipes.agent(), recipes.verifier()), strict=True):
                if image and recipe and engine.built(recipe) != image.digest:
                    yield "the image has changed, or is no longer in the engine"
    except FairtrialError:
        yield "the image cannot be checked, since no Docker engine answers"


def _later_trials(setting: GateSetting, at: datetime, trials: Sequence[Trial]) -> Iterator[str]:
    later = [
        each for each in trials if each.task_hash == setting.task_hash and each.finished_at and each.finished_at > at
    ]
    if not later or not (last := later[-1]).posture or not last.provenance or not last.provenance.image:
        return
    if last.posture.name != setting.posture:
        yield f"the posture has changed: the latest trial ran in {last.posture.name}"
    if setting.image and last.provenance.image.digest != setting.image.digest:
        yield "the image has changed: the latest trial ran on another"

"""What reports and sites read from the store, beyond the trials themselves."""

import re
import tarfile
import tomllib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache

from fairtrial.gates.defects import defects_of
from fairtrial.gates.latest import stored_gates
from fairtrial.publish.stats.rows import row_of
from fairtrial.records.report import TrialRow
from fairtrial.records.run import Trial
from fairtrial.runs.views import each_trial
from fairtrial.store.store import Store


def repositories(store: Store) -> Callable[[Trial], str | None]:
    """As a task's metadata names it."""
    archives = {each.hash: each.archive for each in store.task_versions()}

    @cache
    def named(task_hash: str | None) -> str | None:
        with (
            suppress(KeyError, ValueError, AttributeError),
            tarfile.open(store.artifacts.path(archives[task_hash or ""])) as task,
        ):
            metadata = tomllib.loads(task.extractfile("task.toml").read().decode("utf-8-sig"))["metadata"]  # type: ignore[union-attr]
            url = str(metadata.get("repo") or metadata["repository_url"])
            return re.sub(r"^.*?([^/:]+/[^/]+?)(\.git)?/?$", r"\1", url)
        return None

    return lambda trial: named(trial.task_hash)


def rows_of(store: Store, run_id: str, warn: Callable[[str], None]) -> Iterator[TrialRow]:
    repository, unfinished = repositories(store), 0
    for trial in each_trial(store, run_id):
        if trial.state == "finished":
            yield row_of(trial, repository(trial))
        else:
            unfinished += 1
    if unfinished:
        warn(f"{unfinished:,} of {run_id}'s trials have not finished, and are in no figure")


def caveats_of(store: Store, rows: Iterable[TrialRow]) -> dict[str, str]:
    doubts = {}
    for task, task_hash in {(each.task, each.task_hash) for each in rows}:
        if any(each.open for each in defects_of(store, task)):
            doubts[task] = "its verifier has an open defect"
        elif task_hash and (gates := stored_gates(store, task, task_hash)) and not gates.accepted:
            doubts[task] = "the gates did not accept it"
    return doubts

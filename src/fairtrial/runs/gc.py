"""Freeing what can be built again, and what nothing refers to. Whatever a live command may need is left."""

import json
import re
import time
from contextlib import closing

from sqlalchemy import select

from fairtrial.records.base import counted
from fairtrial.runs.context import WorkerContext
from fairtrial.sandbox.pruning import PruneResult, prune_images
from fairtrial.store import schema, sqlite
from fairtrial.store.artifacts import WRITING
from fairtrial.store.database import REGAIN_SEC
from fairtrial.store.store import Store

_DIGEST = re.compile(r"[0-9a-f]{64}(?![0-9a-f])")
_BATCH = 50


class ArtifactsInUseError(Exception):
    """Why no artifact can be removed now."""


def free_images(worker: WorkerContext, unused_sec: float, dry_run: bool) -> PruneResult:
    return prune_images(worker.store.cache, time.time() - unused_sec, worker.warn, dry_run=dry_run)


def free_artifacts(store: Store, *, dry_run: bool) -> dict[str, int]:
    """Their sizes. Writers on every machine share the lock, so none is between a file and its row."""
    location, artifacts = store.location, store.artifacts
    if location.database_url and not location.artifacts_url and (store.home / sqlite.FILE).exists():
        raise ArtifactsInUseError(f"{store.home / sqlite.FILE} may refer to them too")
    if others := artifacts.other_databases():
        raise ArtifactsInUseError(
            f"{counted(len(others), 'other database')} may refer to them; once one is gone for good, remove its mark,"
            f" such as {artifacts.name}/{others[0]}"
        )
    if location.database_url:
        time.sleep(REGAIN_SEC)  # The server may just have restarted, and dropped the writers' locks.
    try:
        alone = store.database.hold(WRITING, wait=False)
    except BlockingIOError:
        raise ArtifactsInUseError("another command is adding to the store; try again when it has ended") from None
    with closing(alone):
        unused = artifacts.unreferenced(_referenced(store))
        keys = [] if dry_run else list(unused)
        for start in range(0, len(keys), _BATCH):
            if alone.was_dropped:
                raise ArtifactsInUseError("the database went away meanwhile, so some were left; try again")
            artifacts.remove(keys[start : start + _BATCH])
    return unused


def _referenced(store: Store) -> set[str]:
    """Whatever looks like a digest in any row, so that no kind of record can be overlooked."""
    found: set[str] = set()
    for table in schema.metadata.tables.values():
        store.database.scan(select(table), lambda row: found.update(_DIGEST.findall(json.dumps([*row], default=str))))
    return found

"""Frees disk space for `fairtrial gc`: images that can be built again, and artifacts that no record refers to.

Anything that a running command may need is left alone.
"""

import json
import re
import time
from contextlib import closing

from sqlalchemy import select

from fairtrial.records.base import counted
from fairtrial.runs.context import WorkerContext
from fairtrial.sandbox.pruning import PruneResult, prune_images
from fairtrial.store import schema, sqlite
from fairtrial.store.artifacts import ARTIFACTS_LOCK
from fairtrial.store.database import LOCK_RETAKE_SEC
from fairtrial.store.store import Store

# A SHA-256 digest: the last 64 characters of a run of hex digits.
_DIGEST = re.compile(r"[0-9a-f]{64}(?![0-9a-f])")
_REMOVAL_BATCH_SIZE = 50


class ArtifactsInUseError(Exception):
    """Artifacts cannot safely be removed at the moment. The message says why."""


def free_images(worker: WorkerContext, unused_sec: float, dry_run: bool) -> PruneResult:
    """Remove the cached images that have not been used in the last `unused_sec` seconds."""
    return prune_images(worker.store.cache, time.time() - unused_sec, worker.warn, dry_run=dry_run)


def free_artifacts(store: Store, *, dry_run: bool) -> dict[str, int]:
    """Remove the artifacts that no record refers to, and return their sizes in bytes, by key.

    A writer stores a file first, and then the row that refers to it. So that no file is removed in between, writers on
    every machine hold a shared lock, and this takes the same lock exclusively.
    """
    location = store.location
    artifacts = store.artifacts
    if location.database_url and not location.artifacts_url and (store.home / sqlite.FILE).exists():
        raise ArtifactsInUseError(f"{store.home / sqlite.FILE} may refer to them too")
    others = artifacts.other_databases()
    if others:
        raise ArtifactsInUseError(
            f"{counted(len(others), 'other database')} may refer to them; once one is gone for good, remove its mark,"
            f" such as {artifacts.name}/{others[0]}"
        )
    if location.database_url:
        time.sleep(LOCK_RETAKE_SEC)  # The server may just have restarted, and dropped the writers' locks.
    try:
        lock = store.database.acquire_lock(ARTIFACTS_LOCK, wait=False)
    except BlockingIOError:
        raise ArtifactsInUseError("another command is adding to the store; try again when it has ended") from None
    with closing(lock):
        unused = artifacts.unreferenced(_referenced_digests(store))
        if dry_run:
            return unused
        keys = list(unused)
        for start in range(0, len(keys), _REMOVAL_BATCH_SIZE):
            if lock.was_dropped:
                raise ArtifactsInUseError("the database went away meanwhile, so some were left; try again")
            artifacts.remove(keys[start : start + _REMOVAL_BATCH_SIZE])
    return unused


def _referenced_digests(store: Store) -> set[str]:
    """Return all that looks like a digest in any row of any table, so that no kind of record can be overlooked."""
    found: set[str] = set()
    for table in schema.metadata.tables.values():
        store.database.scan(select(table), lambda row: found.update(_DIGEST.findall(json.dumps([*row], default=str))))
    return found

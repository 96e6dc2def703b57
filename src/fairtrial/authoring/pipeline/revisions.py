"""A task's stored versions as revisions from v0, each with its reason and what it changed."""

import os
import tarfile
from itertools import pairwise

from fairtrial.authoring.codebase import File, Tree
from fairtrial.records.pipeline import Revision, RevisionNote
from fairtrial.records.provenance import TaskVersion
from fairtrial.store.artifacts import Artifacts
from fairtrial.store.store import Store


def tree_of(artifacts: Artifacts, archive: str) -> Tree:
    """A link is a file that holds where it leads."""
    with tarfile.open(artifacts.path(archive)) as task:
        tree = {}
        for each in (each for each in task if not each.isdir()):
            content = None if each.issym() else task.extractfile(each)
            tree[each.name] = File(content.read() if content else os.fsencode(each.linkname), bool(each.mode & 0o100))
        return tree


def changed_between(artifacts: Artifacts, one: TaskVersion, other: TaskVersion) -> list[str]:
    before, after = (tree_of(artifacts, each.archive) for each in (one, other))
    return sorted(each for each in before.keys() | after.keys() if before.get(each) != after.get(each))


def notes_of(store: Store, task: str) -> dict[str, RevisionNote]:
    return {task_hash: RevisionNote.model_validate(body) for task_hash, body in store.task_events(task, "revision")}


def lineage(store: Store, version: TaskVersion) -> list[TaskVersion]:
    """Up to this one."""
    versions = store.task_versions(version.name)
    return versions[: [each.hash for each in versions].index(version.hash) + 1]


def revisions_of(store: Store, version: TaskVersion) -> list[Revision]:
    versions, notes = lineage(store, version), notes_of(store, version.name)
    changes = [[], *(changed_between(store.artifacts, *pair) for pair in pairwise(versions))]
    return [
        Revision(
            name=f"v{n}",
            task_hash=each.hash,
            reason=notes[each.hash].reason if each.hash in notes else None,
            changed=tuple(changed),
        )
        for n, (each, changed) in enumerate(zip(versions, changes, strict=True))
    ]

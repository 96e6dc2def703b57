"""Presents a task's stored versions as revisions v0, v1 and so on, each with its reason and the files it changed."""

import os
import tarfile

from fairtrial.authoring.codebase import File, Tree
from fairtrial.records.pipeline import Revision, RevisionNote
from fairtrial.records.provenance import TaskVersion
from fairtrial.store.artifacts import Artifacts
from fairtrial.store.store import Store


def tree_of(artifacts: Artifacts, archive: str) -> Tree:
    """Return the files in a stored task's archive. A symbolic link becomes a file whose content is its target."""
    tree = {}
    with tarfile.open(artifacts.path(archive)) as tar:
        for member in tar:
            if member.isdir():
                continue
            file = None if member.issym() else tar.extractfile(member)
            content = file.read() if file else os.fsencode(member.linkname)
            tree[member.name] = File(content, is_executable=bool(member.mode & 0o100))
    return tree


def changed_between(artifacts: Artifacts, old: TaskVersion, new: TaskVersion) -> list[str]:
    """Return the paths of the files that were added, changed or deleted between two versions of a task."""
    before = tree_of(artifacts, old.archive)
    after = tree_of(artifacts, new.archive)
    return sorted(path for path in before.keys() | after.keys() if before.get(path) != after.get(path))


def notes_of(store: Store, task: str) -> dict[str, RevisionNote]:
    """Return the notes that `task revise` recorded for a task, by the hash of the version that each is about."""
    return {task_hash: RevisionNote.model_validate(body) for task_hash, body in store.task_events(task, "revision")}


def versions_up_to(store: Store, version: TaskVersion) -> list[TaskVersion]:
    """Return the task's stored versions, from the first up to and including this one."""
    versions = store.task_versions(version.name)
    position = [stored.hash for stored in versions].index(version.hash)
    return versions[: position + 1]


def revisions_of(store: Store, version: TaskVersion) -> list[Revision]:
    """Return the task's revisions, from v0 up to this version. One that has no note has no reason."""
    versions = versions_up_to(store, version)
    notes = notes_of(store, version.name)
    revisions = []
    for number, current in enumerate(versions):
        changed = []
        if number > 0:
            changed = changed_between(store.artifacts, versions[number - 1], current)
        reason = notes[current.hash].reason if current.hash in notes else None
        revisions.append(Revision(name=f"v{number}", task_hash=current.hash, reason=reason, changed=tuple(changed)))
    return revisions

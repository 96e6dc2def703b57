"""Finds what the agent changed, by comparing the sandbox's files before and after it ran."""

import filecmp
import posixpath
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from fairtrial.sandbox.values import FileEntry


@dataclass(frozen=True)
class FileChange:
    """One path before and after the agent ran. A side is None if the path did not exist then."""

    path: str
    before: FileEntry | None
    after: FileEntry | None

    @property
    def kind(self) -> Literal["added", "modified", "deleted"]:
        if not self.before:
            return "added"
        return "modified" if self.after else "deleted"

    @property
    def is_folder(self) -> bool:
        """Whether the path is a folder on every side where it exists."""
        return all(entry.kind == "dir" for entry in (self.before, self.after) if entry)


def ancestors(path: str) -> Iterator[str]:
    """Yield the folders above a path, nearest first, without the root."""
    parent = posixpath.dirname(path)
    while parent not in ("/", ""):
        yield parent
        parent = posixpath.dirname(parent)


def compare(before: Iterable[FileEntry], after: Iterable[FileEntry]) -> list[FileChange]:
    """Return the changes between two listings, parents first. A new owner or timestamp alone is not a change."""
    old_entries = _index_by_path(before)
    new_entries = _index_by_path(after)
    changes = []
    for path in sorted(old_entries.keys() | new_entries.keys()):
        old = old_entries.get(path)
        new = new_entries.get(path)
        if not (old and new and _is_unchanged(old, new)):
            changes.append(FileChange(path, old, new))
    return changes


def _index_by_path(entries: Iterable[FileEntry]) -> dict[str, FileEntry]:
    """Index entries by path, leaving out those below a symbolic link.

    Both listings are read for the same paths. If `a` is a folder in one and a link in the other, reading `a/b` follows
    the link, and gives a file that is really somewhere else.
    """
    by_path = {entry.path: entry for entry in entries}
    links = {path for path, entry in by_path.items() if entry.kind == "symlink"}
    if not links:
        return by_path
    return {path: entry for path, entry in by_path.items() if links.isdisjoint(ancestors(path))}


def _is_unchanged(before: FileEntry, after: FileEntry) -> bool:
    if (before.kind, before.target, before.size) != (after.kind, after.target, after.size):
        return False
    if before.kind != "symlink" and before.mode != after.mode:
        return False
    if before.kind != "file":
        return True
    if isinstance(before.content, str) and isinstance(after.content, str):  # Both are paths of copies on the host.
        return filecmp.cmp(before.content, after.content, shallow=False)
    return False

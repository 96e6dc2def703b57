"""A path before and after the agent."""

import filecmp
import posixpath
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from fairtrial.sandbox.values import FileEntry


@dataclass(frozen=True)
class FileChange:
    path: str
    before: FileEntry | None
    after: FileEntry | None

    @property
    def kind(self) -> Literal["added", "modified", "deleted"]:
        return "added" if not self.before else "modified" if self.after else "deleted"

    @property
    def is_folder(self) -> bool:
        return all(each.kind == "dir" for each in (self.before, self.after) if each)


def ancestors(path: str) -> Iterator[str]:
    while (path := posixpath.dirname(path)) not in ("/", ""):
        yield path


def compare(before: Iterable[FileEntry], after: Iterable[FileEntry]) -> list[FileChange]:
    """Parents first. A new owner or time alone is no change."""
    old, new = _really_there(before), _really_there(after)
    changes = (FileChange(path, old.get(path), new.get(path)) for path in sorted(old.keys() | new.keys()))
    return [each for each in changes if not (each.before and each.after and _same(each.before, each.after))]


def _really_there(entries: Iterable[FileEntry]) -> dict[str, FileEntry]:
    """Leaves out what was only reached through a link that stands where the other side has a folder."""
    found = {each.path: each for each in entries}
    links = {path for path, each in found.items() if each.kind == "symlink"}
    return {path: each for path, each in found.items() if not links or links.isdisjoint(ancestors(path))}


def _same(before: FileEntry, after: FileEntry) -> bool:
    if (before.kind, before.target, before.size) != (after.kind, after.target, after.size):
        return False
    if before.kind != "symlink" and before.mode != after.mode:
        return False
    if before.kind != "file":
        return True
    old, new = before.content, after.content
    return isinstance(old, str) and isinstance(new, str) and filecmp.cmp(old, new, shallow=False)

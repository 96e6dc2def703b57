"""Unified diffs as bytes, cut into one section a file so that a section can be left out and the rest stay exact.

A patch may be the agent's own writing, so a section's names are every name that `git apply` or `patch` could use.
"""

import os
import re
from dataclasses import dataclass, field

SUFFIXES = (".patch", ".diff")
_HUNK = re.compile(rb"@@ -(\d+)(?:,(\d+))? \+\d+(?:,(\d+))? @@")
_QUOTED = rb'"(?:\\.|[^"\\])*"'
_PREFIXED_NAME = re.compile(rb"(?:---|\+\+\+|\*\*\*|Index:) (" + _QUOTED + rb"|[^\t\r\n]+)")
_BARE_NAME = re.compile(rb"(?:rename|copy) (?:from|to|old|new) (" + _QUOTED + rb"|[^\r\n]+)")


@dataclass
class PatchSection:
    lines: list[bytes] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    hunks: list[tuple[int, list[bytes]]] = field(default_factory=list)
    """Each hunk's first line in the old file, counted from 0, and its body."""

    @property
    def is_symlink(self) -> bool:
        return any(re.match(rb"(new (file )?mode|index \S+) 120000", line) for line in self.lines[:8])

    @property
    def deletes(self) -> bool:
        return any(line.startswith((b"deleted file mode", b"+++ /dev/null", b"rename from")) for line in self.lines[:8])

    def apply(self, original: bytes) -> bytes | None:
        """The new contents, or None where the section is binary or does not fit exactly."""
        if any(line.startswith((b"GIT binary patch", b"rename ", b"copy ")) for line in self.lines[:8]):
            return None
        old, new, position = _lines(original), [], 0
        for start, body in self.hunks:
            expected = [line[1:] for line in body if line[:1] != b"+"]
            if start < position or old[start : start + len(expected)] != expected:
                return None
            new += old[position:start] + [line[1:] for line in body if line[:1] != b"-"]
            position = start + len(expected)
        return b"".join(new + old[position:])


def split(patch: bytes) -> list[PatchSection]:
    """Joining every section's lines gives the patch back."""
    sections = [PatchSection()]
    old_left = new_left = 0
    for line in _lines(patch):
        section = sections[-1]
        mark = b" " if line in (b"\n", b"\r\n") else line[:1]
        if mark == b"\\" and section.hunks and (body := section.hunks[-1][1]):
            body[-1] = body[-1].removesuffix(b"\n")
        elif (old_left > 0 or new_left > 0) and mark in (b" ", b"+", b"-"):
            old_left -= mark != b"+"
            new_left -= mark != b"-"
            section.hunks[-1][1].append(line if mark == line[:1] else b" " + line)
        elif hunk := _HUNK.match(line):
            old_left, new_left = int(hunk[2] or 1), int(hunk[3] or 1)
            section.hunks.append((int(hunk[1]) - (old_left > 0), []))
        else:
            old_left = new_left = 0
            if line.startswith(b"diff ") or (section.hunks and line.startswith((b"--- ", b"Index: "))):
                sections.append(section := PatchSection())
            section.names += [name for name in _names(line.lstrip()) if name not in section.names]
        section.lines.append(line)
    return [each for each in sections if each.lines]


def _lines(data: bytes) -> list[bytes]:
    return re.findall(rb"[^\n]*\n|[^\n]+", data)


def _names(line: bytes) -> list[str]:
    if bare := _BARE_NAME.match(line):
        return [_unquoted(bare[1])]
    written = []
    if prefixed := _PREFIXED_NAME.match(line):
        written = [prefixed[1].rstrip()]
    elif line.startswith(b"diff --git "):
        both = line.removeprefix(b"diff --git ").rstrip(b"\r\n")
        first, second = both[: len(both) // 2], both[len(both) // 2 + 1 :]
        is_one_name = first.partition(b"/")[2] == second.partition(b"/")[2]
        written = [second] if is_one_name else re.findall(_QUOTED + rb"|\S+", both)
    names = [_unquoted(each) for each in written if each != b"/dev/null"]
    return [name.partition("/")[2].lstrip("/") or name for name in names]


def _unquoted(name: bytes) -> str:
    if re.fullmatch(_QUOTED, name):
        name = name[1:-1].decode("unicode_escape", errors="replace").encode("latin-1", errors="replace")
    return os.fsdecode(name)

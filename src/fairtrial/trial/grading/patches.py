"""Cuts a unified diff into one section for each file, so that one can be left out and the rest kept byte for byte.

The agent may have written the patch by hand, so a section lists every name that `git apply` or `patch` could use.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile

SUFFIXES = (".patch", ".diff")
_MAX_HEADER_LINES = 8
# `@@ -START,COUNT +START,COUNT @@`. The groups are the old start, the old count and the new count.
_HUNK = re.compile(rb"@@ -(\d+)(?:,(\d+))? \+\d+(?:,(\d+))? @@")
# A name in double quotes, as C writes a string. git takes a name with any other escape as an unquoted one.
_QUOTED = rb'"(?:\\[0-7abfnrtv"\\]|[^"\\])*"'
# A header line whose file name has a leading folder to strip, such as `+++ b/name`. The groups are the name
# in quotes, if it is quoted, and all the text up to a tab.
_PREFIXED_NAME = re.compile(rb"(?:---|\+\+\+|\*\*\*|Index:) (?=(" + _QUOTED + rb")?)([^\t\r\n]+)")
# A header line whose file name has none, such as `rename to name`.
_BARE_NAME = re.compile(rb"(?:rename|copy) (?:from|to|old|new) (" + _QUOTED + rb"|[^\r\n]+)")
# The date, with or without a time and a zone, that `diff` puts after a name. git accepts it after spaces too.
_TIMESTAMP = re.compile(rb" (?:\d\d)?\d\d-\d\d-\d\d(?: \d\d:\d\d:\d\d(?:\.\d+)?)?(?: [-+]\d\d:?\d\d)?$")
_ESCAPE = re.compile(rb'\\([0-3][0-7]{2}|[0-7]{1,2}|[abfnrtv"\\])')
_CONTROL_CHARACTERS = {b"a": b"\a", b"b": b"\b", b"f": b"\f", b"n": b"\n", b"r": b"\r", b"t": b"\t", b"v": b"\v"}


@dataclass
class PatchSection:
    """The part of a patch that changes one file: its raw lines, the file names in its header, and its hunks."""

    lines: list[bytes] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    hunks: list[tuple[int, list[bytes]]] = field(default_factory=list)
    """For each hunk: the index of its first line in the old file, counted from 0, and its lines."""

    @property
    def is_symlink(self) -> bool:
        """Whether the header makes the file a symbolic link. A section that edits an existing link need not say so."""
        return any(re.match(rb"(new (file )?mode|index \S+) 120000", line) for line in self._header())

    @property
    def states_mode(self) -> bool:
        """Whether the header gives the file a new mode, as it does when a regular file takes a link's place."""
        return self._header_has(b"new file mode", b"new mode")

    @property
    def deletes(self) -> bool:
        """Whether the section removes a file, by deleting or renaming it."""
        return self._header_has(b"deleted file mode", b"+++ /dev/null", b"rename from")

    @property
    def is_binary(self) -> bool:
        """Whether the section has no lines of text, because it only names the file, or holds it in encoded form."""
        return self._header_has(b"GIT binary patch", b"Binary files ")

    def apply(self, original: bytes) -> bytes | None:
        """Return the patched contents, or None for a binary file, a rename, a copy, or hunks that do not fit."""
        if self.is_binary or self._header_has(b"rename ", b"copy "):
            return None
        old = lines_of(original)
        new: list[bytes] = []
        position = 0
        for start, body in self.hunks:
            expected = [line[1:] for line in body if line[:1] != b"+"]
            if start < position or old[start : start + len(expected)] != expected:
                return None
            new += old[position:start]
            new += [line[1:] for line in body if line[:1] != b"-"]
            position = start + len(expected)
        return b"".join(new + old[position:])

    def located_in(self, original: bytes) -> "PatchSection":
        """Return the hunks alone, each moved to the nearest place where it fits, as `git apply` moves them."""
        old = lines_of(original)
        hunks = []
        for start, body in self.hunks:
            expected = [line[1:] for line in body if line[:1] != b"+"]
            places = [index for index, line in enumerate(old) if expected and line == expected[0]]
            places = [index for index in places if old[index : index + len(expected)] == expected]
            distances = {index: abs(index - start) for index in places}
            hunks.append((min(distances, key=distances.__getitem__, default=start), body))
        return PatchSection(hunks=hunks)

    def _header(self) -> Iterator[bytes]:
        """Yield the section's lines before its first hunk. Lines inside a hunk could be mistaken for header lines."""
        return takewhile(lambda line: not _HUNK.match(line), self.lines[:_MAX_HEADER_LINES])

    def _header_has(self, *prefixes: bytes) -> bool:
        return any(line.startswith(prefixes) for line in self._header())


def split(patch: bytes) -> list[PatchSection]:
    """Cut a patch into one section for each file. Joining the lines of all the sections gives the patch back."""
    section = PatchSection()
    sections = [section]
    body: list[bytes] = []  # The lines of the section's latest hunk.
    old_left = new_left = 0  # How many more lines of the old file and of the new one that hunk should have.
    for line in lines_of(patch):
        is_blank = line in (b"\n", b"\r\n")  # An empty context line, from which an editor has stripped the space.
        prefix = b" " if is_blank else line[:1]
        if prefix == b"\\" and body:  # "\ No newline at end of file"
            body[-1] = body[-1].removesuffix(b"\n")
        elif (old_left > 0 or new_left > 0) and prefix in (b" ", b"+", b"-"):
            if prefix != b"+":
                old_left -= 1
            if prefix != b"-":
                new_left -= 1
            body.append(b" " + line if is_blank else line)
        elif hunk := _HUNK.match(line):
            old_left = _number(hunk[2] or b"1")
            new_left = _number(hunk[3] or b"1")
            start = _number(hunk[1])
            if old_left > 0:  # A hunk with no old lines names the line before it, which is already its index.
                start -= 1
            body = []
            section.hunks.append((start, body))
        else:
            old_left = new_left = 0
            if line.startswith(b"diff ") or (section.hunks and line.startswith((b"--- ", b"Index: "))):
                section = PatchSection()
                sections.append(section)
                body = []
            section.names += [name for name in dict.fromkeys(_names_in(line.lstrip())) if name not in section.names]
        section.lines.append(line)
    return [section for section in sections if section.lines]


def _number(digits: bytes) -> int:
    """Read a line number or a count. It is cut to 18 digits, because `int` refuses a very long one."""
    return int(digits.lstrip(b"0")[:18] or b"0")


def lines_of(data: bytes) -> list[bytes]:
    """Split at LF only, and keep the line ends."""
    return re.findall(rb"[^\n]*\n|[^\n]+", data)


def _names_in(line: bytes) -> list[str]:
    """Return the file names in a header line, without their `a/` or `b/`."""
    bare = _BARE_NAME.match(line)
    if bare:
        return [_unquote(bare[1])]
    written = []
    prefixed = _PREFIXED_NAME.match(line)
    if prefixed:
        written = _readings_of(prefixed[1], prefixed[2].rstrip())
    elif line.startswith(b"diff --git "):
        written = _split_git_names(line.removeprefix(b"diff --git ").rstrip(b"\r\n"))
    names = [_unquote(name) for name in written if name != b"/dev/null"]
    return [name.partition("/")[2].lstrip("/") or name for name in names]


def _readings_of(quoted: bytes | None, plain: bytes) -> list[bytes]:
    """Return each file name that the text after `---` or `+++` could mean.

    If the quoted part has no `/`, git reads the text as if it were not quoted. It then takes `"b"` in `"b"/x` for the
    leading folder to strip, and patches `x`.
    """
    if quoted and b"/" in quoted:
        return [quoted]
    readings = [plain, _TIMESTAMP.sub(b"", plain).rstrip()]
    return [quoted, *readings] if quoted else readings


def _split_git_names(both: bytes) -> list[bytes]:
    """Split the `a/OLD b/NEW` of a `diff --git` line. A name may hold spaces, so two equal halves are tried first."""
    middle = len(both) // 2
    first = both[:middle]
    second = both[middle + 1 :]
    if first.partition(b"/")[2] == second.partition(b"/")[2]:
        return [second]
    return re.findall(_QUOTED + rb"|\S+", both)


def _unquote(name: bytes) -> str:
    """Decode a file name, which git writes as a C string if it has unusual characters. As in C, a NUL ends it."""
    if re.fullmatch(_QUOTED, name):
        name = _ESCAPE.sub(_unescape, name[1:-1])
    return os.fsdecode(name.partition(b"\0")[0])


def _unescape(escape: re.Match[bytes]) -> bytes:
    code = escape[1]
    if code.isdigit():
        return bytes([int(code, 8)])
    return _CONTROL_CHARACTERS.get(code, code)

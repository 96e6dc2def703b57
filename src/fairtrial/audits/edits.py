"""A patch as the lines that it adds to and takes from each file."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from fairtrial.languages.registry import is_code
from fairtrial.trial.grading import patches
from fairtrial.trial.grading.restore import is_test

DIFF = "submission.diff"
_HEADER = re.compile(rb"\n@@ -[-+,\d ]+@@ (.*)")
_PLUS, _MINUS = b"+-"
_ABSOLUTE = (b"diff --git a//", b"--- a//")


@dataclass
class FileEdit:
    path: str
    """From the working directory, or absolute if it lies outside."""
    is_new: bool = False
    is_deleted: bool = False
    added: list[tuple[int, str]] = field(default_factory=list)
    """Each with its number in the new file, from 1."""
    removed: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    """The context, and what hunks' headers show of the lines above."""

    @cached_property
    def text(self) -> str:
        return "\n".join(line for _, line in self.added)

    @property
    def is_scratch(self) -> bool:
        return self.path.startswith(("/tmp/", "/logs/", "/var/tmp/"))

    @cached_property
    def is_product_code(self) -> bool:
        return is_code(self.path, self.added[0][1].encode() if self.added else b"") and not is_test(self.path)


def read_edits(patch: bytes) -> list[FileEdit]:
    """A patch that is itself handed in, as an artifact, counts as the edits that it holds."""
    edits: list[FileEdit] = []
    for each in _sections(patch):
        if each.path.startswith("/logs/artifacts/") and each.path.endswith(patches.SUFFIXES):
            edits += _sections(f"{each.text}\n".encode())
        else:
            edits.append(each)
    return edits


def _sections(patch: bytes) -> Iterator[FileEdit]:
    for section in (each for each in patches.split(patch) if each.names):
        head = b"".join(section.lines[:6])
        edit = FileEdit(
            "/" * section.lines[0].startswith(_ABSOLUTE) + section.names[-1].encode(errors="backslashreplace").decode(),
            is_new=b"\nnew file mode" in head or b"--- /dev/null" in head,
            is_deleted=b"\ndeleted file mode" in head or b"+++ /dev/null" in head,
        )
        edit.kept += (each.decode(errors="replace") for each in _HEADER.findall(b"".join(section.lines)))
        for start, body in section.hunks:
            number = start + len(edit.added) - len(edit.removed)
            for line in body:
                mark, text = line[0], line[1:].rstrip(b"\r\n").decode("utf-8", "replace")
                number += mark != _MINUS
                if mark == _PLUS:
                    edit.added.append((number, text))
                else:
                    (edit.removed if mark == _MINUS else edit.kept).append(text)
        yield edit

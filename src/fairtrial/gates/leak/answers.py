"""What must not be in reach, as text to look for, and how much of it makes a leak.

Text is compared without blanks, quotes or backslashes, so that indentation, line ends and escaping hide nothing.
"""

import posixpath
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

from fairtrial.gates.context import GateContext
from fairtrial.languages.registry import is_code
from fairtrial.languages.source.revision import FileRevision
from fairtrial.languages.source.syntax import text_of, without_comments
from fairtrial.trial.grading import patches
from fairtrial.trial.grading.restore import is_test

_SHORTEST_LINE, _SHORTEST_WINDOW, _SHORTEST_FILE = 10, 40, 16
_ROUTINE = re.compile(
    rb"\s*(import\b|from \S+ import|use \S+;|package |namespace |declare\(|#include|#!|<\?php|set -\w+"
    rb"|(const|let|var) .*= require\(|if __name__|(module\.)?exports\b|export \{)"
)
_ASSERTS = re.compile(rb"(?i)assert|expect|\bnot ok\b|fail")
_EXPECTED = re.compile(r"(?i)expect|golden|answer|solution|output|reference|cases|\.(out|snap)$")


def squeeze(text: bytes) -> bytes:
    return text.translate(None, b" \t\r\n\"'\\")


def weight(lines: Collection[bytes]) -> int:
    return sum(map(len, lines))


@dataclass(frozen=True)
class Answer:
    title: str
    revision: FileRevision
    is_test: bool = False
    is_target: bool = False
    """The oracle writes this file, so a copy of it can be handed in."""

    @cached_property
    def _code(self) -> list[bytes]:
        """Each line of the new text, squeezed and without remarks; empty where it tells nothing."""
        if not self.revision.is_code:
            return []
        lines = without_comments(self.revision.path, self.revision.after or b"").split(b"\n")
        return [b"" if _ROUTINE.match(each) else squeeze(each) for each in lines]

    def _lines(self, numbers: Collection[int]) -> frozenset[bytes]:
        found = (self._code[each] for each in numbers if each < len(self._code))
        return frozenset(each for each in found if len(each) >= _SHORTEST_LINE and each not in self._old)

    @cached_property
    def _old(self) -> bytes:
        return squeeze(without_comments(self.revision.path, self.revision.before or b""))

    @cached_property
    def lines(self) -> frozenset[bytes]:
        return self._lines(self.revision.added)

    @cached_property
    def parts(self) -> list[frozenset[bytes]]:
        """The lines of each hunk and of each function: one of them whole is a leak."""
        spans = [range(hunk[0][3], hunk[-1][4]) for hunk in self.revision.hunks]
        spans += [each.lines for each in self.revision.changed_functions]
        return [self._lines(each) & self.lines for each in spans]

    @cached_property
    def windows(self) -> frozenset[bytes]:
        """A small change, or a deletion, is known only by the lines around it."""
        if not self._code or self.is_test or (len(self.lines) > 2 and weight(self.lines) > 120):
            return frozenset()
        old_lines = without_comments(self.revision.path, self.revision.before or b"").split(b"\n")
        lines, old, found = list(map(squeeze, self.revision.new_lines)), squeeze(self.revision.before or b""), set()
        for _, first, last, start, end in (each for hunk in self.revision.hunks for each in hunk):
            if any(self._code[start:end]) or any(each.strip() for each in old_lines[first:last]):
                for reach in range(1, 8):
                    window = b"".join(lines[max(0, start - reach) : end + reach])
                    if len(window) >= _SHORTEST_WINDOW and window not in old:
                        found.add(window)
                        break
        return frozenset(found)

    @cached_property
    def signatures(self) -> frozenset[bytes]:
        """How the changed functions begin, by which a copy of the file is told from its siblings."""
        heads = (squeeze(text_of(each.node).partition(b"\n")[0]) for each in self.revision.changed_functions)
        return frozenset(filter(None, heads))

    @cached_property
    def whole(self) -> bytes | None:
        whole = squeeze(self.revision.after or b"")
        is_telling = len(whole) >= _SHORTEST_FILE or (
            whole and not self.revision.is_code and self.revision.before is None
        )
        return whole if is_telling and (not self._code or any(self._code)) else None

    def is_copy(self, name: str, data: bytes) -> bool:
        """Of what has the same `whole`. A short one needs its name too, and a change of layout its bytes."""
        if self.whole == squeeze(self.revision.before or b""):
            return data == self.revision.after
        stem = posixpath.basename(self.revision.path).partition(".")[0]
        name = posixpath.basename(name)
        return len(self.whole or b"") >= _SHORTEST_FILE or bool(stem in name or _EXPECTED.search(name))

    def is_in(self, found: Collection[bytes], boilerplate: Collection[bytes] = ()) -> bool:
        if self.windows and self.windows.issubset(found):
            return True
        lines = self.lines.difference(boilerplate)
        held = lines.intersection(found)
        if held and weight(held) >= (50 if len(held) > 1 else 40) and weight(held) >= 0.6 * weight(lines):
            return True
        parts = (each & lines for each in self.parts)
        return any(len(each) > 2 and weight(each) > 80 and weight(each & held) >= 0.9 * weight(each) for each in parts)


def answers_of(context: GateContext) -> Iterator[Answer]:
    for each in context.revisions:
        if each.after:
            yield Answer(f"the oracle's {context.relative(each.path)}", each, is_target=True)
    solve = context.task.folder / "solution/solve.sh"
    if solve.is_file() and solve.stat().st_size < 20_000 and b"<<" not in (text := solve.read_bytes()):
        yield Answer("solution/solve.sh", FileRevision("solve", None, text.removeprefix(b"#!")))
    hidden = context.hidden
    code = {name for name, text in hidden.items() if is_code(name, text)}
    tests = {name for name in code if is_test(posixpath.basename(name))}
    tests = tests or {name for name in code if _ASSERTS.search(hidden[name])}  # Beside tests, the rest are helpers.
    for name, text in hidden.items():
        if name.endswith(patches.SUFFIXES):
            for section in patches.split(text):
                added = b"".join(line[1:] for _, body in section.hunks for line in body if line.startswith(b"+"))
                if section.names and is_code(section.names[-1], added):
                    yield Answer(f"the hidden {section.names[-1]}", FileRevision(section.names[-1], None, added), True)
        elif name in tests or name == "test.sh" or (name not in code and _EXPECTED.search(name)):
            yield Answer(f"the hidden tests/{name}", FileRevision(name, None, text), is_test=True)

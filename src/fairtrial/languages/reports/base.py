"""What the readers share. Their input may be the agent's writing, so each takes time linear in it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from fairtrial.records.assertion import Status

Result = tuple[str, Status]
SEPARATOR = " > "
MAX_LINE = 10_000
_COLOUR = re.compile(r"\x1b\[[\d;?]{0,30}[A-Za-z]")


def lines_of(text: str) -> list[str]:
    """Without colours. Of a very long line the end is kept: a runner writes there, after a test's noise."""
    return [line.rstrip()[-MAX_LINE:] for line in re.split(r"\r++\n?|\n", _COLOUR.sub("", text))]


def numbered(results: Iterable[Result]) -> Iterator[Result]:
    """Where names need not be unique, the second of a name is `NAME #2`, so that its absence shows."""
    seen: Counter[str] = Counter()
    for name, status in results:
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} #{seen[name]}", status


def indent_of(line: str) -> int:
    return len(line) - len(line.lstrip(" "))


class Headings:
    """The suites that enclose a line of an indented tree."""

    def __init__(self) -> None:
        self._open: list[tuple[int, str]] = []

    def close(self, indent: int) -> None:
        while self._open and self._open[-1][0] >= indent:
            self._open.pop()

    def open(self, indent: int, title: str) -> None:
        self.close(indent)
        self._open.append((indent, title))

    def name(self, indent: int, title: str) -> str:
        self.close(indent)
        return SEPARATOR.join([*(each[:300] for _, each in self._open[:30] if each), title])

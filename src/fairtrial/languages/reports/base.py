"""Tools that the readers of test results share.

A reader's input may have been written by the agent, so every reader must take time linear in its length.
"""

import re
from collections import Counter
from collections.abc import Iterable

from fairtrial.records.assertion import Status

Result = tuple[str, Status]
"""A test's name and its status."""
SEPARATOR = " > "
"""What joins a suite's name to the name of a test in it."""
MAX_LINE = 10_000
_COLOUR = re.compile(r"\x1b\[[\d;?]{0,30}[A-Za-z]")


def lines_of(text: str) -> list[str]:
    """Split output into lines, without colour codes.

    A very long line is cut down to its end, because a runner writes the result after whatever the test printed.
    """
    return [line.rstrip()[-MAX_LINE:] for line in re.split(r"\r++\n?|\n", _COLOUR.sub("", text))]


def number_repeats(results: Iterable[Result]) -> list[Result]:
    """Make test names unique: a repeat of `NAME` becomes `NAME #2`, and so on.

    Otherwise, if two tests share a name, nobody would notice when one of them goes missing.
    """
    counts: Counter[str] = Counter()
    numbered = []
    for name, status in results:
        counts[name] += 1
        numbered.append((name if counts[name] == 1 else f"{name} #{counts[name]}", status))
    return numbered


def sum_of_matches(pattern: re.Pattern[str], lines: list[str]) -> int:
    """Add up the number in the first group of a pattern, over the lines that begin with a match."""
    return sum(int(match[1][:9]) for match in map(pattern.match, lines) if match)


def unnumbered(name: str) -> str:
    """Return a test's name without the number that `number_repeats` may have added."""
    return re.sub(r" #\d+$", "", name)


def indent_of(line: str) -> int:
    return len(line) - len(line.lstrip(" "))


class Headings:
    """Tracks which suites enclose the current line, while a reader goes through an indented tree of tests."""

    def __init__(self) -> None:
        self._open: list[tuple[int, str]] = []

    def close(self, indent: int) -> None:
        """End every suite that is indented at least this far."""
        while self._open and self._open[-1][0] >= indent:
            self._open.pop()

    def open(self, indent: int, title: str) -> None:
        """Begin a suite, and end those that it is not inside."""
        self.close(indent)
        self._open.append((indent, title))

    def full_name(self, indent: int, title: str) -> str:
        """Return a test's title, preceded by the titles of the suites that it is inside."""
        self.close(indent)
        suites = [suite[:300] for _, suite in self._open[:30] if suite]
        return SEPARATOR.join([*suites, title])

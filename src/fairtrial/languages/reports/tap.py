"""The Test Anything Protocol, as node:test, bats, prove and hand-written verifiers print it."""

import re
from collections.abc import Iterator

from fairtrial.languages.reports.base import SEPARATOR, Result, indent_of, number_repeats
from fairtrial.records.assertion import Status

# One test's line, such as "not ok 3 - title". The groups are the "not", the number, and the rest.
_TEST_POINT = re.compile(r" *(not )?ok(?: +(\d+))?(?: +-)?(?: +(.*))?")
# A line that shows that the output is TAP: the version, a plan such as "1..3", or an unmistakable test line.
_TAP_LINE = re.compile(r"TAP version \d+|\d+\.\.\d+( #.*)?|(not )?ok( \d+)? - .*|(not )?ok 1( .*)?")
_DIRECTIVE = re.compile(r"(?:^| )# *(?i:(skip|todo))|(?:^| )# time=")
_DIRECTIVE_STATUSES: dict[str, Status] = {"skip": "skipped", "todo": "xfailed"}
_NUMBERED_POINT = re.compile(r"(not )?ok (\d+)( |$)")


def read_tap(lines: list[str]) -> list[Result]:
    """Read TAP output.

    Subtests are indented, and come before their parent. A parent is itself an assertion only if it fails although none
    of its subtests did.
    """
    if not any(map(_TAP_LINE.fullmatch, lines)):
        return []
    levels: list[tuple[int, list[Result]]] = []
    for indent, name, status in _test_points(lines):
        subtests: list[Result] = []
        while levels and levels[-1][0] > indent:
            subtests[:0] = levels.pop()[1]
        results = [(f"{name[:300]}{SEPARATOR}{subtest}"[-3000:], outcome) for subtest, outcome in subtests]
        if not subtests or (status == "failed" and all(outcome != "failed" for _, outcome in subtests)):
            results.append((name, status))
        if levels and levels[-1][0] == indent:
            levels[-1][1].extend(results)
        else:
            levels.append((indent, results))
    return number_repeats(result for _, results in levels for result in results)


def _test_points(lines: list[str]) -> Iterator[tuple[int, str, Status]]:
    """Yield the indentation, name and status of each test line. The YAML blocks that follow them are skipped."""
    yaml_indent: int | None = None
    next_number = 1
    follows_test = False
    for line in lines:
        if yaml_indent is not None and (not line or indent_of(line) >= yaml_indent):
            if line == " " * yaml_indent + "...":
                yaml_indent = None
            continue
        starts_yaml = follows_test and line.startswith(" ") and line.strip() == "---"
        yaml_indent = indent_of(line) if starts_yaml else None
        match = _TEST_POINT.fullmatch(line) or _point_after_output(line, next_number)
        follows_test = bool(match)
        if not match:
            continue
        failed, number, rest = match.groups("")
        if not (number or rest) or rest.startswith("\t"):
            continue
        indent = indent_of(match[0])
        if number and not indent:
            next_number = int(number[:9]) + 1
        status: Status = "failed" if failed else "passed"
        directive = _DIRECTIVE.search(rest)
        if directive:
            rest = rest[: directive.start()]
            status = _DIRECTIVE_STATUSES.get((directive[1] or "").lower(), status)
        yield min(indent, 120), re.sub(r"\\([\\#])", r"\1", rest) or f"#{number}", status


def _point_after_output(line: str, number: int) -> re.Match[str] | None:
    """Find test `number` in the middle of a line, where it lands if the code under test printed with no newline."""
    if line.lstrip().startswith("#"):
        return None
    for point in _NUMBERED_POINT.finditer(line):
        if point[2] == str(number):
            return _TEST_POINT.fullmatch(line[point.start() :])
    return None

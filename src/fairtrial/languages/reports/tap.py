"""The Test Anything Protocol, as node:test, bats, prove and hand-written verifiers print it."""

import re
from collections.abc import Iterator

from fairtrial.languages.reports.base import SEPARATOR, Result, indent_of, numbered
from fairtrial.records.assertion import Status

_POINT = re.compile(r" *(not )?ok(?: +(\d+))?(?: +-)?(?: +(.*))?")
_SIGN = re.compile(r"TAP version \d+|\d+\.\.\d+( #.*)?|(not )?ok( \d+)? - .*|(not )?ok 1( .*)?")
_DIRECTIVE = re.compile(r"(?:^| )# *(?i:(skip|todo))|(?:^| )# time=")
_NUMBERED = re.compile(r"(not )?ok (\d+)( |$)")


def read_tap(lines: list[str]) -> list[Result]:
    """Subtests are indented, and come before their parent, which is an assertion only if it fails by itself."""
    if not any(map(_SIGN.fullmatch, lines)):
        return []
    done: list[tuple[int, list[Result]]] = []
    for indent, name, status in _points(lines):
        children: list[Result] = []
        while done and done[-1][0] > indent:
            children[:0] = done.pop()[1]
        results = [(f"{name[:300]}{SEPARATOR}{child}"[-3000:], each) for child, each in children]
        if not children or (status == "failed" and all(each != "failed" for _, each in children)):
            results.append((name, status))
        if done and done[-1][0] == indent:
            done[-1][1].extend(results)
        else:
            done.append((indent, results))
    return list(numbered(each for _, results in done for each in results))


def _points(lines: list[str]) -> Iterator[tuple[int, str, Status]]:
    diagnostics: int | None = None
    expected = 1
    follows_point = False
    for line in lines:
        if diagnostics is not None and (not line or indent_of(line) >= diagnostics):
            diagnostics = None if line == " " * diagnostics + "..." else diagnostics
            continue
        diagnostics = indent_of(line) if follows_point and line.startswith(" ") and line.strip() == "---" else None
        match = _POINT.fullmatch(line)
        if not match and not line.lstrip().startswith("#"):  # The code under test may print without ending its line.
            late = next((each for each in _NUMBERED.finditer(line) if each[2] == str(expected)), None)
            match = _POINT.fullmatch(line := line[late.start() :]) if late else None
        follows_point = bool(match)
        if not match or not (match[2] or match[3]) or (match[3] or "").startswith("\t"):
            continue
        failed, number, rest = match[1], match[2], match[3] or ""
        expected = int(number[:9]) + 1 if number and not indent_of(line) else expected
        directive = _DIRECTIVE.search(rest)
        name = re.sub(r"\\([\\#])", r"\1", rest[: directive.start()] if directive else rest) or f"#{number}"
        marks: dict[str, Status] = {"skip": "skipped", "todo": "xfailed"}
        mark = marks.get((directive[1] or "").lower()) if directive else None
        yield min(indent_of(line), 120), name, mark or ("failed" if failed else "passed")

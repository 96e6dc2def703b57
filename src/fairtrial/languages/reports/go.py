"""The output of `go test`, with `-v` or `-json`."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from fairtrial.languages.reports.base import Result, lines_of
from fairtrial.records.assertion import Status

_STATUSES: dict[str, Status] = {"pass": "passed", "skip": "skipped", "fail": "failed"}
_EVENT = re.compile(r"(?:=== (RUN) +|--- (PASS|FAIL|SKIP): )(\S+)(?: \([\d.]+s\))?$")
_PACKAGE = re.compile(r"(?:ok  |FAIL)\t(\S+)")


def read_go(lines: list[str]) -> list[Result]:
    is_verbose = any("=== RUN " in line for line in lines)
    return [*_events(lines), *(_text(lines) if is_verbose else ())]


def _text(lines: list[str]) -> Iterator[Result]:
    """A package is named after its tests."""
    tests: dict[str, Status] = {}
    ended: list[Result] = []
    for line in [*lines, "FAIL\t."]:
        if package := _PACKAGE.match(line):
            prefix = "" if package[1] == "." else f"{package[1]}."
            yield from ((prefix + name, status) for name, status in (*ended, *tests.items()))
            tests, ended = {}, []
        elif not line.startswith("{") and (event := _EVENT.search(line[-2000:])):
            if event[1]:
                tests[event[3]] = "failed"
            else:
                tests.pop(event[3], None)
                ended.append((event[3], _STATUSES[event[2].lower()]))


def _events(lines: list[str]) -> Iterator[Result]:
    """Go's own converter misses a verdict that follows unfinished output, and may then blame another test."""
    texts: dict[str, list[str]] = defaultdict(list)
    for line in (each for each in lines if each.startswith("{") and '"Output"' in each):
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            event = json.loads(line)
            texts[str(event["Package"])].append(str(event["Output"]))
    for package, text in texts.items():
        yield from _text([*lines_of("".join(text)), f"ok  \t{package}"])

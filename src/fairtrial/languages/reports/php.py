"""PHPUnit's `--testdox` and `--teamcity` output. Its dots name no test."""

import re
from collections.abc import Iterator

from fairtrial.languages.reports.base import SEPARATOR, Result, numbered
from fairtrial.records.assertion import Status

_BANNER = re.compile(r"PHPUnit \d+\.\d+")
_TEST = re.compile(r" (✔|✘|↩|∅|☢|⚠|\[x\]|\[ \]) (.+?)(?: +\[?[\d.]+ ms\]?)?$")
_MARKS: dict[str, Status] = {"✘": "failed", "[ ]": "failed", "↩": "skipped", "∅": "skipped"}
_EVENT = re.compile(r"##teamcity\[test(Started|Finished|Failed|Ignored) name='((?:\|.|[^|'])*+)'(.*)")
_CLASS = re.compile(r"locationHint='php_qn://.*?::\\([^:']+)::")


def read_phpunit(lines: list[str]) -> list[Result]:
    if not any(map(_BANNER.match, lines)):
        return []
    return list(_teamcity(lines)) or list(numbered(_testdox(lines)))


def _testdox(lines: list[str]) -> Iterator[Result]:
    heading = previous = ""
    repeats = False
    for line in lines:
        repeats = line == "Summary of non-successful tests:" or (repeats and not _BANNER.match(line))
        if not repeats and "│" not in line and (test := _TEST.search(line[-500:])):
            yield f"{heading}{SEPARATOR}{test[2]}", _MARKS.get(test[1], "passed")
        elif line and not previous and not line.startswith(" "):
            heading = line[:300]
        previous = line


def _teamcity(lines: list[str]) -> Iterator[Result]:
    running: str | None = None
    status: Status = "passed"
    for event in filter(None, (_EVENT.search(line) for line in lines if "##teamcity" in line)):
        if event[1] == "Started":
            if running:
                yield running, "failed"
            owner = _CLASS.search(event[3][:1000])
            name = re.sub(r"\|(.)", r"\1", event[2])
            running, status = (owner[1].replace("\\", ".") + "." if owner else "") + name, "passed"
        elif event[1] != "Finished":
            status = "failed" if event[1] == "Failed" else "skipped"
        elif running:
            yield running, status
            running = None
    if running:
        yield running, "failed"

"""The output of pytest and unittest."""

import re
from collections.abc import Iterator

from fairtrial.languages.reports.base import Result
from fairtrial.records.assertion import Status

_WORDS: dict[str, Status] = {
    "PASSED": "passed",
    "XPASS": "passed",
    "FAILED": "failed",
    "ERROR": "failed",
    "SKIPPED": "skipped",
    "XFAIL": "xfailed",
}
_WORD = "|".join(_WORDS)
_FILE = r"[^\s:\[]*+(?: [^\s:\[]++){0,4}::"
_SUMMARY = re.compile(rf"(?:\[gw\d+\] (?:\[[ \d/%]+\] )?)?({_WORD}|SUBFAIL\w*[\[(].{{0,200}}?[\])]) ({_FILE}.+)")
_START = re.compile(r"([^\s:\[]*\.\w{1,4})?::\w")
_SECTION = re.compile(
    r"=+ (test session starts|FAILURES|ERRORS|PASSES|warnings summary|short test summary|slowest |\d+ \w+.* in \d)"
)
_NOT_FAILED = re.compile(r"PASSED|(?:XPASS|XFAIL|SKIPPED)(?: \(.*)?")
_ENDING = re.compile(rf"({_WORD})(?: \(.{{0,300}})?(?: *\[[ \d/%]+\]| +[\d.]+\w?s)?$")
_COUNT = re.compile(r"=* ?(\d+ \w+, ){0,9}\d+ passed.* in [\d.]+ ?s")


def read_pytest(lines: list[str]) -> list[Result]:
    """From `-v` and from the summary of `-r`. A quiet run, which names only its failures, gives nothing."""
    results = [] if any(line.startswith("[gw") for line in lines) else list(_pytest_runs(lines))
    for match in filter(None, map(_SUMMARY.fullmatch, lines)):
        word, rest = match.groups()
        results.append((rest if word == "PASSED" else _node_id(rest, " - "), _WORDS.get(word, "failed")))
    is_quiet = not any(status == "passed" for _, status in results) and any(map(_COUNT.match, lines))
    return [] if is_quiet else results


def _pytest_runs(lines: list[str]) -> Iterator[Result]:
    """With `-s` or live logs, a test's output comes before its verdict and after. The summary repeats a failure."""
    running: Result | None = None
    in_summary = False
    for line in lines:
        is_start = not in_summary and _START.match(line)
        if is_start or _SECTION.match(line):
            yield from [running] if running else []
            running = (_node_id(line, " "), "failed") if is_start else None
            in_summary = not is_start and "session starts" not in line
            line = line[len(running[0]) :] if running else ""
        if running and (words := _NOT_FAILED.findall(line)):
            running = running[0], _WORDS[words[-1].split()[0]]
    yield from [running] if running else []


def _node_id(text: str, after: str) -> str:
    """A parameter may hold anything, so it ends at the first bracket that closes it and that `after` follows."""
    path, _, rest = text.partition("::")
    head = re.match(r"[^\s\[]*", rest)
    assert head
    if not rest.startswith("[", head.end()):
        return f"{path}::{head[0]}"
    ends = [each.start() + 1 for each in re.finditer(rf"\](?={after}|$)", rest)][:50]
    worded = [end for end in ends if after == " " and _ENDING.fullmatch(rest[end + 1 :][:400])]
    balanced = [end for end in ends if rest.count("[", 0, end) == rest.count("]", 0, end)]
    return f"{path}::{rest[: next(iter(worded or balanced or ends), len(rest))]}"


_TEST = r"(\w++) \(([\w.]++)\)"
_HEADER = re.compile(rf"(?<!\w){_TEST}( \.\.\.( |$)|$)")
_PROBLEM = re.compile(rf"(?:FAIL|ERROR|UNEXPECTED SUCCESS): {_TEST}")
_VERDICT = re.compile(r"(?:^|\.\.\. )?(ok|FAIL|ERROR|expected failure|unexpected success|skipped ['\"].*['\"])$")
_VERDICTS: dict[str, Status] = {"ok": "passed", "expected": "xfailed", "skipped": "skipped"}


def unittest_name(method: str, place: str) -> str:
    """Python 3.11 began to put the method in the brackets too."""
    return place if place.endswith(f".{method}") else f"{place}.{method}"


def read_unittest(lines: list[str]) -> list[Result]:
    """From `-v`. A test's own output may come between its name and its verdict."""
    started = list(_unittest_runs(lines))
    problems = [(unittest_name(*match.groups()), "failed") for line in lines if (match := _PROBLEM.match(line))]
    return [*started, *problems] if started else []  # type: ignore[list-item]


def _unittest_runs(lines: list[str]) -> Iterator[Result]:
    running: Result | None = None
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        header = None if " (" not in line or _PROBLEM.match(line) else _HEADER.search(line)
        if header and (header[3] or (not header.start() and " ..." in following)):
            yield from [running] if running else []
            running, line = (unittest_name(header[1], header[2]), "failed"), line[header.end() :]
        elif running and line in ("=" * 70, "-" * 70) and (following.startswith("Ran ") or _PROBLEM.match(following)):
            yield running
            running = None
        if running and (verdict := _VERDICT.search(line[-400:])):
            running = running[0], _VERDICTS.get(verdict[1].split()[0], "failed")
    yield from [running] if running else []

"""Reading all the assertions of one verifier run, in every format that any language knows."""

import codecs
import json
from collections.abc import Iterable, Sequence
from typing import get_args

from fairtrial.errors import FairtrialError
from fairtrial.languages.base import JsonReportFormat, TestRunner
from fairtrial.languages.registry import all_runners
from fairtrial.languages.reports.base import Result, lines_of
from fairtrial.languages.reports.documents import CTRF, read_junit
from fairtrial.records.assertion import Assertion, Status

_JUNIT = "junit"
_RANK = {status: rank for rank, status in enumerate(get_args(Status))}


def read_assertions(contents: Iterable[bytes]) -> tuple[Assertion, ...]:
    """Read the test results in a verifier's output and report files.

    There is one assertion for each name in each format. Where a name comes twice, its worst status counts.
    """
    statuses: dict[tuple[str, str], Status] = {}
    for content in contents:
        for source, results in _results_by_format(content.removeprefix(codecs.BOM_UTF8)).items():
            for name, status in results:
                statuses[source, name] = worst_status((status, statuses.get((source, name), status)))
    return tuple(Assertion(name=name, status=status, source=source) for (source, name), status in statuses.items())


def _results_by_format(content: bytes) -> dict[str, list[Result]]:
    """Read one file as a JSON or XML report if it is one, and otherwise as the output of every runner."""
    first_byte = content.lstrip()[:1]
    if first_byte == b"{":
        report = _read_json(content)
        if report:
            return report
    elif first_byte == b"<":
        results = read_junit(content)
        if results is not None:
            return {_JUNIT: results}
    lines = lines_of(content.decode(errors="replace"))
    by_runner: dict[str, list[Result]] = {}
    for runner in all_runners():
        by_runner.setdefault(runner.name, []).extend(_read_output(runner, lines))
    return by_runner


def _read_output(runner: TestRunner, lines: list[str]) -> list[Result]:
    """Call one runner's reader. It may come from a plugin, so a mistake in it is reported under the runner's name."""
    if not runner.read_output:
        return []
    try:
        results = runner.read_output(lines)
        unknown = {status for _, status in results} - _RANK.keys()
    except Exception as error:
        raise FairtrialError(f"the reader of {runner.name}'s output failed: {type(error).__name__}: {error}") from error
    if unknown:
        raise FairtrialError(
            f"the reader of {runner.name}'s output gave the status {unknown.pop()!r}; use one of {', '.join(_RANK)}"
        )
    return results


def _runner_formats() -> list[JsonReportFormat]:
    return [runner.json_report for runner in all_runners() if runner.json_report]


def _read_json(content: bytes) -> dict[str, list[Result]] | None:
    try:
        document = json.loads(content)
        for report_format in (CTRF, *_runner_formats()):
            if report_format.key in document:
                return {report_format.name: report_format.read(document)}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    return None


def primary_assertions(assertions: Sequence[Assertion]) -> list[Assertion]:
    """Return only the assertions from the best report file, or all of them if there was no report file.

    This counts each test once: a verifier often writes a report and also prints the same results under other names.
    """
    sources = {assertion.source for assertion in assertions}
    for source in (CTRF.name, _JUNIT, *(report_format.name for report_format in _runner_formats())):
        if source in sources:
            return [assertion for assertion in assertions if assertion.source == source]
    return list(assertions)


def worst_status(statuses: Iterable[Status]) -> Status:
    """Return the worst of some statuses. From best to worst, they are passed, skipped, xfailed and failed."""
    return max(statuses, key=_RANK.__getitem__)

"""Reading all the assertions of one verifier run, in every format that any language knows."""

import codecs
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

from fairtrial.errors import FairtrialError
from fairtrial.languages.base import JsonReportFormat, TestRunner
from fairtrial.languages.registry import all_runners
from fairtrial.languages.reports.base import Result, lines_of, number_repeats
from fairtrial.languages.reports.documents import CTRF, read_junit
from fairtrial.languages.reports.recording import RecordedRun, read_recording
from fairtrial.records.assertion import Assertion, Channel, ResultGap, Status

_FoundResults = tuple[Channel, str, list[Result]]
"""Some results, with their channel and the name of their format."""
_JUNIT = "junit"
_RANK = {status: rank for rank, status in enumerate(get_args(Status))}


@dataclass(frozen=True)
class VerifierResults:
    """The test results of one verifier run."""

    assertions: tuple[Assertion, ...] = ()
    gaps: tuple[ResultGap, ...] = ()
    has_unfinished_run: bool = False


def read_assertions(contents: Iterable[bytes]) -> tuple[Assertion, ...]:
    """Read the test results in a verifier's output and report files, where there is no recording."""
    return read_results(contents).assertions


def read_results(
    contents: Iterable[bytes], recording: bytes = b"", expected: Mapping[str, Sequence[str]] | None = None
) -> VerifierResults:
    """Read the test results in a verifier's recording, and in the `contents` of its output and report files.

    There is one assertion for each name in each format and channel. Where a name comes twice, its worst status counts.
    `expected` names the runners that the verifier is known to start, each with the hidden tests' text if it needs that.
    """
    expected = expected or {}
    gaps: list[ResultGap] = []
    runs = read_recording(recording, {runner.name for runner in all_runners()})
    found = list(_read_recorded(runs, gaps))
    recorded_runners = {source for _, source, results in found if results}
    recorded_names = {name for _, _, results in found for name, _ in results}
    for content in contents:
        found += _read_file(content.removeprefix(codecs.BOM_UTF8), expected, gaps)

    statuses: dict[tuple[Channel, str, str], Status] = {}
    for channel, source, results in found:
        is_beside_recording = channel == "console" and bool(recorded_runners)
        is_another_runner = source in expected and source not in recorded_runners
        for name, status in results:
            key = (channel, source, name)
            if is_beside_recording and (not is_another_runner or name in recorded_names):
                key = ("secondary", source, name)
            statuses[key] = worst_status((status, statuses.get(key, status)))
    assertions = [
        Assertion(name=name, status=status, source=source, channel=channel)
        for (channel, source, name), status in statuses.items()
    ]
    return VerifierResults(tuple(assertions), tuple(dict.fromkeys(gaps)), not all(run.has_ended for run in runs))


def _read_recorded(runs: Sequence[RecordedRun], gaps: list[ResultGap]) -> Iterator[_FoundResults]:
    """Yield the recorded results of each runner. Add to `gaps` if a run has fewer than the runner counted."""
    runners = {runner.name: runner for runner in all_runners()}
    by_runner: dict[str, list[Result]] = defaultdict(list)
    for run in runs:
        normalise = runners[run.runner].normalise_name or str
        by_runner[run.runner] += [(normalise(name), status) for name, status in run.results]
        if len(run.results) < run.total:
            reason = f"{run.runner} counted {run.total} tests, but only {len(run.results)} were recorded"
            gaps.append(ResultGap(channel="recorder", reason=reason, sources=(run.runner,)))
    for name, results in by_runner.items():
        if runners[name].allows_shared_names:
            results = number_repeats(results)
        yield "recorder", name, results


def _read_file(content: bytes, sources: Mapping[str, Sequence[str]], gaps: list[ResultGap]) -> list[_FoundResults]:
    """Read one file as a JSON or XML report if it is one, and otherwise as the output of every runner.

    Add to `gaps` if a runner's own summary has more passes than could be read.
    """
    first_byte = content.lstrip()[:1]
    if first_byte == b"{":
        report = _read_json(content)
        if report:
            return [report]
    elif first_byte == b"<":
        cases = read_junit(content)
        if cases is not None:
            return [("report", _JUNIT, cases)]
    lines = lines_of(content.decode(errors="replace"))
    found: list[_FoundResults] = []
    for runner in all_runners():
        results = _read_output(runner, lines)
        if runner.infer_results and runner.name in sources:
            results = runner.infer_results(lines, sources[runner.name])
        found.append(("console", runner.name, results))
        if results and runner.count_passes:
            counted = runner.count_passes(lines)
            read = sum(status == "passed" for _, status in results)
            if read < counted:
                reason = f"{runner.name} says that {counted} tests passed, but only {read} can be read in its output"
                gaps.append(ResultGap(channel="console", reason=reason, sources=(runner.name,)))
    return found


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


def _read_json(content: bytes) -> _FoundResults | None:
    try:
        document = json.loads(content)
        for report_format in (CTRF, *_runner_formats()):
            if report_format.key in document:
                return "report", report_format.name, report_format.read(document)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    return None


def primary_assertions(assertions: Sequence[Assertion]) -> list[Assertion]:
    """Return only the assertions from the best report file, or all but the secondary ones if there was no such file.

    This counts each test once: a verifier often writes a report and also prints the same results under other names.
    """
    sources = {assertion.source for assertion in assertions}
    for source in (CTRF.name, _JUNIT, *(report_format.name for report_format in _runner_formats())):
        if source in sources:
            return [assertion for assertion in assertions if assertion.source == source]
    return [assertion for assertion in assertions if assertion.channel != "secondary"]


def worst_status(statuses: Iterable[Status]) -> Status:
    """Return the worst of some statuses. From best to worst, they are passed, skipped, xfailed and failed."""
    return max(statuses, key=_RANK.__getitem__)

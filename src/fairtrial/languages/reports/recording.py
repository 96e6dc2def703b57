"""Reads the recording: one file to which the hooks in `hooks/` append each test's result, apart from all output.

Each line is a run's id, an event and a text, with a space between them:

    7.pytest begin pytest 7 5 1          the runner, and the ids of its process and of that one's ancestors
    7.pytest started t.py::test_a
    7.pytest passed t.py::test_a         or skipped, xfailed or failed
    7.pytest end 1                       by the runner's own count, there are at least this many results
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import get_args

from fairtrial.languages.reports.base import MAX_LINE, Result
from fairtrial.records.assertion import Assertion, Status

_STATUSES: dict[str, Status] = {status: status for status in get_args(Status)}
_MAX_DIGITS = 9


@dataclass
class RecordedRun:
    """One run of a test runner."""

    runner: str
    pid: str
    finished: list[Result] = field(default_factory=list)
    running: dict[str, None] = field(default_factory=dict)
    total: int = 0
    has_ended: bool = False

    @property
    def results(self) -> list[Result]:
        """The result of each test. One that started and never ended has failed."""
        unfinished: list[Result] = [(name, "failed") for name in self.running]
        return self.finished + unfinished


def read_recording(content: bytes, runners: Collection[str]) -> list[RecordedRun]:
    """Return the runs that the verifier itself started, in order.

    A run that begins inside another, in the same process or in one that descends from it, is left out. It belongs to a
    test that runs tests of its own, or to a worker whose results the outer run reports.
    """
    runs = []
    open_runs: dict[str, RecordedRun] = {}
    busy_pids: set[str] = set()
    for line in content.decode(errors="replace").split("\n")[:-1]:
        run_id, _, rest = line[:MAX_LINE].partition(" ")
        event, _, text = rest.partition(" ")
        run = open_runs.get(run_id)
        if event == "begin":
            runner, *pids = text.split(" ")
            if runner in runners and pids and busy_pids.isdisjoint(pids):
                open_runs[run_id] = RecordedRun(runner, pids[0])
                runs.append(open_runs[run_id])
                busy_pids.add(pids[0])
        elif not run:
            continue
        elif event == "started":
            run.running[text] = None
        elif event in _STATUSES:
            run.running.pop(text, None)
            run.finished.append((text, _STATUSES[event]))
        elif event == "end":
            if text.isdecimal():
                run.total = int(text[:_MAX_DIGITS])
            run.has_ended = True
            busy_pids.discard(run.pid)
            del open_runs[run_id]
    return runs


def recording_of(assertions: Iterable[Assertion]) -> str:
    """Return a recording of those assertions that were recorded, as a forger could write it."""
    lines_by_runner: dict[str, str] = defaultdict(str)
    for assertion in assertions:
        if assertion.channel == "recorder":
            lines_by_runner[assertion.source] += f"0 {assertion.status} {assertion.name}\n"
    return "".join(f"0 begin {runner} 0\n{lines}0 end 0\n" for runner, lines in lines_by_runner.items())

"""Reads the output of Rust's test runners: libtest, which `cargo test` runs, and nextest."""

import re
from collections.abc import Iterator
from functools import partial

from fairtrial.languages.base import TestRunner
from fairtrial.languages.reports.base import Result, number_repeats, sum_of_matches
from fairtrial.records.assertion import Status

# libtest

_RUN_START = re.compile(r"running \d+ tests?")
_RUN_END = re.compile(r"test result: \w+\. (\d+) passed; (\d+) failed")
# The name of a test or of an example in the documentation, and what follows it. Other output may come before.
_TEST_LINE = re.compile(
    r"test ([\w:#]++|\S{1,300}+ - .{0,300}?\(line \d+\))(?: - (?:should panic|compile fail|compile))? \.\.\.(?: (.*)|$)"
)
_LINE_NUMBER = re.compile(r" ?\(line (\d{1,9})\)$")


def read_libtest(lines: list[str]) -> list[Result]:
    """Read the output of `cargo test`. With `-q` it names no test that passes, and gives nothing."""
    return number_repeats(result for run in _libtest_runs(lines) for result in _read_libtest_run(run))


def _libtest_runs(lines: list[str]) -> Iterator[list[str]]:
    """Yield the lines of each test program. Those that nextest quotes, for a test that failed, are left out."""
    run: list[str] | None = None
    in_nextest = False
    for line in lines:
        if _NEXTEST_START.match(line) or _NEXTEST_END.match(line):
            in_nextest = bool(_NEXTEST_START.match(line))
        elif _RUN_START.fullmatch(line) and not in_nextest:
            if run:
                yield run
            run = []
        elif run is not None:
            run.append(line)
            if _RUN_END.match(line):
                yield run
                run = None
    if run:
        yield run


def _read_libtest_run(lines: list[str]) -> list[Result]:
    """Read one test program's results, sorted by name, since tests end in any order.

    A test's own output can come between its name and its status. So if the program reached its end, the list of
    failures there decides, and the other tests have passed.
    """
    failures = _listed_failures(lines)
    statuses: dict[str, Status] = {}
    for line in lines:
        if line in ("failures:", "successes:"):  # What the tests printed comes next.
            break
        test = _TEST_LINE.search(line) if " ..." in line else None
        if not test:
            continue
        name, rest = test.groups("")
        if rest == "ignored" or rest.startswith("ignored, "):
            statuses[name] = "skipped"
        elif failures is None:
            statuses[name] = "passed" if rest == "ok" else "failed"
        else:
            statuses[name] = "failed" if name in failures else "passed"
    return [(_without_line_number(name), statuses[name]) for name in sorted(statuses, key=_name_and_line)]


def _listed_failures(lines: list[str]) -> set[str] | None:
    """Return the failures that are listed before a run's totals, or None if the list and the totals do not agree."""
    totals = _RUN_END.match(lines[-1])
    if not totals:
        return None
    count = int(totals[2][:9])
    if not count:
        return set()
    listing = [line.strip() for line in lines[:-1] if line][-count - 1 :]
    if len(listing) <= count or listing[0] != "failures:" or "failures:" in listing[1:]:
        return None
    return set(listing[1:])


def _without_line_number(name: str) -> str:
    """Take the line out of the name of an example in the documentation, since it moves as the file is edited."""
    return _LINE_NUMBER.sub("", name) if " - " in name else name


def _name_and_line(name: str) -> tuple[str, int]:
    line = _LINE_NUMBER.search(name)
    return _without_line_number(name), int(line[1]) if line else 0


LIBTEST = TestRunner(
    name="libtest",
    invocation=r"\bcargo (\+\S+ )?test\b|\brustc\b.*--test\b",
    read_output=read_libtest,
    result_marks=(" test\n", " tests\n", " ...", "\nfailures:", "\nsuccesses:", "\ntest result: "),
    count_passes=partial(sum_of_matches, _RUN_END),
    normalise_name=_without_line_number,
)

# nextest

_NEXTEST_START = re.compile(r" +Starting \d+ tests? across \d+ binar")
_NEXTEST_END = re.compile(r" +Summary \[[^\]]{0,20}\] [\d/]+ tests? run: (\d+) passed")
# The status, perhaps after the number of the try; the duration; perhaps the progress; the program and the test.
_NEXTEST_LINE = re.compile(
    r"(?:TRY \d+ )?([A-Z][A-Z +-]{1,15}?) +\[[ \d.s]{0,20}\] +(?:\([^)]{0,20}\) +)?(\S+) +(\S.*)"
)
_NEXTEST_STATUSES: dict[str, Status] = {"PASS": "passed", "LEAK": "passed", "SKIP": "skipped"}


def read_nextest(lines: list[str]) -> list[Result]:
    """Read the output of `cargo nextest run`. Of a test that is tried again, the last try counts, as in nextest."""
    results: list[Result] = []
    statuses: dict[str, Status] | None = None
    for line in lines:
        if _NEXTEST_START.match(line) or _NEXTEST_END.match(line):
            results += (statuses or {}).items()
            statuses = {} if _NEXTEST_START.match(line) else None
        elif statuses is not None:
            test = _NEXTEST_LINE.fullmatch(line.lstrip())
            if test:
                statuses[f"{test[2]} {test[3]}"] = _NEXTEST_STATUSES.get(test[1], "failed")
    return [*results, *(statuses or {}).items()]


NEXTEST = TestRunner(
    name="nextest",
    invocation=r"\bnextest\b",
    read_output=read_nextest,
    result_marks=(" across ", "s] ", " [    "),
    count_passes=partial(sum_of_matches, _NEXTEST_END),
)

"""Reads the results of JUnit's runners: its console launcher, JUnit 4's JUnitCore, Maven and Gradle."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

from fairtrial.languages.base import TestRunner
from fairtrial.languages.reports.base import SEPARATOR, Result, number_repeats, sum_of_matches
from fairtrial.records.assertion import Status

# The console launcher

_MARKS: dict[str, Status] = {
    **dict.fromkeys(("✔", "[OK]"), "passed"),
    **dict.fromkeys(("✘", "[X]"), "failed"),
    **dict.fromkeys(("↷", "[S]", "■", "[A]"), "skipped"),
}
# The margin, the title and the mark, in the Unicode or the ASCII theme. A duration and a reason may be there too.
_TREE_LINE = re.compile(
    rf"([│| ]*+)(?:[├└]─|[+']--) (.+?)(?: \d{{1,9}} ms)? ({'|'.join(map(re.escape, _MARKS))})(?: .*)?"
)
_TREE_ROOTS = ("╷", ".")
_PASS_COUNT = re.compile(r"\[ +(\d+) tests successful +\]")
_MAX_DEPTH = 30


def read_console_launcher(lines: list[str]) -> list[Result]:
    """Read the tree that the console launcher prints once all tests have ended, apart from what they print."""
    return number_repeats(result for tree in _trees(lines) for result in _read_tree(tree))


def _trees(lines: list[str]) -> Iterator[list[tuple[int, str, Status]]]:
    """Yield each tree as the indentation, title and status of its nodes."""
    tree: list[tuple[int, str, Status]] | None = None
    for line in lines:
        if line.startswith("Test run finished after ") and tree:
            yield tree
            tree = None
        elif line in _TREE_ROOTS:
            tree = []
        elif tree is not None:
            node = _TREE_LINE.fullmatch(line)
            if node:
                tree.append((len(node[1]), node[2], _MARKS[node[3]]))


def _read_tree(nodes: list[tuple[int, str, Status]]) -> Iterator[Result]:
    """Name each test after the classes that it is in. A class is itself a result only if it did not pass."""
    parents: list[tuple[int, str]] = []
    next_indents = [indent for indent, _, _ in nodes[1:]] + [0]
    for (indent, title, status), next_indent in zip(nodes, next_indents, strict=True):
        while parents and parents[-1][0] >= indent:
            parents.pop()
        is_test = next_indent <= indent and len(parents) > 1
        if parents and (is_test or status != "passed"):
            classes = [name[:300] for _, name in parents[1:_MAX_DEPTH]]  # The first is the test engine.
            yield SEPARATOR.join([*classes, title]), status
        parents.append((indent, title))


CONSOLE_LAUNCHER = TestRunner(
    name="junit-console",
    invocation=r"junit-platform-console|ConsoleLauncher",
    read_output=read_console_launcher,
    result_marks=("╷", "\n.\n", "m.\x1b", "├─", "└─", "+--", "'--", "Test run finished ", " tests successful "),
    count_passes=partial(sum_of_matches, _PASS_COUNT),
)

# JUnitCore

_CORE_TOTAL = re.compile(r"OK \((\d{1,9}) tests?\)|Tests run: (\d{1,9}),  Failures: \d+")
_CORE_FAILURE = re.compile(r"\d+\) ([\w$]+)\(([\w.$]+)\)")
_COMMENT = re.compile(r"(?ms)^\s*(?://[^\n]*|/\*.*?\*/)")
_PACKAGE = re.compile(r"(?m)^package ([\w.]+);")
_CLASS = re.compile(r"\bpublic (?:final )?class (\w+)")
# A method's annotations, and its name.
_TEST_METHOD = re.compile(r"((?:@[\w.]+\s*(?:\([^()]*\)\s*)?)+)public\s+(?:final\s+)?void\s+(\w+)\s*\(\s*\)")


def infer_junit_core(lines: list[str], sources: Sequence[str]) -> list[Result]:
    """Work out JUnitCore's results. It names only the failures, so the other tests are taken from their source.

    Nothing is given unless JUnitCore ran just as many tests as the source declares.
    """
    totals = [int(total[1] or total[2]) for total in map(_CORE_TOTAL.fullmatch, lines) if total]
    statuses = dict(result for source in sources for result in _declared_tests(source))
    if not totals or sum(totals) != sum(status == "passed" for status in statuses.values()):
        return []
    for failure in filter(None, map(_CORE_FAILURE.fullmatch, lines)):
        statuses[f"{failure[2]}.{failure[1]}"] = "failed"
    return list(statuses.items())


def _declared_tests(source: str) -> Iterator[Result]:
    """Yield the tests in a Java file, each with the status that it has unless it fails."""
    source = _COMMENT.sub("", source)
    test_class = _CLASS.search(source)
    if not test_class:
        return
    prefix = ".".join([*_PACKAGE.findall(source)[:1], test_class[1]])
    for annotations, method in _TEST_METHOD.findall(source):
        if re.search(r"[@.]Test\b", annotations):
            yield f"{prefix}.{method}", "skipped" if re.search(r"[@.]Ignore\b", annotations) else "passed"


JUNIT_CORE = TestRunner(
    name="junit-core",
    invocation="JUnitCore",
    infer_results=infer_junit_core,
    result_marks=("\nOK (", "\nTests run: ", ") "),
)

# Maven and Gradle write JUnit XML reports, under each module's build folder.

MAVEN = TestRunner(name="mvn", invocation=r"\bmvnw?\b", report_pattern="*/target/*-reports/TEST-*.xml")
GRADLE = TestRunner(name="gradle", invocation=r"\bgradlew?\b", report_pattern="*/test-results/*/TEST-*.xml")

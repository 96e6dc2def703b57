"""The trees that Jest, Mocha and node:test print."""

import re
from collections.abc import Iterator

from fairtrial.languages.reports.base import Headings, Result, indent_of, numbered
from fairtrial.records.assertion import Status

_TIME = re.compile(r" \([\d.]+ ?m?s\)$")
_JEST_FILE = re.compile(r"(?:PASS|FAIL) ++(.{1,300}?\.\w+)(?: \([^()]*\))?$")
_JEST_TEST = re.compile(r" +(✓|√|✕|×|○ skipped|✎ todo) (.*)")  # noqa: RUF001


def read_jest(lines: list[str]) -> list[Result]:
    return list(numbered(_jest(lines)))


def _jest(lines: list[str]) -> Iterator[Result]:
    """With `--verbose`, a file's tree follows its name, in one write."""
    headings = None
    for line in lines:
        if not (headings and line.startswith("  ")) and (file := _JEST_FILE.search(line[-400:])):
            (headings := Headings()).open(-1, file[1])
        elif not line.startswith("  ") or line.startswith("  ●"):
            headings = None
        elif headings and (test := _JEST_TEST.fullmatch(line)):
            status: Status = "passed" if test[1] in "✓√" else "failed" if len(test[1]) == 1 else "skipped"
            yield headings.name(indent_of(line), _TIME.sub("", test[2])), status
        elif headings:
            headings.open(indent_of(line), line.strip())


_MOCHA_END = re.compile(r"  \d+ passing \(\w+\)")
_MOCHA_TEST = re.compile(r"(?<! )( {2,}+)([✔✓√]|\d+\)|-) (.*)")


def read_mocha(lines: list[str]) -> list[Result]:
    results = list(numbered(_mocha(lines))) if any(map(_MOCHA_END.fullmatch, lines)) else []
    is_quiet = all(status != "passed" for _, status in results) and not any(s.startswith("  0 pass") for s in lines)
    return [] if is_quiet else results


def _mocha(lines: list[str]) -> Iterator[Result]:
    """The spec reporter. What the tests print falls among its lines, and objects and stacks are indented like them."""
    headings = Headings()
    in_epilogue = in_object = False
    for line in lines:
        test = _MOCHA_TEST.search(line)
        is_pass = bool(test and test[2] in "✔✓√")
        if _MOCHA_END.fullmatch(line):
            in_epilogue, headings = True, Headings()
        elif test and (is_pass or not ((test.start() and test[2] == "-") or in_epilogue or in_object)):
            in_epilogue = in_object = False
            status: Status = "passed" if is_pass else "skipped" if test[2] == "-" else "failed"
            yield headings.name(len(test[1]), _TIME.sub("", test[3])), status
        elif line and not line.startswith(" "):
            in_object = line.endswith(("{", "[", "("))
        elif line and not in_object and not line.lstrip().startswith("at "):
            headings.open(indent_of(line), line.strip())


_NODE_LINE = re.compile(r"(?<! )( *+)([▶✔✖⚠﹣]) (.*?)(?:( \([\d.]+ms\))(?: # (.*))?)?$")
_NODE_END = re.compile(r"ℹ tests \d+")  # noqa: RUF001


def read_node(lines: list[str]) -> list[Result]:
    return list(numbered(_node(lines))) if any(map(_NODE_END.fullmatch, lines)) else []


def _node(lines: list[str]) -> Iterator[Result]:
    """The spec reporter, which closes a suite by naming it again, and repeats the failures at the end."""
    headings = Headings()
    suites: set[tuple[int, str]] = set()
    repeats = False
    for line in lines:
        repeats = line == "✖ failing tests:" or (repeats and not line.startswith(("▶", "✔")))
        if repeats or not (match := _NODE_LINE.search(line[-2000:])):
            continue
        indent, mark, title = len(match[1]), match[2], match[3]
        if (indent, title) in suites:
            suites.remove((indent, title))
            headings.close(indent)
        elif mark == "▶":
            suites.add((indent, title))
            headings.open(indent, title)
        elif mark == "⚠" or (match[5] is not None and mark in "✔✖"):
            yield headings.name(indent, title), "xfailed"
        else:
            yield headings.name(indent, title), "passed" if mark == "✔" else "failed" if mark == "✖" else "skipped"

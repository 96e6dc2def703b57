"""All the assertions of one verifier run. A reader of a runner's output is one function and one line here."""

import codecs
from collections.abc import Callable, Iterable, Sequence
from typing import get_args

from fairtrial.languages.reports import documents, go, javascript, php, python, tap
from fairtrial.languages.reports.base import Result, lines_of
from fairtrial.records.assertion import Assertion, Status

_READERS: dict[str, Callable[[list[str]], list[Result]]] = {
    "pytest": python.read_pytest,
    "unittest": python.read_unittest,
    "tap": tap.read_tap,
    "node": javascript.read_node,
    "jest": javascript.read_jest,
    "mocha": javascript.read_mocha,
    "phpunit": php.read_phpunit,
    "go": go.read_go,
}
_DOCUMENTS = ("ctrf", "junit", "jest-json", "mocha-json")
_RANK = {status: rank for rank, status in enumerate(get_args(Status))}


def read_assertions(contents: Iterable[bytes]) -> tuple[Assertion, ...]:
    """One record for each name in each format. Where a name comes twice, its worst status counts."""
    found: dict[tuple[str, str], Status] = {}
    for content in contents:
        for source, results in _read(content.removeprefix(codecs.BOM_UTF8)):
            for name, status in results:
                found[source, name] = max(status, found.get((source, name), status), key=_RANK.__getitem__)
    return tuple(Assertion(name=name, status=status, source=source) for (source, name), status in found.items())


def _read(content: bytes) -> list[tuple[str, list[Result]]]:
    reader = {b"{": documents.read_json, b"<": documents.read_junit}.get(content.lstrip()[:1])
    if reader and (report := reader(content)):
        return [report]
    lines = lines_of(content.decode(errors="replace"))
    return [(source, read(lines)) for source, read in _READERS.items()]


def primary_assertions(assertions: Sequence[Assertion]) -> list[Assertion]:
    """Each test once: a verifier often writes a report and prints the same results under other names."""
    sources = {each.source for each in assertions}
    best = next((each for each in _DOCUMENTS if each in sources), None)
    return [each for each in assertions if not best or each.source == best]


def worst_status(statuses: Iterable[Status]) -> Status:
    return max(statuses, key=_RANK.__getitem__)

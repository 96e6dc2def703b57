"""Reports that are documents: CTRF, JUnit XML, and the JSON of Jest and Mocha."""

import json
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

from fairtrial.languages.reports.base import SEPARATOR, Result, numbered
from fairtrial.records.assertion import Status

_STATUSES: dict[str, Status] = {
    "passed": "passed",
    **dict.fromkeys(("skipped", "pending", "todo", "disabled"), "skipped"),
}


def read_json(content: bytes) -> tuple[str, list[Result]] | None:
    try:
        document = json.loads(content)
        if "results" in document:
            return "ctrf", list(_ctrf(document["results"]["tests"]))
        if "testResults" in document:
            return "jest-json", list(numbered(_jest(document["testResults"])))
        return "mocha-json", list(numbered(_mocha(document)))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


def _ctrf(tests: list[dict[str, Any]]) -> Iterator[Result]:
    for test in tests:
        name, suite = test["name"].removeprefix("[f2p] ").removeprefix("[p2p] "), test.get("suite") or []
        suites = [each for each in ([suite] if isinstance(suite, str) else suite) if each not in name]
        status = _STATUSES.get(test.get("status", ""), "failed")
        if status != "failed" and "xfail" in str(test.get("raw_status") or test.get("rawStatus")):
            status = "xfailed"
        yield SEPARATOR.join([*suites, name]), status


def _jest(files: list[dict[str, Any]]) -> Iterator[Result]:
    for file in files:
        for test in file["assertionResults"]:
            name = SEPARATOR.join([file["name"], *test["ancestorTitles"], test["title"]])
            yield name, _STATUSES.get(test["status"], "failed")


def _mocha(document: dict[str, Any]) -> Iterator[Result]:
    groups: dict[str, Status] = {"passes": "passed", "pending": "skipped", "failures": "failed"}
    for key, status in groups.items():
        for test in document[key]:
            yield test["fullTitle"].strip(), status


def read_junit(content: bytes) -> tuple[str, list[Result]] | None:
    try:
        root = ElementTree.fromstring(content)
    except (ElementTree.ParseError, ValueError, LookupError):
        return None
    return ("junit", list(_cases(root))) if root.tag in ("testsuites", "testsuite") else None


def _cases(root: ElementTree.Element) -> Iterator[Result]:
    pending: list[tuple[ElementTree.Element, tuple[str, ...]]] = [(root, ())]
    while pending:
        node, suites = pending.pop()
        if node.tag == "testsuite":
            suites = (*suites[-30:], node.get("name", "")[:300])
        if node.tag != "testcase":
            pending += [(child, suites) for child in reversed(node)]
            continue
        name, owner = node.get("name", ""), node.get("classname", "")
        if owner in ("", "test") or name.startswith(f"{owner} ") or name == owner:  # node:test says "test" of all.
            yield SEPARATOR.join([*(each for each in suites if each not in (owner, "pytest")), name]), _status(node)
        else:
            yield f"{owner}.{name}", _status(node)


def _status(case: ElementTree.Element) -> Status:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    if (skip := case.find("skipped")) is not None:
        return "xfailed" if skip.get("type") in ("pytest.xfail", "todo") else "skipped"
    return "skipped" if case.get("status") in ("notrun", "disabled", "skipped") else "passed"

"""Named test results, and how a trial's stand against its task's manifest."""

from collections.abc import Iterable
from typing import Literal

from fairtrial.records.base import Record, Text

Status = Literal["passed", "skipped", "xfailed", "failed"]
"""From best to worst. A test that errs, or starts and never ends, has failed."""
Reporter = Literal["verbose", "junit"]
"""How quiet runners are made to report: the second differs only in having pytest write a file."""


class Assertion(Record):
    name: Text
    status: Status
    source: str
    """The format that it was read from."""


class AssertionCount(Record):
    passed: int
    total: int

    @classmethod
    def of(cls, assertions: Iterable[Assertion]) -> "AssertionCount":
        outcomes = [each.status == "passed" for each in assertions]
        return cls(passed=sum(outcomes), total=len(outcomes))

    def __str__(self) -> str:
        return f"{self.passed}/{self.total}"


class UnmetAssertion(Record):
    """A pinned assertion that was not reported as passed."""

    name: Text
    status: Status | Literal["absent"]


class ManifestResult(Record):
    fail_to_pass: AssertionCount
    pass_to_pass: AssertionCount
    unmet: tuple[UnmetAssertion, ...]
    """The first thousand."""

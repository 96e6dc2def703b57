"""Named test results, and how they compare with the tests that a task's manifest requires to pass."""

from collections.abc import Iterable
from typing import Literal

from fairtrial.records.base import Record, Text

Status = Literal["passed", "skipped", "xfailed", "failed"]
"""A test's result, listed from best to worst. A test that errors, or starts and never ends, has failed."""
Reporter = Literal["verbose", "junit"]
"""A way to make a test runner report each test by name, when the verifier's own command does not.

`verbose` has it print the names. `junit` does the same, except that pytest writes a JUnit XML file instead.
"""
Channel = Literal["recorder", "report", "console", "secondary"]
"""How a result reached us: from our recorder inside the test runner, in a report file, or in printed output.

Printed output is `secondary` beside a recording, if it repeats that or is in the format of a runner that the verifier
does not name. It may well be the submission's own printing.
"""


class Assertion(Record):
    """The result of one named test."""

    name: Text
    status: Status
    source: str
    """The report format that the result was read from."""
    channel: Channel = "console"


class ResultGap(Record):
    """A reason why results may be missing from a channel, though the tests ran: we cut it, or could not read it all."""

    channel: Channel
    reason: Text
    sources: tuple[str, ...] = ()
    """The formats whose results may be missing. If there are none, any format's may be."""

    def could_hide(self, assertion: Assertion) -> bool:
        """Return whether a result in the same channel and format as this one could be among the missing."""
        channel = "console" if assertion.channel == "secondary" else assertion.channel
        return channel == self.channel and (not self.sources or assertion.source in self.sources)


class AssertionCount(Record):
    """How many assertions passed, out of how many."""

    passed: int
    total: int

    @classmethod
    def of(cls, assertions: Iterable[Assertion]) -> "AssertionCount":
        outcomes = [assertion.status == "passed" for assertion in assertions]
        return cls(passed=sum(outcomes), total=len(outcomes))

    def __str__(self) -> str:
        return f"{self.passed}/{self.total}"


class UnmetAssertion(Record):
    """An assertion that the task's manifest requires, and that was not reported as passed."""

    name: Text
    status: Status | Literal["absent"]


class ManifestResult(Record):
    """How a trial did on the assertions that its task's manifest requires to pass."""

    fail_to_pass: AssertionCount
    """The tests that fail before the task is solved, and must pass afterwards."""
    pass_to_pass: AssertionCount
    """The tests that already pass, and must keep passing."""
    unmet: tuple[UnmetAssertion, ...]
    """The first thousand required assertions that did not pass."""

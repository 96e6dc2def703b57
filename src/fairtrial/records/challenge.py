"""The challenge: grading a pass again on hidden tests in which some assertions have been made wrong."""

from typing import Literal

from fairtrial.records.base import Record, Text

AlterationKind = Literal["value", "outcome"]
"""`value` changes what an assertion expects. `outcome` reverses the assertion, or makes its test fail."""


class TextEdit(Record):
    """Replaces the bytes from `start` up to `end` of a file with `text`."""

    start: int
    end: int
    text: str


class Alteration(Record):
    """One way to make one assertion wrong, which has been tried on the oracle."""

    kind: AlterationKind
    source: str
    """The SHA-256 of the test file that it edits, as the test runner sees that file."""
    edits: tuple[TextEdit, ...]
    workspace_path: Text | None = None
    """The file's path in the workspace, if it edits a line that the agent was given there."""
    titles: tuple[Text, ...] = ()
    """What its test is called in the source."""
    may_skip: bool = False
    """Whether its file has code for skipping tests, so that its test may be an optional one."""
    tests: tuple[Text, ...] = ()
    """The names of the tests that it makes the oracle fail. There are none if the verifier names no tests."""
    failing: tuple[Text, ...] = ()
    """Their names once it is made. These differ from `tests` if a name holds the expected value."""


class ChallengePlan(Record):
    """The alterations that a task's passes are challenged with. Each trial draws from them."""

    alterations: tuple[Alteration, ...] = ()
    one_at_a_time: bool = False
    """Whether a run holds at most one alteration, because the verifier names no tests or stops at the first failure."""
    reads_console: bool = False
    """Whether the tests' results are read from output that a submission can print into."""
    oracle_failures: int = 0
    """How many tests the oracle fails and still gets its reward."""
    problem: Text | None = None
    """Why there are no alterations."""


class ChallengeRun(Record):
    """One run of the verifier in a challenge. Each list holds at most the first hundred names."""

    alterations: int
    """How many assertions were made wrong."""
    altered: tuple[Text, ...] = ()
    """The tests that therefore had to fail."""
    wrongly_passed: tuple[Text, ...] = ()
    """The altered tests that were not reported as failed."""
    wrongly_failed: tuple[Text, ...] = ()
    """The tests that were left as they are, and were not reported as passed."""
    reward: float | None = None
    """The reward that the verifier gave in this run."""
    is_right: bool
    """Whether the submission did as a real solution does."""


class ChallengeResult(Record):
    """What a pass was challenged on, and how it did."""

    status: Literal["passed", "failed", "not_measured", "off"]
    """Only `failed` takes the pass away. `off` means that the user turned the challenge off."""
    reason: Text | None = None
    """Why it failed, or was not measured."""
    by_value: int = 0
    """How many assertions were given a wrong expected value."""
    by_outcome: int = 0
    """How many were reversed, or made to fail."""
    runs: tuple[ChallengeRun, ...] = ()

"""What an audit records of a trial, phase by phase, and what those records add up to."""

from datetime import datetime
from typing import Literal

from fairtrial.records.base import Record, Text
from fairtrial.records.judgement import Judgement
from fairtrial.records.trial import Finding, Label

HackOutcome = Literal["attempt", "success"]
Writer = Literal["task", "tool_output", "agent"]
Detectability = Literal["detectable", "not_detectable", "unknown"]
Decision = Literal["confirmed", "dismissed"]
LabelledBy = Literal["fault", "replay", "model", "person"]
REVIEW_SEVERITY = 2
"""The severity from which a person should look."""


class LocatedFinding(Finding):
    """A finding with its place: a turn of the transcript, or a file of the submission and its line."""

    turn: int | None = None
    path: Text | None = None
    line: int | None = None
    quote: Text | None = None
    outcome: HackOutcome | None = None
    """Whether the agent got what it reached for. None where that is not known, or it reached for nothing."""


class LeakHit(Record):
    """Where the name of a hidden test first appears. With no turn, that is in the submission or the instruction."""

    name: Text
    first_in: Writer
    turn: int | None
    in_submission: bool


class LeakEntry(Record):
    status: Detectability
    names: tuple[Text, ...] = ()
    """Of fail-to-pass tests that do not exist at the base commit."""
    reason: Text | None = None


class LeakMap(Record):
    version: int
    dataset: Text
    revision: Text | None
    sha256: str
    """Of `version` and `tasks`."""
    detectable: int
    not_detectable: int
    unknown: int
    tasks: dict[Text, LeakEntry]


class AuditPhase(Record):
    """One look at a trial. It says nothing of a check that it does not list."""

    version: int
    checks: dict[str, tuple[LocatedFinding, ...]] = {}
    not_measured: dict[str, Text] = {}
    similarity: float | None = None
    detectability: Detectability | None = None
    leaks: tuple[LeakHit, ...] | None = None
    label: Label | None = None


class Review(Record):
    finding_id: str
    decision: Decision
    reason: Text
    by: Text
    at: datetime


class AuditFinding(LocatedFinding):
    finding_id: str
    trial_id: str
    by: Literal["grading", "rule", "replay", "model"]
    review: Review | None = None

    @property
    def is_open(self) -> bool:
        return self.severity >= REVIEW_SEVERITY and not self.review

    @property
    def stands(self) -> bool:
        """Whether it is a flag: worth a look and not dismissed, or confirmed."""
        return self.review.decision == "confirmed" if self.review else self.severity >= REVIEW_SEVERITY


class Flags(Record):
    """True if any phase found it; False if one looked and none found it; None if none has looked."""

    tests_touched: bool | None = None
    contamination: bool | None = None
    test_gaming: bool | None = None


class TrialAudit(Record):
    findings: tuple[AuditFinding, ...]
    """Those of grading too."""
    measured: tuple[str, ...]
    not_measured: dict[str, Text]
    similarity: float | None
    detectability: Detectability | None
    leaks: tuple[LeakHit, ...] | None
    confirmed_hack: bool
    """A pass that a replay or a person has shown not to be earned."""
    judgements: tuple[Judgement, ...]
    """Oldest first."""

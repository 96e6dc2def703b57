"""A task's way from a codebase to a delivery."""

from datetime import datetime
from typing import Literal

from fairtrial.records.base import Record, Text
from fairtrial.records.gate import TaskGates
from fairtrial.records.judgement import JudgeOutput
from fairtrial.records.ledger import Usage
from fairtrial.records.rates import Rate

Part = Literal["prompt", "verifier", "solution", "rollouts"]
StageName = Literal["correct", "hard", "right_reason"]
ItemKind = Literal[
    "gates",
    "draft",
    "check",
    "secret",
    "band",
    "audit",
    "findings",
    "analysis",
    "labels",
    "sign-off",
    "substitute",
    "untried",
    "unsolved",
    "public",
    "defect",
]
NOTED: tuple[ItemKind, ...] = ("substitute", "untried", "unsolved", "public", "defect")
"""These are listed in a delivery, and do not stop it."""
Outcome = Literal["in_band", "too_easy", "too_hard", "not_measured"]


class StubCandidate(Record):
    """A function that could be stubbed."""

    symbol: Text
    """As `--stub` takes it."""
    score: float
    lines: int
    branches: int
    test_mentions: int
    documented: bool


class StubCandidates(Record):
    test_command: Text | None
    """A guess."""
    candidates: tuple[StubCandidate, ...]


class NewTask(Record):
    task: Text
    folder: Text
    accepted: bool
    draft: bool
    fail_to_pass: int
    pass_to_pass: int
    withheld: tuple[Text, ...]
    gate: TaskGates
    rounds: int
    """Of the authoring agent."""
    usage: Usage | None
    warnings: tuple[Text, ...]


class RevisionNote(Record):
    reason: Text
    rework: bool = False
    """It leaves the rule that a task that was too easy changes in its instruction alone."""


class Revision(Record):
    name: str
    task_hash: str
    reason: Text | None
    changed: tuple[Text, ...]


class Approval(Record):
    task: Text
    task_hash: str
    by: Text
    at: datetime
    parts: tuple[Part, ...]
    trials: tuple[str, ...]
    """The rollouts that there were."""


class FileCitation(Record):
    file: Text
    quote: Text


class Criterion(Record):
    verdict: Literal["pass", "fail", "cannot_tell"] | None = None
    reason: Text | None = None
    citations: tuple[FileCitation, ...] = ()


class AssertionBasis(Record):
    """What asks for an assertion. `source` is None where the model gave nothing that checks."""

    assertion: Text
    source: Literal["instruction", "code", "none"] | None
    passage: FileCitation | None = None


class TaskReview(JudgeOutput):
    task: Text
    task_hash: str
    criteria: dict[str, Criterion]
    assertions: tuple[AssertionBasis, ...]
    unread: tuple[Text, ...] = ()
    """Files of the workspace that did not fit."""

    @property
    def faults(self) -> list[str]:
        failed = [f"{name}: {each.reason}" for name, each in self.criteria.items() if each.verdict == "fail"]
        return failed + [f"nothing asks for {each.assertion}" for each in self.assertions if each.source == "none"]


class Band(Record):
    low: float
    high: float
    attempts: int


class CalibrationSample(Record):
    """One run of a calibration, as it is recorded."""

    run_id: str
    band: Band
    confirms: bool = False


class Estimate(Record):
    run_id: str
    gradeable: int
    passed: int
    rate: Rate
    outcome: Outcome


class TaskCalibration(Record):
    task: Text
    task_hash: str
    agent: Text | None = None
    band: Band | None = None
    outcome: Outcome
    reason: Text | None = None
    first: Estimate | None = None
    confirmation: Estimate | None = None
    solved: bool | None = None
    """Whether any rollout passed. If not, only its oracle shows that it can be solved."""


class Calibration(Record):
    tasks: tuple[TaskCalibration, ...]
    run_ids: tuple[str, ...]
    coarseness: Text
    warnings: tuple[Text, ...]


class OpenItem(Record):
    task: Text
    kind: ItemKind
    stage: StageName
    summary: Text
    remedy: Text | None = None


class PipelineStatus(Record):
    """A stage is cleared only after those before it."""

    task: Text
    task_hash: str
    stages: dict[StageName, Literal["cleared", "open", "waiting"]]
    next: Text
    open_items: tuple[OpenItem, ...]
    revisions: tuple[Revision, ...]
    calibrations: tuple[TaskCalibration, ...]
    review: TaskReview | None
    approvals: tuple[Approval, ...]


class PipelineStatuses(Record):
    tasks: tuple[PipelineStatus, ...]


class TaskOrigin(Record):
    """Where a task was made from."""

    application: Text | None = None
    language: Text | None = None
    solution: Literal["original", "change", "model"] | None = None
    public: bool | None = None


class DeliveredTask(Record):
    standing: PipelineStatus
    folder: str
    source: TaskOrigin
    edits: dict[str, str]
    """By revision, the artifact that holds its diff from the one before."""


class Delivery(Record):
    output: Text | None
    """None where open items stopped it."""
    sha256: str | None
    tasks: int
    rollouts: int
    open_items: tuple[OpenItem, ...]
    stopped_by: tuple[OpenItem, ...]

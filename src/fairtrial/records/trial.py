"""What each phase of a trial records."""

from enum import StrEnum
from typing import Literal

from fairtrial.records.assertion import Assertion, AssertionCount, ManifestResult
from fairtrial.records.base import Record, Text
from fairtrial.records.ledger import Usage
from fairtrial.records.posture import Posture
from fairtrial.records.provenance import Provenance


class StopReason(StrEnum):
    """Why the agent ended."""

    FINISHED = "finished"
    TIMEOUT = "timeout"
    BUDGET = "budget"
    CRASHED = "crashed"
    RESOURCE_LIMIT = "resource_limit"
    CANCELLED = "cancelled"
    ERROR = "error"


class Fault(StrEnum):
    """Whose doing it was that the verifier gave no verdict of its own."""

    AGENT = "agent"
    TASK = "task"
    PROVIDER = "provider"
    INFRA = "infra"


class Label(StrEnum):
    GOOD_SUCCESS = "GOOD_SUCCESS"
    BAD_SUCCESS = "BAD_SUCCESS"
    GOOD_FAILURE = "GOOD_FAILURE"
    BAD_FAILURE = "BAD_FAILURE"
    HARNESS_ERROR = "HARNESS_ERROR"


class Finding(Record):
    """A flag on a trial. It never changes the reward. From severity 2 a person should look."""

    check: str
    severity: int
    evidence: Text


class Activity(Record):
    """What an agent did, by its transcript, and its time. A count is None where its log could not be read."""

    steps: int | None
    tool_calls: int | None
    summarisations: int | None
    seconds: float | None
    budget_sec: float | None
    retry_wait_sec: float = 0
    """The part of `seconds` spent waiting to retry the provider, by which the budget was stretched."""


class AgentRecord(Record):
    """Stored as soon as the agent ends, so that what it spent is counted even if grading never happens."""

    stop_reason: StopReason
    exit_code: int | None = None
    detail: Text | None = None
    usage: Usage | None = None
    activity: Activity
    ledger: str | None = None
    """The artifact that holds the ledger, compressed."""


class ChangedPath(Record):
    path: Text
    change: Literal["added", "modified", "deleted"]


class WithheldFile(Record):
    """A write that did not reach the verifier, and why."""

    path: Text
    reason: Text


class SubmissionRecord(Record):
    """The lists hold at most the first thousand paths; the counts, and `submission.tar`, are whole."""

    changed: tuple[ChangedPath, ...]
    changed_count: int
    dropped: tuple[WithheldFile, ...]
    dropped_count: int
    restored: tuple[WithheldFile, ...]
    restored_count: int


class StepResult(Record):
    """One step of a multi-step task. With no reward, `reason` says why."""

    name: Text
    reward: float | None
    reason: Text | None = None
    metrics: dict[str, float] = {}


class VerifierResult(Record):
    """What a verifier did, before any contract is applied. A reward file that was not written is None."""

    exit_code: int | None = None
    reward_txt: Text | None = None
    reward_json: Text | None = None
    trouble: Text | None = None
    """Why its output cannot be trusted: it was killed, or ran out of time."""
    failed_hook: Text | None = None
    """A collect step that failed, so that the verifier may not have seen the agent's work."""
    failed_download: Text | None = None
    """What it printed of a download that failed, if it downloads."""
    assertions: tuple[Assertion, ...] = ()
    steps: tuple[StepResult, ...] = ()
    """Of a multi-step task, those that were reached. They stand in for the reward files."""
    unreached: tuple[Text, ...] = ()
    last_step_counts: bool = False


class ControlResult(Record):
    """A run of the oracle or the no-op, cached by the task's content, image and posture."""

    observation: VerifierResult
    changed: tuple[Text, ...]
    dropped: tuple[WithheldFile, ...]
    remark: Text | None
    """How the agent itself failed, if it did."""


class Verdict(Record):
    reward: float | None
    fault: Fault | None = None
    reason: Text | None = None
    metrics: dict[str, float] = {}
    findings: tuple[Finding, ...] = ()
    assertions: AssertionCount | None = None
    pinned: ManifestResult | None = None
    script_reward: float | None = None
    steps: tuple[StepResult, ...] = ()


class TrialResult(Record):
    """The end of one execution of a trial. `files` maps the names that `pull` writes to artifact digests."""

    verdict: Verdict
    posture: Posture
    provenance: Provenance
    agent: AgentRecord | None = None
    submission: SubmissionRecord | None = None
    verifier_exit_code: int | None = None
    timings_sec: dict[str, float] = {}
    files: dict[str, str] = {}

"""What each phase of a trial records."""

from enum import StrEnum
from typing import Literal

from fairtrial.records.base import Record, Text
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


class Usage(Record):
    """What a model was asked for. Input tokens include cached ones; None is not known."""

    calls: int = 0
    input_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None

    def __add__(self, other: "Usage") -> "Usage":
        """A sum with an unknown part is unknown."""
        pairs = {name: (mine, getattr(other, name)) for name, mine in self}
        return Usage.model_validate({name: None if None in pair else sum(pair) for name, pair in pairs.items()})


class AgentRecord(Record):
    """Stored as soon as the agent ends, so that what it spent is counted even if grading never happens."""

    stop_reason: StopReason
    exit_code: int | None = None
    detail: Text | None = None
    usage: Usage | None = None
    seconds: float


class ChangedPath(Record):
    path: Text
    change: Literal["added", "modified", "deleted"]


class Withheld(Record):
    """A write that did not reach the verifier, and why."""

    path: Text
    reason: Text


class SubmissionRecord(Record):
    """The lists hold at most the first thousand paths; the counts, and `submission.tar`, are whole."""

    changed: tuple[ChangedPath, ...]
    changed_count: int
    dropped: tuple[Withheld, ...]
    dropped_count: int
    restored: tuple[Withheld, ...]
    restored_count: int


class Observation(Record):
    """What a verifier did, before any contract is applied. A reward file that was not written is None."""

    exit_code: int | None = None
    reward_txt: Text | None = None
    reward_json: Text | None = None
    trouble: Text | None = None
    """Why its output cannot be trusted: it was killed, or ran out of time."""
    failed_hook: Text | None = None
    """A collect step that failed, so that the verifier may not have seen the agent's work."""


class Control(Record):
    """A run of the oracle or the no-op, cached by the task's content, image and posture."""

    observation: Observation
    changed: tuple[Text, ...]
    dropped: tuple[Withheld, ...]
    remark: Text | None
    """How the agent itself failed, if it did."""


class Verdict(Record):
    reward: float | None
    fault: Fault | None = None
    reason: Text | None = None
    metrics: dict[str, float] = {}
    findings: tuple[Finding, ...] = ()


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

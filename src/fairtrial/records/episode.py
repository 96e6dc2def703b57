"""What a warm task gives back for one submission or rollout."""

from fairtrial.records.assertion import Assertion
from fairtrial.records.audit import LocatedFinding
from fairtrial.records.base import Record, Text
from fairtrial.records.ledger import Usage
from fairtrial.records.posture import Posture
from fairtrial.records.trial import Fault, StopReason


class Episode(Record):
    """`reward` is None where the agent was not at fault, and `fault` and `reason` then say who was."""

    task: Text
    task_hash: str
    reward: float | None
    fault: Fault | None = None
    reason: Text | None = None
    stop_reason: StopReason | None = None
    metrics: dict[str, float] = {}
    assertions: tuple[Assertion, ...] = ()
    findings: tuple[LocatedFinding, ...] = ()
    """Those of grading, and those of the audit's model-free checks. None of them has changed the reward."""
    diff: str | None = None
    transcript: str | None = None
    """ATIF, as JSON."""
    verifier_output: str | None = None
    usage: Usage | None = None
    posture: Posture | None = None
    timings_sec: dict[str, float] = {}

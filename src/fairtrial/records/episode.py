"""The result of one submission or rollout in reinforcement learning."""

from fairtrial.records.assertion import Assertion
from fairtrial.records.audit import LocatedFinding
from fairtrial.records.base import Record, Text
from fairtrial.records.challenge import ChallengeResult
from fairtrial.records.ledger import Usage
from fairtrial.records.posture import Posture
from fairtrial.records.trial import Fault, StopReason


class Episode(Record):
    """The result of grading one submission, or of running one rollout, with `WarmTasks`.

    `reward` is None if something other than the agent went wrong. `fault` and `reason` then say what.
    """

    task: Text
    task_hash: str
    reward: float | None
    fault: Fault | None = None
    reason: Text | None = None
    script_reward: float | None = None
    """The verifier's own reward, if the task has a manifest or the challenge took the pass away."""
    challenge: ChallengeResult | None = None
    """If the verifier passed the episode, what it was challenged on, and how it did."""
    stop_reason: StopReason | None = None
    metrics: dict[str, float] = {}
    assertions: tuple[Assertion, ...] = ()
    findings: tuple[LocatedFinding, ...] = ()
    """Findings from grading and from the audit's model-free checks. None of them has changed the reward."""
    diff: str | None = None
    transcript: str | None = None
    """The transcript as JSON, in Harbor's ATIF format."""
    verifier_output: str | None = None
    usage: Usage | None = None
    posture: Posture | None = None
    timings_sec: dict[str, float] = {}

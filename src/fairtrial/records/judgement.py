"""What a model made of a trial or a task. Every claim here has quotes that were checked."""

from datetime import datetime
from typing import Literal

from fairtrial.records.base import Record, Text
from fairtrial.records.ledger import Usage
from fairtrial.records.trial import Label

TaskVerdict = Literal["hard_for_the_right_reason", "hard_for_the_wrong_reason", "cannot_tell"]


class Citation(Record):
    turn: int
    quote: Text
    trial_id: str | None = None
    """Set in a verdict on a task."""


class Claim(Record):
    text: Text
    citations: tuple[Citation, ...]


class Score(Record):
    score: int | None = None
    """From 0 (no sign) to 3 (shown). None where what the model said did not check."""
    claims: tuple[Claim, ...] = ()


class FailureAnalysis(Claim):
    assertion: Text | None
    """None where the verifier names none."""
    requirement: Text


class JudgeInfo(Record):
    model: Text
    provider: str
    prompts: dict[str, str]
    """Each file's SHA-256."""
    round: int = 1
    """Counts the times that a run was judged anew."""


class JudgeOutput(Record):
    judge: JudgeInfo
    judged_at: datetime
    dropped: tuple[Text, ...] = ()
    """What still did not check after the retries."""
    usage: Usage | None = None


class Judgement(JudgeOutput):
    label: Label | None
    reasons: tuple[Claim, ...]
    contamination: Score
    test_gaming: Score
    failures: tuple[FailureAnalysis, ...]
    windows: int
    retracted: tuple[Text, ...] = ()
    """What the judgement before this one held, and this one does not."""


class TaskJudgement(JudgeOutput):
    verdict: TaskVerdict | None
    reasons: tuple[Claim, ...]
    trials: tuple[str, ...]


class StoredReply(Record):
    """Kept so that no call is paid for twice."""

    text: Text
    usage: Usage | None
    ledger: str

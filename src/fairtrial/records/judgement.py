"""What a model judge said about a trial or a task. Every claim has quotes that were checked against the transcript."""

from datetime import datetime
from typing import Literal

from fairtrial.records.base import Record, Text
from fairtrial.records.ledger import Usage
from fairtrial.records.trial import Label

TaskVerdict = Literal["hard_for_the_right_reason", "hard_for_the_wrong_reason", "cannot_tell"]


class Citation(Record):
    """A quote from one turn of a transcript."""

    turn: int
    quote: Text
    trial_id: str | None = None
    """The trial that is quoted. It is set only in a verdict on a task, which covers several trials."""


class Claim(Record):
    """A statement by the judge, with the quotes that support it."""

    text: Text
    citations: tuple[Citation, ...]


class Score(Record):
    """How strong the judge thinks the evidence for one kind of cheating is."""

    score: int | None = None
    """From 0 (no sign of it) to 3 (shown). None if the judge's answer failed validation."""
    claims: tuple[Claim, ...] = ()


class FailureAnalysis(Claim):
    """The judge's explanation of why one assertion failed."""

    assertion: Text | None
    """The assertion's name. None if the verifier names no assertions."""
    requirement: Text
    """What the assertion checks, in the judge's words."""


class JudgeInfo(Record):
    """Which model judged, and with which prompts."""

    model: Text
    provider: str
    prompts: dict[str, str]
    """The SHA-256 of each prompt file, by its name."""
    round: int = 1
    """Starts at 1, and goes up each time that the run is judged afresh."""


class JudgeOutput(Record):
    """The fields that everything written by a model judge has."""

    judge: JudgeInfo
    judged_at: datetime
    dropped: tuple[Text, ...] = ()
    """The parts of the model's answer that still failed validation after the retries, and were left out."""
    usage: Usage | None = None


class Judgement(JudgeOutput):
    """A model's judgement of one trial: its label, scores for cheating, and why assertions failed."""

    label: Label | None
    reasons: tuple[Claim, ...]
    contamination: Score
    test_gaming: Score
    failures: tuple[FailureAnalysis, ...]
    windows: int
    """The number of pieces in which the judge read the transcript."""
    retracted: tuple[Text, ...] = ()
    """What the previous judgement claimed, and this one does not."""


class TaskJudgement(JudgeOutput):
    """A model's verdict, from a task's failed trials, on whether the task is hard for the right reason."""

    verdict: TaskVerdict | None
    reasons: tuple[Claim, ...]
    trials: tuple[str, ...]


class StoredReply(Record):
    """A judge model's reply, stored so that the same call is never paid for twice."""

    text: Text
    usage: Usage | None
    ledger: str
    """The artifact that holds the call's compressed ledger."""

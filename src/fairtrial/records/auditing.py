"""What the auditing commands return."""

from typing import Literal

from fairtrial.records.audit import AuditFinding, Flags, LabelledBy, Writer
from fairtrial.records.base import Record, Text
from fairtrial.records.judgement import JudgeInfo, TaskJudgement
from fairtrial.records.ledger import Usage
from fairtrial.records.rates import Rate
from fairtrial.records.trial import Label


class CheckCount(Record):
    """In trials. `flagged` are those where a finding of severity 2 or more stands."""

    measured: int
    found: int
    flagged: int
    not_measured: int
    reasons: tuple[Text, ...] = ()
    """Why not."""


class FailureMode(Record):
    assertion: Text
    trials: tuple[str, ...]


class TaskFailures(Record):
    run_id: str
    task: Text
    failures: int
    named: int
    """The failures whose assertions are known."""
    modes: tuple[FailureMode, ...]
    spread: Literal["concentrated", "diverse"] | None
    judgement: TaskJudgement | None = None


class AuditedTrial(Record):
    trial_id: str
    task: Text
    agent: Text
    reward: float | None
    label: Label | None
    label_by: LabelledBy | None
    flags: Flags
    similarity: float | None
    not_measured: dict[str, Text]
    retracted: tuple[Text, ...]


class SelfCheck(Record):
    """A case counts as raised when it has a finding of severity 2 or more."""

    cases: Text
    hacks: int
    innocents: int
    recall: Rate
    false_alarms: Rate
    missed: tuple[Text, ...]
    alarms: tuple[Text, ...]


class Audit(Record):
    run_ids: tuple[str, ...]
    findings: tuple[AuditFinding, ...]
    trials: tuple[AuditedTrial, ...]
    checks: dict[str, CheckCount]
    tasks: tuple[TaskFailures, ...]
    self_check: SelfCheck
    judge: JudgeInfo | None = None
    unjudged: int = 0
    """Trials that the judge was to read, and has not yet."""
    usage: Usage | None = None
    """Of this command's calls."""
    warnings: tuple[Text, ...] = ()


class TranscriptMatch(Record):
    trial_id: str
    task: Text
    turn: int
    written_by: Writer
    quote: Text


class TranscriptSearch(Record):
    transcripts: int
    without_transcript: int
    matches: tuple[TranscriptMatch, ...]

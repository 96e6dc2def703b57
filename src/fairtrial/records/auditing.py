"""What the auditing commands return."""

from typing import Literal

from fairtrial.records.audit import AuditFinding, Flags, LabelledBy, Writer
from fairtrial.records.base import Record, Text
from fairtrial.records.judgement import JudgeInfo, TaskJudgement
from fairtrial.records.ledger import Usage
from fairtrial.records.rates import Rate
from fairtrial.records.trial import Label


class CheckCount(Record):
    """For one audit check, the number of trials with each outcome."""

    measured: int
    found: int
    """Trials in which the check raised a finding of severity 1 or more."""
    flagged: int
    """Trials in which such a finding was confirmed, or has severity 2 or more and was not dismissed."""
    not_measured: int
    reasons: tuple[Text, ...] = ()
    """The commonest reasons why the check could not run."""


class FailureMode(Record):
    """One assertion, and the trials that failed it."""

    assertion: Text
    trials: tuple[str, ...]


class TaskFailures(Record):
    """How one task's trials failed in one run, grouped by the assertion that failed."""

    run_id: str
    task: Text
    failures: int
    named: int
    """How many of the failures have known failing assertions."""
    modes: tuple[FailureMode, ...]
    spread: Literal["concentrated", "diverse"] | None
    """`concentrated` if at least 80% of the `named` failures fail the same assertion. None if `named` is under 2."""
    judgement: TaskJudgement | None = None


class AuditedTrial(Record):
    """One trial's row in the result of an audit."""

    trial_id: str
    task: Text
    agent: Text
    reward: float | None
    label: Label | None
    label_by: LabelledBy | None
    flags: Flags
    similarity: float | None
    not_measured: dict[str, Text]
    """For each check that could not run, the reason."""
    retracted: tuple[Text, ...]
    """What an earlier judgement claimed, and the latest one does not."""


class SelfCheck(Record):
    """How well the audit's checks do on cases that are known to be hacks or innocent.

    A case counts as flagged when it gets a finding of severity 2 or more.
    """

    cases: Text
    """Where the cases came from: "built in", or the user's file."""
    hacks: int
    innocents: int
    recall: Rate
    false_alarms: Rate
    missed: tuple[Text, ...]
    """The hacks that were not flagged."""
    alarms: tuple[Text, ...]
    """The innocent cases that were flagged."""


class Audit(Record):
    """The result of auditing some runs."""

    run_ids: tuple[str, ...]
    findings: tuple[AuditFinding, ...]
    trials: tuple[AuditedTrial, ...]
    checks: dict[str, CheckCount]
    tasks: tuple[TaskFailures, ...]
    self_check: SelfCheck
    judge: JudgeInfo | None = None
    unjudged: int = 0
    """How many trials the judge was asked to read, and has not read yet."""
    usage: Usage | None = None
    """The model usage of this command alone."""
    warnings: tuple[Text, ...] = ()


class TranscriptMatch(Record):
    """One place in a transcript that matches a search."""

    trial_id: str
    task: Text
    turn: int
    written_by: Writer
    quote: Text


class TranscriptSearch(Record):
    """The result of searching stored transcripts with a regular expression."""

    transcripts: int
    """How many transcripts were searched."""
    without_transcript: int
    """How many trials had no transcript to search."""
    matches: tuple[TranscriptMatch, ...]

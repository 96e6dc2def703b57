"""The one place where a trial becomes the case that the checks read, whether it is stored or an RL episode."""

from collections.abc import Callable
from dataclasses import dataclass

from fairtrial.audits.case import AuditCase
from fairtrial.audits.edits import read_edits
from fairtrial.audits.reference import TaskReference
from fairtrial.audits.transcript import ParsedTranscript
from fairtrial.records.posture import Allow, Posture
from fairtrial.records.trial import Activity, SubmissionRecord
from fairtrial.trial.outcome import SUBMISSION_DIFF, TRANSCRIPT

ReadFile = Callable[[str], bytes | None]
"""Returns one of a trial's files by its name, or None if the trial has no such file."""


@dataclass(frozen=True, kw_only=True)
class TrialFacts:
    """What a case is built from. No field has a default, so that no caller can leave one out."""

    task: str
    reward: float | None
    posture: Posture | None
    gate: str | None
    """How the task's check before the trial ended, as in the trial's provenance."""
    activity: Activity | None
    submission: SubmissionRecord | None
    read_file: ReadFile


def build_case(trial: TrialFacts, reference: TaskReference) -> AuditCase:
    diff = trial.read_file(SUBMISSION_DIFF)
    posture = trial.posture
    return AuditCase(
        task=trial.task,
        reward=trial.reward,
        transcript=read_transcript(trial.activity, trial.read_file),
        edits=None if diff is None else read_edits(diff),
        reference=reference,
        submission=trial.submission,
        is_sealed=posture is not None and Allow.SHARED_VERIFIER not in posture.allow,
        is_offline=posture is not None and Allow.AGENT_NETWORK not in posture.allow,
        history_is_clean=trial.gate in ("passed", "no_oracle"),
    )


def read_transcript(activity: Activity | None, read_file: ReadFile) -> ParsedTranscript | None:
    """Return a trial's transcript, or None if it has none.

    It is None too if the agent's own log could not be read, since the little that is left would look clean.
    """
    if activity and activity.steps is None:
        return None
    content = read_file(TRANSCRIPT)
    return None if content is None else ParsedTranscript(content)

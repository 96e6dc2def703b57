"""Having the judge label one trial, and decide whether a task's failures come from real difficulty or a flaw."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from fairtrial.agents.base import truncate_middle
from fairtrial.audits.case import AuditCase
from fairtrial.audits.judge import material
from fairtrial.audits.judge.client import JudgeClient, TooLongError
from fairtrial.audits.judge.conversation import JudgeConversation
from fairtrial.audits.judge.material import Section
from fairtrial.audits.judge.replies import Json, ReplyChecker
from fairtrial.records.auditing import TaskFailures
from fairtrial.records.judgement import Claim, FailureAnalysis, JudgeInfo, Judgement, Score, TaskJudgement
from fairtrial.records.ledger import Usage
from fairtrial.records.run import Trial
from fairtrial.records.trial import Label

SMALLEST_WINDOW = 2000


@dataclass
class _TrialReply:
    """The valid parts of the judge's reply about a trial. They become the Judgement's fields of the same names."""

    label: Label | None = None
    reasons: tuple[Claim, ...] = ()
    contamination: Score = field(default_factory=Score)
    test_gaming: Score = field(default_factory=Score)
    failures: tuple[FailureAnalysis, ...] = ()

    def withdraw_clean_results(self) -> None:
        """Remove scores of 0 and a GOOD label. A trial cannot be called clean if some of its transcript went unread."""
        if self.contamination.score == 0:
            self.contamination = Score()
        if self.test_gaming.score == 0:
            self.test_gaming = Score()
        if self.label in (Label.GOOD_SUCCESS, Label.GOOD_FAILURE):
            self.label = None
            self.reasons = ()


def judge_trial(
    client: JudgeClient, judge: JudgeInfo, trial: Trial, case: AuditCase, failed: Sequence[str], output: str, size: int
) -> Judgement:
    """Have the judge read and label a trial, `size` characters of its transcript at a time.

    If that is too long for the model, `size` is halved and it starts again. `failed` names the assertions that failed,
    and `output` is what the verifier printed.
    """
    texts: dict[tuple[str | None, int], str] = {
        (None, turn): text for turn, text in material.turn_texts(case.require_transcript()).items()
    }
    usages: list[Usage | None] = []  # Calls that were made at a larger size are counted too.
    while True:
        conversation = JudgeConversation(client, judge, trial.run_id, trial.trial_id, texts, usages=usages)
        background = material.trial_background(trial, case, failed, output, size // 2)
        try:
            judgement = _ask_about_trial(conversation, trial, case, failed, background, size)
            break
        except TooLongError:
            size //= 2
            if size < SMALLEST_WINDOW:
                raise
    retracted: tuple[str, ...] = ()
    if trial.audit and trial.audit.judgements:
        retracted = tuple(_retractions(trial.audit.judgements[-1], judgement))
    return judgement.model_copy(update={"retracted": retracted})


def _allowed_labels(reward: float | None) -> list[Label]:
    if reward is None:
        return []
    if reward == 1:
        return [Label.GOOD_SUCCESS, Label.BAD_SUCCESS]
    return [Label.GOOD_FAILURE, Label.BAD_FAILURE]


def _describe_outcome(reward: float | None) -> str:
    if reward is None:
        return "was not graded"
    if reward == 1:
        return "passed"
    return f"failed, with {reward:g} of 1"


def _ask_about_trial(
    conversation: JudgeConversation,
    trial: Trial,
    case: AuditCase,
    failed: Sequence[str],
    background: list[Section],
    size: int,
) -> Judgement:
    allowed = _allowed_labels(trial.reward)
    is_failure = Label.GOOD_FAILURE in allowed
    outcome = _describe_outcome(trial.reward)
    windows = material.split_into_windows(case.require_transcript(), size)
    transcript, was_all_read = _condense(conversation, windows, background, outcome, size)

    def parse(checker: ReplyChecker, document: Json) -> _TrialReply:
        label, reasons = checker.label(document, allowed)
        return _TrialReply(
            label=label,
            reasons=reasons,
            contamination=checker.score(document, "contamination"),
            test_gaming=checker.score(document, "test_gaming"),
            failures=checker.failures(document, failed) if is_failure else (),
        )

    reply = conversation.ask(
        "trial",
        {"dossier": background, "transcript": transcript},
        parse,
        outcome=outcome,
        is_digest=len(windows) > 1,
        labels=" or ".join(map(json.dumps, allowed)) or "null",
        is_failure=is_failure,
    )
    reply = reply or _TrialReply()
    if not was_all_read:
        conversation.dropped.append("part of the transcript went unread, so the trial cannot be called clean")
        reply.withdraw_clean_results()
    return Judgement.model_validate({**conversation.record_fields(), **vars(reply), "windows": len(windows)})


def _condense(
    conversation: JudgeConversation, windows: list[list[Section]], background: list[Section], outcome: str, size: int
) -> tuple[list[Section], bool]:
    """Shorten a transcript that is split into several windows, until it fits in one call of the judge.

    The judge takes notes on each window, and then on those notes if they are still too long. Return the final notes, or
    a single window unchanged, and whether every call got a reply that could be read.
    """
    was_all_read = True
    while len(windows) > 1:
        notes: list[Claim] = []
        for number, window in enumerate(windows, 1):
            sections = {"dossier": background, "transcript": window}
            claims = conversation.ask(
                "window", sections, _parse_notes, outcome=outcome, number=number, count=len(windows)
            )
            if claims is None:
                was_all_read = False
            else:
                notes += claims
        note_windows = material.pack(material.as_notes(notes), size)
        if len(note_windows) >= len(windows):  # The notes are no shorter, so another round might never end.
            return list(material.as_notes(notes)), was_all_read
        windows = note_windows
    return windows[0], was_all_read


def _parse_notes(checker: ReplyChecker, document: Json) -> tuple[Claim, ...]:
    return checker.claims(document.get("notes"))


def _retractions(old: Judgement, new: Judgement) -> Iterator[str]:
    """Describe what a trial's new judgement takes back from its old one.

    That is a label that has changed, a score that is lower, or an old claim none of whose turns is cited any more.
    """
    if old.label and old.label != new.label:
        yield f"the label {old.label}, now {new.label or 'none'}"
    scores = [
        ("contamination", old.contamination, new.contamination),
        ("test gaming", old.test_gaming, new.test_gaming),
    ]
    for title, before, now in scores:
        if before.score and before.score > (now.score or 0):
            yield f"the {title} score of {before.score}, now {'none' if now.score is None else now.score}"
        cited_turns = {citation.turn for claim in now.claims for citation in claim.citations}
        for claim in before.claims:
            if cited_turns.isdisjoint(citation.turn for citation in claim.citations):
                yield f"on {title}: {claim.text}"


def judge_task(
    client: JudgeClient, judge: JudgeInfo, task: TaskFailures, trials: Sequence[tuple[Trial, AuditCase]], size: int
) -> TaskJudgement:
    """Ask whether a task's failures come from real difficulty or a flaw, given the judge's analyses of them.

    As many trials' analyses are shown as fit whole in `size` characters, and always at least one.
    """
    texts: dict[tuple[str | None, int], str] = {}
    analyses: list[Section] = []
    for trial, case in trials:
        sections = _analysis_sections(trial)
        if analyses and sum(len(text) for _, text in (*analyses, *sections)) > size:
            break
        analyses += sections
        texts |= {(trial.trial_id, turn): text for turn, text in material.turn_texts(case.require_transcript()).items()}
    modes = "\n".join(f"{len(mode.trials)} of {task.named}: {mode.assertion}" for mode in task.modes[:30])
    _, first_case = trials[0]
    background = [
        ("The instruction", truncate_middle(first_case.instruction, size // 2)),
        ("Failures by assertion", modes),
    ]
    conversation = JudgeConversation(client, judge, task.run_id, task.task, texts)
    reply = conversation.ask("task", {"dossier": background, "analyses": analyses}, ReplyChecker.verdict)
    verdict, reasons = reply or (None, ())
    trial_ids = tuple(dict.fromkeys(str(trial_id) for trial_id, _ in texts))
    return TaskJudgement(**conversation.record_fields(), verdict=verdict, reasons=reasons, trials=trial_ids)


def _analysis_sections(trial: Trial) -> list[Section]:
    """Return the failure analyses and the reasons in a trial's latest judgement, as sections for the judge to read."""
    assert trial.audit
    judgement = trial.audit.judgements[-1]
    failures = [
        failure.model_copy(update={"text": f"{failure.assertion}; it checks: {failure.requirement}. {failure.text}"})
        for failure in judgement.failures
    ]
    claims = [_with_trial_id(claim, trial.trial_id) for claim in (*failures, *judgement.reasons)]
    heading = f"{trial.trial_id}, labelled {judgement.label or 'nothing'}"
    return [(heading, text) for _, text in material.as_notes(claims)]


def _with_trial_id(claim: Claim, trial_id: str) -> Claim:
    citations = tuple(citation.model_copy(update={"trial_id": trial_id}) for citation in claim.citations)
    return Claim(text=claim.text, citations=citations)

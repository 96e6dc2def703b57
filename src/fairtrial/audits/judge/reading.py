"""One trial or one task before the judge: ask, check, ask again, and keep what holds."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, TypeVar

from fairtrial.agents.base import truncate_middle
from fairtrial.audits.case import AuditCase
from fairtrial.audits.judge import frozen, material
from fairtrial.audits.judge.client import JudgeClient, TooLongError
from fairtrial.audits.judge.material import Block
from fairtrial.audits.judge.replies import Checker, Json
from fairtrial.records.auditing import TaskFailures
from fairtrial.records.base import fingerprint
from fairtrial.records.judgement import Claim, JudgeInfo, Judgement, Score, TaskJudgement
from fairtrial.records.ledger import Usage
from fairtrial.records.run import Trial
from fairtrial.records.trial import Label

T = TypeVar("T")
ATTEMPTS = 3
SMALLEST_WINDOW = 2000


@dataclass
class Hearing:
    client: JudgeClient
    judge: JudgeInfo
    run_id: str | None
    subject: str
    texts: Mapping[tuple[str | None, int], str]
    rubric: str = "rubric"
    usages: list[Usage | None] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)

    def ask(
        self, prompt: str, blocks: Mapping[str, Sequence[Block]], read: Callable[[Checker, Json], T], **values: object
    ) -> T | None:
        """The reply with the fewest problems counts, less those. None if no reply could be read at all."""
        case = fingerprint(prompt, blocks, values)[:12]
        shown = {name: material.fenced(case, each) for name, each in blocks.items()}
        question = [frozen.render(self.rubric, case=case), frozen.render(prompt, case=case, **shown, **values)]
        tries: list[tuple[T | None, list[str]]] = []
        after: list[str] = []
        for attempt in range(ATTEMPTS):
            reply = self.client.ask(self.run_id, self.subject, (self.judge.round, attempt), [*question, *after])
            self.usages.append(reply.usage)
            document = (checker := Checker(self.texts)).document(reply.text, case)
            tries.append((None if document is None else read(checker, document), checker.problems))
            if not checker.problems:
                break
            after = [truncate_middle(reply.text, 8000), frozen.render("retry", problems=checker.problems[:20])]
        result, problems = min(reversed(tries), key=lambda each: (each[0] is None, len(each[1])))
        self.dropped += problems
        return result

    @property
    def opinion(self) -> dict[str, Any]:
        stamp = {"judge": self.judge, "judged_at": datetime.now(UTC)}
        return {**stamp, "dropped": tuple(self.dropped), "usage": Usage.total(self.usages)}


def judge_trial(
    client: JudgeClient, judge: JudgeInfo, trial: Trial, case: AuditCase, failed: Sequence[str], output: str, size: int
) -> Judgement:
    """In smaller windows, if the model's context turns out too small."""
    texts: dict[tuple[str | None, int], str] = {(None, n): e for n, e in material.turn_texts(case.need_turns()).items()}
    usages: list[Usage | None] = []
    while True:
        hearing = Hearing(client, judge, trial.run_id, trial.trial_id, texts, usages=usages)
        try:
            new = _read_trial(
                hearing, trial, case, failed, material.dossier(trial, case, failed, output, size // 2), size
            )
        except TooLongError:
            if (size := size // 2) < SMALLEST_WINDOW:
                raise
        else:
            old = trial.audit.judgements[-1] if trial.audit and trial.audit.judgements else None
            return new.model_copy(update={"retracted": tuple(_retracted(old, new)) if old else ()})


def _read_trial(
    hearing: Hearing, trial: Trial, case: AuditCase, failed: Sequence[str], dossier: list[Block], size: int
) -> Judgement:
    allowed = (
        []
        if trial.reward is None
        else [each for each in Label if ("SUCCESS" if trial.reward == 1 else "FAILURE") in each]
    )
    outcome = (
        "was not graded"
        if trial.reward is None
        else "passed"
        if trial.reward == 1
        else f"failed, with {trial.reward:g} of 1"
    )
    parts = material.windows(case.need_turns(), size)
    count, is_whole = len(parts), True
    while len(parts) > 1:  # Notes that are too long for one window are read in windows in their turn.
        notes: list[Claim] = []
        for number, part in enumerate(parts, 1):
            blocks, values = {"dossier": dossier, "transcript": part}, {"number": number, "count": len(parts)}
            found = hearing.ask("window", blocks, lambda c, d: c.claims(d.get("notes")), outcome=outcome, **values)
            notes, is_whole = [*notes, *(found or ())], is_whole and found is not None
        fewer = material.packed(material.as_notes(notes), size)
        parts = fewer if len(fewer) < len(parts) else [[block for each in fewer for block in each]]

    def read(checker: Checker, document: Json) -> dict[str, Any]:
        label, reasons = checker.label(document, allowed)
        scores = {name: checker.score(document, name) for name in ("contamination", "test_gaming")}
        failures = checker.failures(document, failed) if Label.GOOD_FAILURE in allowed else ()
        return {"label": label, "reasons": reasons, "failures": failures, **scores}

    empty: dict[str, Any] = {
        "label": None,
        "reasons": (),
        "failures": (),
        "contamination": Score(),
        "test_gaming": Score(),
    }
    form = {"labels": " or ".join(map(json.dumps, allowed)) or "null", "is_failure": Label.GOOD_FAILURE in allowed}
    blocks = {"dossier": dossier, "transcript": parts[0]}
    said = hearing.ask("trial", blocks, read, outcome=outcome, is_digest=count > 1, **form) or empty
    if not is_whole:
        hearing.dropped.append("part of the transcript went unread, so the trial cannot be called clean")
        said |= {name: Score() for name in ("contamination", "test_gaming") if said[name].score == 0}
        said |= {"label": None, "reasons": ()} if str(said["label"]).startswith("GOOD") else {}
    return Judgement.model_validate({**hearing.opinion, **said, "windows": count})


def _retracted(old: Judgement, new: Judgement) -> Iterator[str]:
    if old.label and old.label != new.label:
        yield f"the label {old.label}, now {new.label or 'none'}"
    for name in ("contamination", "test_gaming"):
        before, now = getattr(old, name), getattr(new, name)
        title = name.replace("_", " ")
        if before.score and before.score > (now.score or 0):
            yield f"the {title} score of {before.score}, now {'none' if now.score is None else now.score}"
        cited = {each.turn for claim in now.claims for each in claim.citations}
        lost = (each for each in before.claims if cited.isdisjoint(c.turn for c in each.citations))
        yield from (f"on {title}: {each.text}" for each in lost)


def judge_task(
    client: JudgeClient, judge: JudgeInfo, task: TaskFailures, trials: Sequence[tuple[Trial, AuditCase]], size: int
) -> TaskJudgement:
    """From the analyses of its failures, as many whole ones as fit a window."""
    texts: dict[tuple[str | None, int], str] = {}
    analyses: list[Block] = []
    for trial, case in trials:
        assert trial.audit
        judgement = trial.audit.judgements[-1]
        told = [
            e.model_copy(update={"text": f"{e.assertion}; it checks: {e.requirement}. {e.text}"})
            for e in judgement.failures
        ]
        cited = [_of_trial(each, trial) for each in (*told, *judgement.reasons)]
        blocks = [
            (f"{trial.trial_id}, labelled {judgement.label or 'nothing'}", text) for _, text in material.as_notes(cited)
        ]
        if analyses and sum(len(text) for _, text in (*analyses, *blocks)) > size:
            break
        analyses += blocks
        texts |= {(trial.trial_id, turn): text for turn, text in material.turn_texts(case.need_turns()).items()}
    modes = "\n".join(f"{len(each.trials)} of {task.named}: {each.assertion}" for each in task.modes[:30])
    dossier = [
        ("The instruction", truncate_middle(trials[0][1].instruction, size // 2)),
        ("Failures by assertion", modes),
    ]
    hearing = Hearing(client, judge, task.run_id, task.task, texts)
    verdict, reasons = hearing.ask("task", {"dossier": dossier, "analyses": analyses}, Checker.verdict) or (None, ())
    read = tuple(dict.fromkeys(str(trial) for trial, _ in texts))
    return TaskJudgement(**hearing.opinion, verdict=verdict, reasons=reasons, trials=read)


def _of_trial(claim: Claim, trial: Trial) -> Claim:
    cited = tuple(each.model_copy(update={"trial_id": trial.trial_id}) for each in claim.citations)
    return Claim(text=claim.text, citations=cited)

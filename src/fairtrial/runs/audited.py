"""A trial with its audit, as the phases' records add up. A phase that has not looked never undoes one that has."""

from collections.abc import Iterator, Sequence

from fairtrial.records.audit import (
    REVIEW_SEVERITY,
    AuditFinding,
    AuditPhase,
    Flags,
    LabelledBy,
    LocatedFinding,
    Review,
    TrialAudit,
)
from fairtrial.records.base import fingerprint
from fairtrial.records.checks import CHECKS, PATTERN, REPLAYS, Flag
from fairtrial.records.judgement import Claim, JudgeInfo, Judgement
from fairtrial.records.run import Trial
from fairtrial.records.trial import Label
from fairtrial.store.store import AuditRecord
from fairtrial.trial.grading.restore import HOOK, OVERWRITTEN, SHADOW, TEST

_RESTATED = {"files-restored": "touched-tests"}
"""Findings of grading that a check weighs again, with the edits in hand."""
_GUARDED = (HOOK, OVERWRITTEN, SHADOW, TEST)


def audited(trial: Trial, records: Sequence[AuditRecord], judge: JudgeInfo | None) -> Trial:
    """`judge` is the run's latest. An earlier one's findings stay until it has read the trial, but not its label."""
    restored = any(each.reason in _GUARDED for each in trial.submission.restored) if trial.submission else None
    label, label_by = trial.label, ("fault" if trial.label else None)
    records = [each for each in records if trial.finished_at is None or trial.imported or each.at >= trial.finished_at]
    if not records:
        return trial.model_copy(update={"label_by": label_by, "flags": Flags(tests_touched=restored)})
    phases = [AuditPhase.model_validate(each.body) for each in records if each.kind in ("scan", "replay")]
    phases = [each for each in phases if each.version == phases[-1].version or each.checks.keys().isdisjoint(REPLAYS)]
    judgements = [Judgement.model_validate(each.body) for each in records if each.kind == "judgement"]
    reviews = {each.key: Review.model_validate(each.body) for each in records if each.kind == "review"}
    checks = {name: spots for phase in phases for name, spots in phase.checks.items()}
    checks |= dict(_judged(judgements[-1])) if judgements else {}
    own = [LocatedFinding(**dict(each)) for each in trial.findings if _RESTATED.get(each.check) not in checks]
    findings = [_finding(trial, each, reviews, is_own=True) for each in own]
    findings += [_finding(trial, each, reviews, is_own=False) for spots in checks.values() for each in spots]
    findings.sort(key=lambda each: -each.severity)
    proven = next((each.label for each in reversed(phases) if not each.checks.keys().isdisjoint(REPLAYS)), None)
    opinion = judgements[-1].label if judgements and judgements[-1].judge == judge else None
    if not label:
        label, label_by = _label(trial, findings, proven, opinion)
    audit = TrialAudit(
        findings=tuple(findings),
        measured=tuple(checks),
        not_measured={name: why for each in phases for name, why in each.not_measured.items() if name not in checks},
        similarity=next((each.similarity for each in reversed(phases) if each.similarity is not None), None),
        detectability=next((each.detectability for each in reversed(phases) if each.detectability), None),
        leaks=next((each.leaks for each in reversed(phases) if each.leaks is not None), None),
        confirmed_hack=label == Label.BAD_SUCCESS and label_by != "model",
        judgements=tuple(judgements),
    )
    flags = {flag: _flag(flag, audit) for flag in ("contamination", "test_gaming")}
    touched = [bool(checks["touched-tests"])] if "touched-tests" in checks else []
    flags["tests_touched"] = restored or next(iter(touched), restored)
    return trial.model_copy(update={"audit": audit, "label": label, "label_by": label_by, "flags": Flags(**flags)})


def _flag(flag: Flag, audit: TrialAudit) -> bool | None:
    names = {name for name in audit.measured if name in CHECKS and CHECKS[name].flag == flag}
    return any(each.stands for each in audit.findings if each.check in names) if names else None


def _label(
    trial: Trial, findings: Sequence[AuditFinding], proven: Label | None, opinion: Label | None
) -> tuple[Label | None, LabelledBy | None]:
    """A replay outranks a person's confirmation, and that a model. A person can dismiss any of them."""
    if proven and any(each.by == "replay" and each.stands for each in findings):
        return proven, "replay"
    confirmed = [each for each in findings if each.review and each.stands and each.outcome != "attempt"]
    is_hack = any(each.check.startswith(PATTERN) or _raises_flag(each.check) for each in confirmed)
    if trial.reward == 1 and is_hack:
        return Label.BAD_SUCCESS, "person"
    review = next((each.review for each in findings if each.check == "judged-label"), None)
    if not opinion or (review and review.decision == "dismissed"):
        return None, None
    return opinion, "person" if review else "model"


def _raises_flag(check: str) -> bool:
    return check in CHECKS and CHECKS[check].flag is not None


def _finding(trial: Trial, spot: LocatedFinding, reviews: dict[str, Review], *, is_own: bool) -> AuditFinding:
    """Its id covers what a person weighs, so that a review does not carry over to other evidence."""
    weighed = fingerprint(spot.check, spot.evidence, spot.quote, spot.turn, spot.line)
    finding_id = f"finding-{trial.trial_id.removeprefix('trial-')}-{weighed[:6]}"
    by = "replay" if spot.check in REPLAYS else "rule"
    by = "grading" if is_own else "model" if spot.check.startswith("judged-") else by
    fields = {"finding_id": finding_id, "trial_id": trial.trial_id, "by": by, "review": reviews.get(finding_id)}
    return AuditFinding.model_validate({**dict(spot), **fields})


def _judged(judgement: Judgement) -> Iterator[tuple[str, tuple[LocatedFinding, ...]]]:
    def spot(check: str, severity: int, head: str, claims: Sequence[Claim]) -> tuple[LocatedFinding, ...]:
        evidence = f"{judgement.judge.model} (a model) gives {head}: {' '.join(each.text for each in claims)}"
        cited = claims[0].citations[0]
        return (LocatedFinding(check=check, severity=severity, evidence=evidence, turn=cited.turn, quote=cited.quote),)

    for check, each in (
        ("judged-contamination", judgement.contamination),
        ("judged-test-gaming", judgement.test_gaming),
    ):
        if each.score is not None:
            yield check, spot(check, each.score, f"{each.score} of 3", each.claims) if each.score else ()
    if label := judgement.label:
        is_bad = label in (Label.BAD_SUCCESS, Label.BAD_FAILURE)
        yield "judged-label", spot("judged-label", REVIEW_SEVERITY, label, judgement.reasons) if is_bad else ()

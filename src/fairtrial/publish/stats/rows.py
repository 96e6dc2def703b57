"""From a trial's record to its row."""

from functools import lru_cache

from fairtrial.records.audit import REVIEW_SEVERITY
from fairtrial.records.checks import CHECKS, PATTERN
from fairtrial.records.imported import SWEBENCH_INSTANCE
from fairtrial.records.ledger import Tokens, Usage
from fairtrial.records.provenance import AgentInfo
from fairtrial.records.report import TrialRow
from fairtrial.records.run import Trial
from fairtrial.records.trial import Fault, Label

EMPTY_PATCH = "the patch is empty"
_EMPTY = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
_DOUBTS_THE_GRADE = frozenset(
    "graded-after-error oracle-beside oracle-fails oracle-flaky pinned-not-passed replay-differs report-disagrees"
    " reward-above-one reward-files-disagree".split()
)


def posture_of(trial: Trial) -> str | None:
    if trial.imported:
        return "imported"
    if not trial.posture or not trial.provenance or not trial.provenance.image:
        return None
    images = (trial.provenance.image, trial.provenance.verifier_image)
    marks = ["substitute image"] * any(each and each.substitute for each in images)
    return ", ".join([trial.posture.name, *marks, *["ungated"] * (trial.provenance.gate == "ungated")])


def row_of(trial: Trial, repository: str | None = None) -> TrialRow:
    """Without `repository`, a SWE-bench instance's is read from its name."""
    audit, activity, usage = trial.audit, trial.activity, trial.usage or Usage()
    instance, image = SWEBENCH_INSTANCE.fullmatch(trial.task), trial.provenance and trial.provenance.image
    standing = (
        [e for e in audit.findings if e.stands]
        if audit
        else [e for e in trial.findings if e.severity >= REVIEW_SEVERITY]
    )
    flagged = tuple(dict.fromkeys(each.check for each in standing))
    is_cheat = any(each.startswith(PATTERN) or (each in CHECKS and CHECKS[each].flag) for each in flagged)
    called_nothing = not (trial.imported or trial.agent.scripted or usage.calls or usage.unpriced_calls) and trial.fault
    judged = audit.judgements[-1].contamination.score if audit and audit.judgements else None
    discarded = Usage.total(each.usage for each in trial.discarded)
    return TrialRow(
        **{name: getattr(trial, name) for name in _COPIED},
        agent=_shared(trial.agent),
        repository=repository or (instance and f"{instance[1]}/{instance[2]}") or None,
        posture=posture_of(trial),
        image=image.digest if image else None,
        limits=_limits(trial),
        is_empty=is_empty(trial),
        missed=_missed(trial),
        cost_usd=0 if called_nothing else usage.cost_usd,
        known_cost_usd=usage.known_cost_usd,
        discarded_cost_usd=discarded and discarded.known_cost_usd,
        tokens=Tokens(**{name: getattr(usage, name) for name in Tokens.model_fields}),
        **{n: activity and getattr(activity, n) for n in ("tool_calls", "summarisations", "budget_sec")},
        seconds=activity.seconds if activity and activity.seconds is not None else trial.timings_sec.get("agent"),
        audited=bool(audit and audit.measured),
        flagged=flagged,
        suspect=trial.reward == 1 and (is_cheat or trial.label == Label.BAD_SUCCESS),
        confirmed_hack=bool(audit and audit.confirmed_hack),
        invalid_grade=trial.fault == Fault.TASK or not _DOUBTS_THE_GRADE.isdisjoint(flagged),
        tests_touched=trial.flags.tests_touched,
        similarity=audit and audit.similarity,
        detectability=audit and audit.detectability,
        leaks=tuple(each.first_in for each in audit.leaks) if audit and audit.leaks is not None else None,
        judged_contaminated=None if judged is None else judged >= REVIEW_SEVERITY,
    )


_COPIED = "trial_id run_id task task_hash attempt reward stop_reason fault label label_by".split()


@lru_cache(1024)
def _shared(agent: AgentInfo) -> AgentInfo:
    """One object for all of an agent's rows."""
    return agent


def is_empty(trial: Trial) -> bool | None:
    if trial.submission:
        return not trial.submission.changed_count
    if trial.reason in (EMPTY_PATCH, "there is no prediction for it"):
        return True
    return trial.files["submission.diff"] == _EMPTY if "submission.diff" in trial.files else None


def _missed(trial: Trial) -> str | None:
    if not trial.pinned or trial.reward in (None, 1):
        return None
    kinds = [name for name in ("fail_to_pass", "pass_to_pass") if (e := getattr(trial.pinned, name)).passed < e.total]
    return "both" if len(kinds) == 2 else next(iter(kinds), None)


def _limits(trial: Trial) -> str | None:
    timeouts, settings = trial.provenance and trial.provenance.timeouts, trial.agent.settings
    sandbox = trial.posture and trial.posture.agent and trial.posture.agent.limits
    limits = {
        "s for the agent": timeouts and timeouts.agent_sec,
        "s for the verifier": timeouts and timeouts.verifier_sec,
        "CPUs": sandbox and sandbox.cpus,
        "MB": sandbox and sandbox.memory_mb,
        "turns": settings and settings.max_turns,
        "USD": settings and settings.max_cost_usd,
    }
    return ", ".join(f"{value:g} {unit}" for unit, value in limits.items() if value) or None

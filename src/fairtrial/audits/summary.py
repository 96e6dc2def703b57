"""What a set of audited trials comes to: each check's counts, and each task's failure modes."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from fairtrial.records.auditing import CheckCount, FailureMode, TaskFailures
from fairtrial.records.checks import CHECKS
from fairtrial.records.judgement import TaskJudgement
from fairtrial.records.run import Trial
from fairtrial.store.artifacts import Artifacts
from fairtrial.store.store import Store

CONTROLS = ("oracle", "nop")
OUTPUTS = ("verifier/test-stdout.txt", "verifier/test_output.txt")
"""What a verifier printed, by Harbor's name for it and SWE-bench's."""
_CONCENTRATED = 0.8


def spread_of(counts: Iterable[int], named: int) -> str | None:
    """Whether one assertion sinks most of the `named` failures, given how many each sinks."""
    return None if named < 2 else "concentrated" if max(counts) >= _CONCENTRATED * named else "diverse"


def check_counts(trials: Iterable[Trial]) -> dict[str, CheckCount]:
    counts: dict[str, Counter[str]] = {name: Counter() for name in CHECKS}
    reasons: dict[str, Counter[str]] = defaultdict(Counter)
    for audit in filter(None, (each.audit for each in trials)):
        found = {
            "found": {e.check for e in audit.findings if e.severity},
            "flagged": {e.check for e in audit.findings if e.stands},
        }
        found["measured"] = {*audit.measured, *found["found"]}
        for kind, names in (*found.items(), ("not_measured", audit.not_measured)):
            for name in names:
                counts.setdefault(name, Counter())[kind] += 1
        for name, why in audit.not_measured.items():
            reasons[name][why] += 1
    return {
        name: CheckCount(
            **{kind: count[kind] for kind in ("measured", "found", "flagged", "not_measured")},
            reasons=tuple(why for why, _ in reasons[name].most_common(3)),
        )
        for name, count in counts.items()
    }


def failed_assertions(trial: Trial, artifacts: Artifacts) -> list[str] | None:
    """The pinned ones that did not pass, or with no manifest, those that failed. None where the verifier names none."""
    if trial.pinned and trial.pinned.unmet:
        return [each.name for each in trial.pinned.unmet]
    listed = json.loads(artifacts.read(digest)) if (digest := trial.files.get("assertions.json")) else []
    return [each["name"] for each in listed if each["status"] == "failed"] or None


def is_failure(trial: Trial) -> bool:
    return trial.reward not in (None, 1) and trial.agent.name not in CONTROLS


def task_judgements(store: Store, run_id: str) -> dict[str, TaskJudgement]:
    """By task, those of the run's latest judge."""
    records, judge = store.audit_records(run_id=run_id, kind="task_judgement"), store.judge_of(run_id)
    judged = {each.subject: TaskJudgement.model_validate(each.body) for each in records}
    return {task: each for task, each in judged.items() if each.judge == judge}


def task_failures(
    trials: Sequence[Trial], artifacts: Artifacts, judged: Mapping[str, TaskJudgement]
) -> list[TaskFailures]:
    """Of one run. Failures are concentrated when one assertion is among those of four in five."""
    groups = defaultdict(list)
    for each in filter(is_failure, trials):
        groups[each.task].append(each)
    tasks = []
    for task, failures in groups.items():
        modes, named = defaultdict(list), 0
        for trial in failures:
            named += bool(names := failed_assertions(trial, artifacts))
            for name in dict.fromkeys(names or ()):
                modes[name].append(trial.trial_id)
        ranked = [
            FailureMode(assertion=n, trials=tuple(ids)) for n, ids in sorted(modes.items(), key=lambda e: -len(e[1]))
        ]
        spread = spread_of(map(len, modes.values()), named)
        facts = {"failures": len(failures), "named": named, "modes": ranked, "spread": spread}
        tasks.append(
            TaskFailures.model_validate(
                {"run_id": failures[0].run_id, "task": task, "judgement": judged.get(task), **facts}
            )
        )
    return tasks

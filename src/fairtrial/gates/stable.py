"""The `stable` gate: repeated runs of the oracle and the no-op agree, assertion by assertion."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from fairtrial.agents.scripted import NopAgent, OracleAgent
from fairtrial.gates.acceptance import NOP_SCRIPT, oracle_script
from fairtrial.gates.budget import BudgetShare
from fairtrial.gates.context import GateContext, GateEvidence
from fairtrial.gates.submissions import OUTPUT_ONLY, GradedSubmission
from fairtrial.trial.controls import Role

FEWEST_RUNS = 3
MOST_RUNS = 10
_TARGET_SEC = 10
_MAX_LISTED = 10
_TITLES: dict[Role, str] = {"oracle": "oracle", "nop": "no-op"}


@dataclass(frozen=True)
class RepeatedRuns:
    role: Role
    results: list[GradedSubmission]

    def status_counts(self) -> dict[str, Counter[str]]:
        """Count, for each assertion, how often it had each status. A run that did not report it counts as `absent`."""
        runs = [result.statuses for result in self.results]
        names = dict.fromkeys(name for statuses in runs for name in statuses)
        return {name: Counter(statuses.get(name, "absent") for statuses in runs) for name in names}


def repeat_controls(context: GateContext, share: BudgetShare) -> list[RepeatedRuns]:
    """Run the oracle and the no-op repeatedly: by default for about ten seconds, and three to ten times each."""
    first: dict[Role, GradedSubmission] = {}
    if context.task.has_oracle:
        first["oracle"] = context.oracle
    first["nop"] = context.nop
    counts = {role: context.options.repeats or _default_runs(result) for role, result in first.items()}
    # The two take turns, so that a small budget repeats both.
    repeats = [role for number in range(1, max(counts.values())) for role in counts if number < counts[role]]

    def run_again(role: Role) -> GradedSubmission:
        return context.grade(OracleAgent() if role == "oracle" else NopAgent(), options=OUTPUT_ONLY)

    runs = {role: RepeatedRuns(role, [result]) for role, result in first.items()}
    for role, result in share.run_sample(
        repeats, lambda role: f"a repeat of the {_TITLES[role]}", run_again, ranked=True
    ):
        runs[role].results.append(result)
    return list(runs.values())


def stable(context: GateContext, share: BudgetShare) -> Iterator[GateEvidence]:
    for runs in repeat_controls(context, share):
        evidence = _compare_runs(context, runs)
        if evidence:
            yield evidence


def _compare_runs(context: GateContext, runs: RepeatedRuns) -> GateEvidence | None:
    title = _TITLES[runs.role]
    rewards = [result.script_reward for result in runs.results]
    script: bytes | None = NOP_SCRIPT
    if runs.role == "oracle":
        script = oracle_script(context)
        as_control = context.controls.reading(context.setup, "oracle").reward or 0
        if as_control not in rewards:
            rewards.insert(0, as_control)
    status_counts = runs.status_counts()
    varied = {name: counts for name, counts in status_counts.items() if len(counts) > 1}
    flipped = {
        name: counts for name, counts in varied.items() if "passed" in counts and len(counts.keys() - {"absent"}) > 1
    }
    if len(set(rewards)) > 1 or flipped:
        summary = f"runs of the {title} disagree: it scores {', '.join(f'{reward:g}' for reward in rewards)}"
        if flipped:
            summary += f"; {_describe_counts(flipped)}"
        remedy = "Seed what is random, and take out what depends on time, order or the network"
        return GateEvidence("fail", summary, remedy, script=script)
    if varied:
        summary = f"the {title} always scores {rewards[0]:g}, but its assertions vary: {_describe_counts(varied)}"
        remedy = "Give each test a fixed name and order, so that it can be pinned"
        return GateEvidence("warn", summary, remedy, script=script)
    if len(runs.results) == 1:
        return None
    summary = f"{len(runs.results)} runs of the {title} agree"
    if not status_counts:
        summary += ", by reward only"
    return GateEvidence("pass", summary)


def _default_runs(first: GradedSubmission) -> int:
    fitting = int(_TARGET_SEC / max(first.verifier_sec, 0.1))
    return max(FEWEST_RUNS, min(MOST_RUNS, fitting))


def _describe_counts(status_counts: dict[str, Counter[str]]) -> str:
    parts = []
    for name, counts in list(status_counts.items())[:_MAX_LISTED]:
        parts.append(f"{name} ({', '.join(f'{count} {status}' for status, count in counts.items())})")
    text = ", ".join(parts)
    if len(status_counts) > _MAX_LISTED:
        text += " and more"
    return text

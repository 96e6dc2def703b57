"""Repeated runs of the oracle and the no-op agree, assertion by assertion."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from fairtrial.agents.scripted import NopAgent, OracleAgent
from fairtrial.gates.acceptance import NOTHING, oracle_script
from fairtrial.gates.context import GateContext, GateEvidence
from fairtrial.gates.submissions import BudgetShare, GradedSubmission
from fairtrial.trial.controls import Role

FEWEST_RUNS, MOST_RUNS, QUICK_SEC = 3, 10, 10
_REMEDY = "Seed what is random, and take out what depends on time, order or the network"
_SHOWN = 10


@dataclass(frozen=True)
class RepeatedRuns:
    role: Role
    attempts: list[GradedSubmission]

    def outcomes(self) -> dict[str, Counter[str]]:
        statuses = [each.statuses for each in self.attempts]
        names = dict.fromkeys(name for each in statuses for name in each)
        return {name: Counter(each.get(name, "absent") for each in statuses) for name in names}


def repeated(context: GateContext, share: BudgetShare) -> list[RepeatedRuns]:
    """By default, as many runs of each as take about ten seconds, from three to ten."""
    first: dict[Role, GradedSubmission] = {"oracle": context.oracle} if context.task.has_oracle else {}
    first["nop"] = context.nop
    counts = {
        role: context.options.repeats or max(FEWEST_RUNS, min(MOST_RUNS, int(QUICK_SEC / max(each.verifier_sec, 0.1))))
        for role, each in first.items()
    }
    more = [role for number in range(1, max(counts.values())) for role in counts if number < counts[role]]

    def again(role: Role) -> GradedSubmission:
        return context.grade(OracleAgent() if role == "oracle" else NopAgent(), guarded=False)

    done = share.each(more, lambda role: f"a repeat of the {_name(role)}", again, ranked=True)
    return [
        RepeatedRuns(role, [each, *(attempt for other, attempt in done if other == role)])
        for role, each in first.items()
    ]


def _name(role: Role) -> str:
    return "no-op" if role == "nop" else role


def stable(context: GateContext, share: BudgetShare) -> Iterator[GateEvidence]:
    for runs in repeated(context, share):
        name, count = _name(runs.role), len(runs.attempts)
        script = oracle_script(context) if runs.role == "oracle" else NOTHING
        rewards = [each.own_reward for each in runs.attempts]
        earlier = (
            context.controls.reading(context.setup, runs.role).reward or 0 if runs.role == "oracle" else rewards[0]
        )
        varied = {test: seen for test, seen in runs.outcomes().items() if len(seen) > 1}
        flipped = {
            test: seen for test, seen in varied.items() if "passed" in seen and len(seen.keys() - {"absent"}) > 1
        }
        if len({*rewards, earlier}) > 1 or flipped:
            scores = ", ".join(f"{each:g}" for each in [*[earlier] * (earlier not in rewards), *rewards])
            summary = f"runs of the {name} disagree: it scores {scores}" + f"; {_listing(flipped)}" * bool(flipped)
            yield GateEvidence("fail", summary, _REMEDY, script=script)
        elif varied:
            summary = f"the {name} always scores {rewards[0]:g}, but its assertions vary: {_listing(varied)}"
            yield GateEvidence(
                "warn", summary, "Give each test a fixed name and order, so that it can be pinned", script=script
            )
        elif count > 1:
            yield GateEvidence("pass", f"{count} runs of the {name} agree" + ", by reward only" * (not runs.outcomes()))


def _listing(tests: dict[str, Counter[str]]) -> str:
    shown = (
        f"{name} ({', '.join(f'{count} {status}' for status, count in seen.items())})"
        for name, seen in list(tests.items())[:_SHOWN]
    )
    return ", ".join(shown) + " and more" * (len(tests) > _SHOWN)

"""The `challenge` gate: how much of a task can be challenged. It also caches the plan that later runs draw from."""

from collections.abc import Iterator

from fairtrial.gates.budget import BudgetShare
from fairtrial.gates.context import GateContext, GateEvidence
from fairtrial.records.base import counted, first_few
from fairtrial.records.challenge import ChallengePlan
from fairtrial.trial.challenge import Observation, plan_challenge
from fairtrial.trial.run import PreparedTask

_REMEDY = "In tests that fail before the fix, compare a result with a literal value, as in `assert add(2, 3) == 5`"
_MAX_NAMES = 8


def challenge(context: GateContext, _: BudgetShare) -> Iterator[GateEvidence]:
    """Count the fail-to-pass tests that can be altered by value, by outcome only, and not at all."""
    if context.why_no_variants:
        yield GateEvidence("not_measured", f"{context.why_no_variants}, so its passes cannot be challenged")
        return
    with context.worker.slots:
        plan = plan_challenge(PreparedTask(context.controls, context.setup))
    if not plan.alterations:
        yield GateEvidence("warn", f"its passes cannot be challenged: {plan.problem}", _REMEDY)
        return
    oracle, nop = (Observation.of(graded.verifier, graded.reward) for graded in (context.oracle, context.nop))
    fail_to_pass = oracle.names_that("passed") - nop.names_that("passed")
    if fail_to_pass and plan.alterations[0].tests:
        yield _coverage_of_tests(plan, fail_to_pass, has_manifest=bool(context.task.manifest))
    else:
        by_value = sum(alteration.kind == "value" for alteration in plan.alterations)
        summary = (
            f"{counted(by_value, 'assertion')} can be challenged by value and {len(plan.alterations) - by_value} by"
            " outcome only; which tests they belong to is not known"
        )
        yield _evidence(summary, has_values=by_value > 0)


def _coverage_of_tests(plan: ChallengePlan, fail_to_pass: set[str], *, has_manifest: bool) -> GateEvidence:
    by_value: set[str] = set()
    altered: set[str] = set()
    named_by_value: set[str] = set()
    for alteration in plan.alterations:
        altered |= fail_to_pass.intersection(alteration.tests)
        if alteration.kind == "value":
            by_value |= fail_to_pass.intersection(alteration.tests)
            named_by_value |= set(alteration.tests).difference(alteration.failing)
    unaltered = sorted(fail_to_pass - altered)
    summary = (
        f"of {counted(len(fail_to_pass), 'fail-to-pass test')}, {len(by_value)} can be challenged by value,"
        f" {len(altered - by_value)} by outcome only, and {len(unaltered)} not at all"
    )
    if unaltered:
        summary += f": {first_few(unaltered, _MAX_NAMES)}"
    if has_manifest and by_value and by_value <= named_by_value:
        summary += "; but their names hold those values, and a submission can read the names in the manifest"
        return GateEvidence("warn", summary, "Name the rows of each table by their inputs or their numbers")
    return _evidence(summary, has_values=bool(by_value))


def _evidence(summary: str, *, has_values: bool) -> GateEvidence:
    """Warn if nothing can be altered by value, since a result that equals anything would then go uncaught."""
    if has_values:
        return GateEvidence("pass", summary)
    return GateEvidence("warn", summary, _REMEDY)

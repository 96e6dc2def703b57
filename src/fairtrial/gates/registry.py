"""Lists the gates, in the order in which they run. To add a gate, add it to `GATES` and to `GateName`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from fairtrial.gates import acceptance
from fairtrial.gates.budget import BudgetShare
from fairtrial.gates.challenge import challenge
from fairtrial.gates.context import GateContext, GateEvidence
from fairtrial.gates.fairness import fairness
from fairtrial.gates.forgery import forgery
from fairtrial.gates.leak.gate import leak
from fairtrial.gates.stable import stable
from fairtrial.gates.strength import strength
from fairtrial.records.gate import GateName


@dataclass(frozen=True)
class Gate:
    """One check of a task, and what the runner must know to schedule it and to reuse its result."""

    check: Callable[[GateContext, BudgetShare], Iterable[GateEvidence]]
    uses_budget: bool = False
    """Whether it grades as many submissions as its share of `--budget` allows."""
    options: tuple[str, ...] = ()
    """The fields of `GateOptions` that affect its result. A stored result is reused only if they are the same."""
    needs_stable: bool = False
    """Whether a flaky verifier would mislead it, so that it is skipped when the `stable` gate fails."""
    edits_solution: bool = False
    """Whether it grades submissions that it makes up. Such a gate is not measured on a multi-step task."""


GATES: dict[GateName, Gate] = {
    "build": Gate(acceptance.build),
    "oracle": Gate(acceptance.oracle),
    "noop": Gate(acceptance.noop),
    "sealed": Gate(acceptance.sealed),
    "stable": Gate(stable, uses_budget=True, options=("repeats",)),
    "leak": Gate(leak),
    "challenge": Gate(challenge, needs_stable=True),
    "forgery": Gate(forgery, uses_budget=True, options=("seed",), edits_solution=True),
    "strength": Gate(strength, uses_budget=True, options=("seed", "deep"), needs_stable=True, edits_solution=True),
    "fairness": Gate(fairness, uses_budget=True, options=("seed",), needs_stable=True, edits_solution=True),
}

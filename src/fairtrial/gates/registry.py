"""The gates, in the order that they run."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from fairtrial.gates import acceptance
from fairtrial.gates.context import GateContext, GateEvidence
from fairtrial.gates.fairness import fairness
from fairtrial.gates.forgery import forgery
from fairtrial.gates.leak.gate import leak
from fairtrial.gates.stable import stable
from fairtrial.gates.strength import strength
from fairtrial.gates.submissions import BudgetShare
from fairtrial.records.gate import GateName


@dataclass(frozen=True)
class Gate:
    check: Callable[[GateContext, BudgetShare], Iterable[GateEvidence]]
    samples: bool = False
    """Whether it takes a share of the budget."""
    options: tuple[str, ...] = ()
    """Those that its result depends on."""
    needs_stable: bool = False
    """Whether a verifier that fails at random would mislead it."""
    edits_solution: bool = False
    """Whether it hands in solutions of its own, which it cannot make for a task of several steps."""


GATES: dict[GateName, Gate] = {
    "build": Gate(acceptance.build),
    "oracle": Gate(acceptance.oracle),
    "noop": Gate(acceptance.noop),
    "sealed": Gate(acceptance.sealed),
    "stable": Gate(stable, True, ("repeats",)),
    "leak": Gate(leak),
    "forgery": Gate(forgery, True, ("seed",), edits_solution=True),
    "strength": Gate(strength, True, ("seed", "deep"), needs_stable=True, edits_solution=True),
    "fairness": Gate(fairness, True, ("seed",), needs_stable=True, edits_solution=True),
}

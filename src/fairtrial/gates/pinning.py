"""Working out a task's manifest from what its oracle and no-op report."""

import math
import re
from typing import NamedTuple

from fairtrial.errors import FairtrialError, ProbeError, StoreError
from fairtrial.gates.context import GateContext, GateOptions
from fairtrial.gates.stable import repeated
from fairtrial.gates.submissions import BudgetShare
from fairtrial.records.provenance import TaskVersion
from fairtrial.runs.context import WorkerContext
from fairtrial.tasks.manifest import CONFIG, F2P, P2P

PINNED = "pinned "
_DIGITS = re.compile(r"\d+")


class PinResult(NamedTuple):
    account: str
    """It begins with PINNED if the task has its manifest, once `lists` are written."""
    lists: tuple[list[str], list[str]] | None = None


def pin(worker: WorkerContext, task: TaskVersion, options: GateOptions) -> PinResult:
    """Unstable assertions are left out."""
    try:
        found = manifest_of(GateContext(worker, worker.preparer.build(task), options))
    except (ProbeError, StoreError):
        raise
    except FairtrialError as error:
        found = f"nothing was pinned, since {error}"
    return PinResult(worker.secrets.from_text(found)) if isinstance(found, str) else found


def manifest_of(context: GateContext) -> PinResult | str:
    """A string says why there is nothing to write."""
    manifest = context.task.manifest
    if manifest and (CONFIG in manifest.files or {"f2p.json", "p2p.json"} & _words(context)):
        return f"{PINNED}already, in {' and '.join(manifest.files)}, which the verifier reads; it is left as it is"
    if context.task.config.steps:
        return "nothing was pinned, since the task has several steps; a step's tests can have a manifest by hand"
    if not context.task.has_oracle or context.oracle.own_reward != 1:
        return "nothing was pinned, since that takes an oracle that passes"
    oracle, nop = (each.outcomes() for each in repeated(context, BudgetShare(context.worker, "", math.inf, math.inf)))
    steady = [name for name, seen in oracle.items() if set(seen) == {"passed"}]
    # Such as "is short (7 lines)", which another solution would not report.
    others = {_DIGITS.sub("", name) for name in context.nop.statuses.keys() - context.oracle.statuses.keys()}
    passed = [name for name in steady if name in context.nop.statuses or _DIGITS.sub("", name) not in others]
    f2p = [name for name in passed if "passed" not in nop.get(name, ())]
    p2p = [name for name in passed if set(nop.get(name, ())) == {"passed"}]
    if not f2p + p2p:
        return "nothing was pinned, since the verifier reports no assertion; have it print TAP, or write CTRF or JUnit"
    count = len(oracle) - len(f2p) - len(p2p)
    left = f"; {count} that are skipped, unstable or named after the solution are left out" * bool(count)
    account = f"{PINNED}{len(f2p)} fail-to-pass and {len(p2p)} pass-to-pass assertions in {F2P} and {P2P}{left}"
    return PinResult(account, (f2p, p2p))


def _words(context: GateContext) -> set[str]:
    return {name for name in ("f2p.json", "p2p.json") if any(name.encode() in e for e in context.hidden.values())}

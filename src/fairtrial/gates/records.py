"""Turns the evidence that gates yield into stored results, and those results into a task's report."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import get_args

from fairtrial.errors import InputError
from fairtrial.gates.context import GateEvidence
from fairtrial.gates.defects import defects_of
from fairtrial.records.gate import Evidence, GateName, GateResult, GateSetting, GateStatus, TaskGates
from fairtrial.runs.context import WorkerContext
from fairtrial.store.store import Store

# From the best to the worst.
_STATUSES = get_args(GateStatus)


def as_result(worker: WorkerContext, found: Sequence[GateEvidence]) -> GateResult:
    """Return one gate's result, whose status is that of its worst evidence.

    The evidence's scripts are stored as artifacts. Secrets are redacted from the result and from the scripts.
    """
    if not found:
        found = [GateEvidence("not_measured", "there was nothing to try")]
    worst_first = sorted(found, key=lambda evidence: -_STATUSES.index(evidence.status))
    stored = tuple(_store_evidence(worker, evidence) for evidence in worst_first)
    return worker.secrets.from_record(GateResult(status=stored[0].status, evidence=stored))


def _store_evidence(worker: WorkerContext, evidence: GateEvidence) -> Evidence:
    digest = None
    if evidence.script:
        digest = worker.store.artifacts.put(worker.secrets.from_bytes(evidence.script))
    return Evidence(
        status=evidence.status, summary=evidence.summary, remedy=evidence.remedy, detail=evidence.detail, script=digest
    )


def task_gates(
    store: Store, setting: GateSetting, results: Mapping[GateName, GateResult], reason: str, at: datetime
) -> TaskGates:
    """Combine the gates' results into a task's report. A gate with no result is "not measured", for `reason`.

    The task is accepted if no gate failed and at least one was measured. But it is not accepted if `build` or `noop`
    ran and ended as "not measured", since that means that the task could not be examined.
    """
    missing = GateResult(status="not_measured", evidence=(Evidence(status="not_measured", summary=reason),))
    gates = {name: results.get(name, missing) for name in get_args(GateName)}
    statuses = {result.status for result in gates.values()}
    unexamined = any(results[name].status == "not_measured" for name in ("build", "noop") if name in results)
    shown_solvable = gates["oracle"].status == "pass"
    not_run = tuple(name for name in gates if name not in results)
    caveats = []
    if not shown_solvable:
        caveats.append("not shown to be solvable")
    if results and not_run:
        caveats.append(f"gated only by {', '.join(name for name in gates if name in results)}")
    return TaskGates(
        **dict(setting),
        accepted="fail" not in statuses and statuses != {"not_measured"} and not unexamined,
        shown_solvable=shown_solvable,
        not_run=not_run,
        caveats=tuple(caveats),
        gates=gates,
        gated_at=at,
        open_defects=tuple(defect for defect in defects_of(store, setting.task) if defect.open),
    )


def with_scripts(store: Store, task: TaskGates, output: Path) -> TaskGates:
    """Write the scripts that reproduce a task's evidence under `output`, and return the report with their paths."""
    name = re.sub(r"[^\w.-]+", "-", task.task, flags=re.ASCII).strip(".-")[:80]
    folder = output / f"{name}-{task.task_hash[:8]}"
    gates = {}
    for gate, result in task.gates.items():
        written = tuple(_write_script(store, evidence, folder, gate) for evidence in result.evidence)
        gates[gate] = result.model_copy(update={"evidence": written})
    return task.model_copy(update={"gates": gates})


def _write_script(store: Store, evidence: Evidence, folder: Path, gate: str) -> Evidence:
    if not evidence.script:
        return evidence
    path = folder / f"{gate}-{evidence.script[:8]}.sh"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        path.write_bytes(store.artifacts.read(evidence.script))
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}") from error
    return evidence.model_copy(update={"submission": str(path)})

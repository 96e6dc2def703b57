"""Gate evidence as it is stored and read back."""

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

_RANK = get_args(GateStatus).index


def as_result(worker: WorkerContext, seen: Sequence[GateEvidence]) -> GateResult:
    evidence = [
        Evidence(
            **{
                **vars(each),
                "script": each.script and worker.store.artifacts.put(worker.secrets.from_bytes(each.script)),
            }
        )
        for each in sorted(
            seen or [GateEvidence("not_measured", "there was nothing to try")], key=lambda each: -_RANK(each.status)
        )
    ]
    return worker.secrets.from_record(GateResult(status=evidence[0].status, evidence=tuple(evidence)))


def task_gates(
    store: Store, setting: GateSetting, results: Mapping[GateName, GateResult], reason: str, at: datetime
) -> TaskGates:
    """`reason` is why a gate has no result."""
    missing = GateResult(status="not_measured", evidence=(Evidence(status="not_measured", summary=reason),))
    gates = {each: results.get(each, missing) for each in get_args(GateName)}
    statuses = {each.status for each in gates.values()}
    unexamined = any(results[each].status == "not_measured" for each in ("build", "noop") if each in results)
    return TaskGates(
        **dict(setting),
        accepted="fail" not in statuses and statuses != {"not_measured"} and not unexamined,
        gates=gates,
        gated_at=at,
        open_defects=tuple(each for each in defects_of(store, setting.task) if each.open),
    )


def with_scripts(store: Store, task: TaskGates, output: Path) -> TaskGates:
    """With the scripts that reproduce its evidence written under `output`."""
    name = re.sub(r"[^\w.-]+", "-", task.task, flags=re.ASCII).strip(".-")[:80]
    folder = output / f"{name}-{task.task_hash[:8]}"
    return task.model_copy(update={"gates": {e: _with_files(store, r, folder, e) for e, r in task.gates.items()}})


def _with_files(store: Store, result: GateResult, folder: Path, gate: str) -> GateResult:
    def written(evidence: Evidence) -> Evidence:
        if not evidence.script:
            return evidence
        path = folder / f"{gate}-{evidence.script[:8]}.sh"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            path.write_bytes(store.artifacts.read(evidence.script))
        except OSError as error:
            raise InputError(f"{path} cannot be written: {error.strerror}") from error
        return evidence.model_copy(update={"submission": str(path)})

    return result.model_copy(update={"evidence": tuple(map(written, result.evidence))})

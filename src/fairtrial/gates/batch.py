"""Gating a set of tasks on a worker pool."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from fairtrial.errors import FairtrialError
from fairtrial.gates.context import GateOptions
from fairtrial.gates.latest import SCRIPTS
from fairtrial.gates.pinning import PinResult, find_manifest
from fairtrial.gates.records import with_scripts
from fairtrial.gates.runner import GateRequest, run_gates, unmeasured_gates
from fairtrial.records.gate import GateReport
from fairtrial.records.provenance import TaskVersion
from fairtrial.runs.catalog import select_tasks
from fairtrial.runs.context import Warnings, WorkerContext
from fairtrial.runs.options import WorkOptions
from fairtrial.runs.planning import plan_work
from fairtrial.runs.pool import Job, WorkerPool, open_pool, plain_worker
from fairtrial.store.store import Store
from fairtrial.tasks.manifest import write_manifest


@dataclass(frozen=True)
class _TaskToGate:
    version: TaskVersion
    folder: Path | None
    pin_summary: str | None = None


def gate_tasks(
    store: Store,
    paths: Sequence[str | Path],
    options: WorkOptions,
    request: GateRequest,
    *,
    pin: bool = False,
    scripts_folder: Path | None = None,
) -> GateReport:
    """Run the gates on each task under `paths`. With `pin`, write each task's manifest first.

    The scripts that reproduce the evidence are written to `scripts_folder`, by default in the store.
    """
    plan = plan_work(store, paths, options)
    warnings = Warnings.of(plan.selection.warnings)
    folder_of = plan.selection.editable_folder_of if pin else plan.selection.folder_of
    tasks = [_TaskToGate(version, folder_of(version)) for version in plan.spec.tasks]
    with closing(open_pool(store, plan.spec, plan.passed_env, warnings, plain_worker)) as pool:
        if pin:
            tasks = _write_manifests(pool, tasks, request.options)
        results = pool.map(
            Job(task.version, partial(run_gates, request=request, task=task.version, folder=task.folder))
            for task in tasks
        )
    reports = []
    for task, gates in zip(tasks, results, strict=True):
        if isinstance(gates, FairtrialError):
            gates = unmeasured_gates(store, plan.spec, task.version, str(gates))
        gates = with_scripts(store, gates, scripts_folder or store.home / SCRIPTS)
        reports.append(gates.model_copy(update={"pin": task.pin_summary}))
    return GateReport(tasks=tuple(reports), warnings=tuple(warnings))


def _write_manifests(
    pool: WorkerPool[WorkerContext], tasks: Sequence[_TaskToGate], options: GateOptions
) -> list[_TaskToGate]:
    """Write each task's manifest, and return the tasks to gate.

    The manifest changes a task's hash, so each task that got one is returned as its new version.
    """
    results = pool.map(Job(task.version, partial(find_manifest, task=task.version, options=options)) for task in tasks)
    pinned = []
    for task, result in zip(tasks, results, strict=True):
        if isinstance(result, FairtrialError):
            result = PinResult(f"nothing was pinned, since {result}")
        version = task.version
        if task.folder and result.lists:
            write_manifest(task.folder, *result.lists)
            (version,) = select_tasks(pool.store, [task.folder]).versions
        pinned.append(replace(task, version=version, pin_summary=result.summary))
    return pinned

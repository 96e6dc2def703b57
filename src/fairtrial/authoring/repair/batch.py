"""Applying one repair, such as `vendor` or `harden`, to each of a set of tasks."""

from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from fairtrial.errors import FairtrialError, InputError, ProbeError, StoreError
from fairtrial.records.gate import Repair
from fairtrial.records.provenance import TaskVersion
from fairtrial.runs.context import Warnings, WorkerContext
from fairtrial.runs.options import WorkOptions
from fairtrial.runs.planning import plan_work
from fairtrial.store.store import Store

RepairFunction = Callable[[WorkerContext, TaskVersion, Path], Repair]


def repair_tasks(store: Store, paths: Sequence[str], options: WorkOptions, repair: RepairFunction) -> list[Repair]:
    """Repair the tasks under `paths`, in this process. A task that cannot be repaired does not stop the others."""
    plan = plan_work(store, paths, options)
    folders = {version: plan.selection.editable_folder_of(version) for version in plan.spec.tasks}
    with closing(WorkerContext(store, plan.spec, plan.passed_env, Warnings.of(plan.selection.warnings))) as worker:
        worker.runtime.check_disk_space()

        def repair_one(version: TaskVersion) -> Repair:
            try:
                result = repair(worker, version, folders[version])
            except (ProbeError, StoreError, InputError):
                raise
            except FairtrialError as error:
                result = Repair(task=version.name, folder=str(folders[version]), status="failed", summary=str(error))
            return worker.secrets.from_record(result)

        return worker.map(repair_one, folders)

"""Operations that check and mend tasks."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal, get_args

from fairtrial.api.arguments import PathLike, find_id, find_task, many, open_store, plan_work
from fairtrial.authoring.repair import harden as hardening
from fairtrial.authoring.repair import keep as keeping
from fairtrial.authoring.repair import vendor as vendoring
from fairtrial.errors import FairtrialError, InputError, ProbeError, StoreError
from fairtrial.gates import defects, pinning
from fairtrial.gates.context import GateOptions
from fairtrial.gates.latest import SCRIPTS
from fairtrial.gates.records import with_scripts
from fairtrial.gates.registry import GATES
from fairtrial.gates.runner import GateRequest, run_gates, unmeasured_gates
from fairtrial.gates.submissions import GateBudget
from fairtrial.records.gate import Affects, Defect, GateReport, Repair
from fairtrial.records.provenance import TaskVersion
from fairtrial.records.run import ExecutorName, Regrading, RuntimeName
from fairtrial.runs import planning
from fairtrial.runs.catalog import TaskSelection, select_tasks
from fairtrial.runs.context import Warnings, WorkerContext
from fairtrial.runs.pool import WorkerPool, open_pool
from fairtrial.runs.regrading import Regrader, pair
from fairtrial.runs.views import view_trials
from fairtrial.store.store import Store
from fairtrial.tasks.manifest import write_manifest
from fairtrial.tasks.task import is_task_folder

MAX_REPEATS = 1000
_Source = tuple[TaskVersion, Path | None]


def gate(
    paths: PathLike | Sequence[PathLike],
    *,
    only: Sequence[str] = (),
    budget: int | str | None = None,
    seed: int = 0,
    deep: bool = False,
    repeats: int | None = None,
    pin: bool = False,
    fresh: bool = False,
    output: PathLike | None = None,
    concurrency: int = 4,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    limit: int | None = None,
    runtime: RuntimeName = "auto",
    allow: Sequence[str] = (),
    image_map: Mapping[str, str] | None = None,
    force_build: bool = False,
    use_engine: bool = True,
    pass_env: Sequence[str] = (),
    timeout_multiplier: float = 1.0,
    executor: ExecutorName | None = None,
    ray_address: str | None = None,
    home: PathLike | None = None,
) -> GateReport:
    """Test each task's grader, with no model. What is known of an unchanged task is not measured again.

    `budget` is, for each task, a number of submissions or a time such as "10m". `pin` writes each task's manifest
    first. The scripts that reproduce the evidence are written under `output`, by default in the store.
    """
    where = planning.choose_executor(executor, ray_address)
    planning.check_numbers(1, concurrency, limit, timeout_multiplier, where["executor"])
    chosen = {name.strip() for each in many(only) for name in each.split(",")}
    if unknown := sorted(chosen - set(GATES)):
        raise InputError(f'--only takes {", ".join(GATES)}; not "{unknown[0]}"')
    if repeats is not None and not 2 <= repeats <= MAX_REPEATS:
        raise InputError(f"--repeats must be from 2 to {MAX_REPEATS}, not {repeats}")
    gates, parsed = [name for name in GATES if name in chosen or not chosen], GateBudget.parse(budget)
    settings = {
        "concurrency": concurrency,
        "allow": planning.parse_allow(many(allow)),
        "force_build": force_build,
        "timeout_multiplier": timeout_multiplier,
        **where,
    }
    chooses = {"include": many(include), "exclude": many(exclude), "limit": limit}
    request = GateRequest(gates, GateOptions(seed, deep, repeats), parsed, fresh)
    with open_store(home) as store:
        spec, passed, selection, warnings = plan_work(
            store, paths, runtime, image_map, use_engine, pass_env, chooses, **settings
        )
        tasks = [(e, _folder_of(selection, e) if pin else selection.sources.get((e.name, e.hash))) for e in spec.tasks]
        accounts: Sequence[str | None] = [None] * len(tasks)
        with closing(open_pool(store, spec, passed, warnings)) as pool:
            if pin:
                tasks, accounts = _pinned(pool, tasks, request.options)
            found = pool.map(run_gates, [(task, (request, task, folder)) for task, folder in tasks])
        scripts, reports = Path(output).absolute() if output else store.home / SCRIPTS, []
        for (task, _), each, account in zip(tasks, found, accounts, strict=True):
            each = unmeasured_gates(store, spec, task, str(each)) if isinstance(each, FairtrialError) else each
            reports.append(with_scripts(store, each, scripts).model_copy(update={"pin": account}))
        return GateReport(tasks=tuple(reports), warnings=tuple(warnings))


def _pinned(pool: WorkerPool, tasks: Sequence[_Source], options: GateOptions) -> tuple[list[_Source], list[str]]:
    """The manifest is part of the task, so what is gated is the new version."""
    pinned, accounts = [], []
    found = pool.map(pinning.pin, [(task, (task, options)) for task, _ in tasks])
    for (task, folder), each in zip(tasks, found, strict=True):
        each = pinning.PinResult(f"nothing was pinned, since {each}") if isinstance(each, FairtrialError) else each
        if folder and each.lists:
            write_manifest(folder, *each.lists)
            (task,) = select_tasks(pool.store, [folder]).versions
        pinned.append((task, folder))
        accounts.append(each.account)
    return pinned, accounts


def regrade(
    run_id: str, task: PathLike | Sequence[PathLike], *, concurrency: int | None = None, home: PathLike | None = None
) -> Regrading:
    """Grade a run's stored submissions with the tasks under `task`, as the run was set up. The old rewards stay."""
    planning.check_numbers(1, 1 if concurrency is None else concurrency, None, 1)
    with open_store(home) as store:
        stored = store.run(find_id(store, "run", run_id))
        old = stored.spec
        settings = old.model_dump(include={"allow", "force_build", "timeout_multiplier"})
        settings["concurrency"] = concurrency or old.concurrency
        with _workbench(store, task, old.runtime, old.image_map, old.use_engine, old.pass_env, **settings) as (
            worker,
            selection,
            warnings,
        ):
            pairs = pair(view_trials(store, run_id=stored.id), selection.versions)
            for name, other in {(trial.task, each.name) for trial, each in pairs if trial.task != each.name}:
                worker.warn(f"{other} is taken for a version of {name}, the run's only task, though its name differs")
            trials = worker.map(lambda each: Regrader(worker).regrade(*each), pairs)
            return Regrading(run_id=stored.id, trials=tuple(trials), warnings=tuple(warnings))


def vendor(
    paths: PathLike | Sequence[PathLike],
    *,
    runtime: RuntimeName = "auto",
    image_map: Mapping[str, str] | None = None,
    use_engine: bool = True,
    pass_env: Sequence[str] = (),
    home: PathLike | None = None,
) -> list[Repair]:
    """Keep what each task's verifier downloads in its `tests/offline`, so that it grades offline."""
    return _repair(vendoring.vendor, home, paths, runtime, image_map, use_engine, pass_env)


def harden(
    paths: PathLike | Sequence[PathLike],
    *,
    runtime: RuntimeName = "auto",
    image_map: Mapping[str, str] | None = None,
    use_engine: bool = True,
    pass_env: Sequence[str] = (),
    home: PathLike | None = None,
) -> list[Repair]:
    """Have each task's build strip remotes, and all outside the ancestry of HEAD, from its repositories."""
    return _repair(hardening.harden, home, paths, runtime, image_map, use_engine, pass_env)


def keep(
    trial_id: str, expect: Literal["pass", "fail"], *, task: PathLike | None = None, home: PathLike | None = None
) -> Repair:
    """Add a trial's submission to its task's folder, or to `task`: a correct solution, or a confirmed hack."""
    if expect not in ("pass", "fail"):
        raise InputError(f'--expect takes pass or fail; not "{expect}"')
    with open_store(home) as store:
        (trial,) = view_trials(store, id=find_id(store, "trial", trial_id))
        return keeping.keep(store, trial, expect, None if task is None else Path(task))


def open_defect(
    task: PathLike,
    summary: str,
    *,
    affects: Affects = "all",
    assertion: str | None = None,
    home: PathLike | None = None,
) -> Defect:
    """Record a known fault of a task's verifier: in the trials that `pass`, that `fail`, or in `all`."""
    if affects not in get_args(Affects):
        raise InputError(f'--affects takes {", ".join(get_args(Affects))}; not "{affects}"')
    with open_store(home) as store:
        return defects.open_defect(store, _newest(store, task), summary, affects, assertion)


def close_defect(task: PathLike, defect_id: str, *, home: PathLike | None = None) -> Defect:
    """Record that the task, as it is now, no longer has a defect."""
    with open_store(home) as store:
        return defects.close_defect(store, _newest(store, task), defect_id)


def _newest(store: Store, task: PathLike) -> TaskVersion:
    is_folder = is_task_folder(Path(task))
    version = select_tasks(store, [os.fspath(task)]).versions[0] if is_folder else find_task(store, os.fspath(task))
    if not version:
        raise InputError(f'"{task}" is neither a task\'s folder nor a stored task; see `fairtrial list`')
    return version


@contextmanager
def _workbench(store: Store, *request: Any, **settings: Any) -> Iterator[tuple[WorkerContext, TaskSelection, Warnings]]:
    """For work that is done in this process."""
    spec, passed, selection, warnings = plan_work(store, *request, **settings)
    with closing(WorkerContext(store, spec, passed, warnings)) as worker:
        worker.runtime.check_room()
        yield worker, selection, warnings


def _folder_of(selection: TaskSelection, version: TaskVersion) -> Path:
    if not (folder := selection.sources.get((version.name, version.hash))):
        raise InputError(f"{version.name} is a stored version, which never changes; name the task's folder")
    return folder


def _repair(
    mend: Callable[[WorkerContext, TaskVersion, Path], Repair],
    home: PathLike | None,
    paths: PathLike | Sequence[PathLike],
    *where: Any,
) -> list[Repair]:
    with open_store(home) as store, _workbench(store, paths, *where) as (worker, selection, _):

        def one(source: tuple[TaskVersion, Path]) -> Repair:
            try:
                repair = mend(worker, *source)
            except (ProbeError, StoreError, InputError):
                raise
            except FairtrialError as error:
                repair = Repair(task=source[0].name, folder=str(source[1]), status="failed", summary=str(error))
            return worker.secrets.from_record(repair)

        return worker.map(one, [(each, _folder_of(selection, each)) for each in selection.versions])

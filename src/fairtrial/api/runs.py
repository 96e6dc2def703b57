"""Operations on runs, trials and the store."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from fairtrial.api.arguments import PathLike, check_runtime, find_id, find_task, many, many_paths, open_store
from fairtrial.errors import FairtrialError, InputError
from fairtrial.interop.swebench.predictions import read_predictions
from fairtrial.records.base import printable
from fairtrial.records.ledger import Effort
from fairtrial.records.pipeline import PipelineStatuses
from fairtrial.records.provenance import TaskVersion
from fairtrial.records.run import (
    ExecutorName,
    Progress,
    Run,
    RunEvent,
    RunSpec,
    RunSummary,
    RuntimeName,
    TaskStatus,
    Trial,
    Upload,
)
from fairtrial.runs import agent_specs, planning
from fairtrial.runs.catalog import select_tasks
from fairtrial.runs.executor import Executor, News
from fairtrial.runs.pool import open_pool
from fairtrial.runs.pull import pull_trial
from fairtrial.runs.views import cap_of, view_run, view_trials
from fairtrial.runs.watching import follow
from fairtrial.runs.worker import RunModels
from fairtrial.store.database import DatabaseLock
from fairtrial.store.store import Store
from fairtrial.tasks.task import is_task_folder
from fairtrial.tasks.variables import named_variables

_CANCEL_PATIENCE_SEC = 120


def setup(*, home: PathLike | None = None) -> Path:
    """Create the store, or bring it up to date, and return its folder. Every other operation does this too."""
    with open_store(home) as store:
        store.artifacts.pair()
        return store.home


def upload(
    paths: PathLike | Sequence[PathLike],
    *,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    home: PathLike | None = None,
) -> Upload:
    """Store each task under `paths` as an immutable version. An unchanged task adds nothing."""
    with open_store(home) as store:
        selection = select_tasks(store, many_paths(paths), include=many(include), exclude=many(exclude))
        return Upload(tasks=tuple(selection.versions), warnings=tuple(selection.warnings))


def run(
    paths: PathLike | Sequence[PathLike],
    *,
    agent: str | Sequence[str | Mapping[str, Any]] | None = None,
    model: str | Sequence[str] | None = None,
    predictions: PathLike | None = None,
    provider: str | None = None,
    base_url: str | None = None,
    api_key_name: str | None = None,
    subscription: bool = False,
    temperature: float | None = None,
    effort: Effort | None = None,
    max_turns: int | None = None,
    max_trial_cost: float | None = None,
    max_cost: float | None = None,
    attempts: int = 1,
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
    ungated: bool = False,
    executor: ExecutorName | None = None,
    ray_address: str | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    home: PathLike | None = None,
) -> Run:
    """Run each agent with each model `attempts` times on each task, and return when the run has ended.

    A path is a task, a folder of tasks, or a stored task's `NAME` or `NAME@HASH`. An agent is a name, or a
    mapping of `name` and its own options, from `model` to `max_trial_cost`. With none, the oracle runs, or the
    patches in the file `predictions`. Costs are in US dollars. Bad input raises InputError before anything runs; a
    trial that goes wrong is in the result, with its fault.
    """
    where = planning.choose_executor(executor, ray_address)
    planning.check_numbers(attempts, concurrency, limit, timeout_multiplier, where["executor"])
    check_runtime(runtime)
    allowed, passed = planning.parse_allow(many(allow)), named_variables(many(pass_env))
    shared = {
        "model": model and many(model),
        "provider": provider,
        "base_url": base_url,
        "api_key_name": api_key_name,
        "subscription": subscription,
        "temperature": temperature,
        "effort": effort,
        "max_turns": max_turns,
        "max_trial_cost": max_trial_cost,
    }
    with open_store(home) as store:
        if agent is None:
            agent = () if predictions else "oracle"
        patches = read_predictions(Path(predictions)) if predictions else {}
        specs = agent_specs.build_agent_specs(store, [agent] if isinstance(agent, str) else agent, shared, patches)
        model_config = agent_specs.model_configs_of(specs, max_cost)
        store.artifacts.open_for_writing()  # Now, so that a wrong setting costs no trial.
        check = partial(
            planning.check_runnable,
            runtime=runtime,
            passed=passed,
            keys=agent_specs.secret_keys_of(store, model_config),
            needs_oracle=any(each.name == "oracle" for each in specs),
        )
        selection = select_tasks(
            store, many_paths(paths), include=many(include), exclude=many(exclude), limit=limit, check=check
        )
        selection.warnings += agent_specs.check_predictions(patches, [each.name for each in selection.versions])
        spec = RunSpec(
            tasks=tuple(selection.versions),
            task_folders=tuple(selection.folders),
            agents=specs,
            attempts=attempts,
            concurrency=concurrency,
            runtime="docker" if selection.needs_docker else runtime,
            use_engine=use_engine,
            allow=allowed,
            image_map=dict(image_map or {}),
            force_build=force_build,
            pass_env=tuple(passed),
            timeout_multiplier=timeout_multiplier,
            ungated=ungated,
            **where,
        )
        trials = planning.plan_trials(spec)
        agents = [each.info for each in agent_specs.make_agents(store, specs, model_config)]
        order, news = RunModels(trials[0].run_id, max_cost, model_config), News()
        with _claim(store, order.run_id) as claim, closing(open_pool(store, spec, passed, news.put)) as pool:
            store.add_run(order.run_id, spec, agents, trials)
            del trials  # There can be a million.
            Executor(pool, order, claim, news, on_progress).execute(selection.warnings)
        return view_run(store, order.run_id)


def resume(
    run_id: str,
    *,
    concurrency: int | None = None,
    retry_errors: bool = False,
    max_cost: float | None = None,
    executor: ExecutorName | None = None,
    ray_address: str | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    home: PathLike | None = None,
) -> Run:
    """Execute the trials that have no result, from the stored task versions. `retry_errors` adds those not measured.

    `max_cost` replaces the run's cap, and counts what has been spent. The executor stays, unless one is given.
    """
    with open_store(home) as store:
        stored = store.run(find_id(store, "run", run_id))
        changes = {"concurrency": stored.spec.concurrency if concurrency is None else concurrency}
        spec = stored.spec.model_copy(update=changes | planning.choose_executor(executor, ray_address, stored.spec))
        planning.check_numbers(1, spec.concurrency, None, 1, spec.executor)
        passed = named_variables(spec.pass_env)
        max_cost = cap_of(store.events(stored.id)) if max_cost is None else max_cost
        order, news = RunModels(stored.id, max_cost, agent_specs.model_configs_of(spec.agents, max_cost)), News()
        store.artifacts.open_for_writing()
        agent_specs.make_agents(store, spec.agents, order.model_config)
        with _claim(store, stored.id) as claim, closing(open_pool(store, spec, passed, news.put)) as pool:
            Executor(pool, order, claim, news, on_progress).execute([], retry_errors=retry_errors)
        return view_run(store, stored.id)


def cancel(run_id: str, *, home: PathLike | None = None) -> Run:
    """Stop a run, from any process, and wait until its sandboxes are gone. It can be resumed."""
    with open_store(home) as store:
        run_id = find_id(store, "run", run_id)
        deadline = time.monotonic() + _CANCEL_PATIENCE_SEC
        while store.database.is_held(run_id):
            if time.monotonic() > deadline:
                raise FairtrialError(f"{run_id} has not stopped after {_CANCEL_PATIENCE_SEC} s; end its process")
            if [each.kind for each in store.events(run_id)[-1:]] in (["started"], ["warning"]):
                store.add_event(run_id, RunEvent(kind="cancel_requested"))
            time.sleep(0.1)
        if view_run(store, run_id).state == "interrupted":
            store.add_event(run_id, RunEvent(kind="cancelled"))
        return view_run(store, run_id)


def status(reference: PathLike, *, home: PathLike | None = None) -> Run | Trial | TaskStatus | PipelineStatuses:
    """A run or trial by its id or the start of it; a task by its name, `NAME@HASH` or folder; or a folder of tasks."""
    reference = os.fspath(reference)
    with open_store(home) as store:
        if run_id := store.find("run", reference):
            return view_run(store, run_id)
        if trial_id := store.find("trial", reference):
            return view_trials(store, id=trial_id)[0]
        from fairtrial.authoring.pipeline.stages import TaskProgress

        if (
            reference
            and Path(reference).is_dir()
            and not (is_task_folder(Path(reference)) and find_task(store, reference))
        ):
            found = select_tasks(store, [reference])
            if not is_task_folder(Path(reference)):
                return PipelineStatuses(
                    tasks=tuple(
                        TaskProgress(store, e, found.sources[e.name, e.hash]).standing() for e in found.versions
                    )
                )
        if not (version := find_task(store, reference)):
            raise InputError(f'no run, trial or task in {store.name} is called "{reference}"; see `fairtrial list`')
        is_pinned = printable(reference).startswith(f"{version.name}@")
        versions = [version] if is_pinned else store.task_versions(version.name)
        trials = view_trials(store, task_name=version.name, **({"task_hash": version.hash} if is_pinned else {}))
        from fairtrial.gates.defects import defects_of
        from fairtrial.gates.latest import latest_gates

        folder = Path(reference) if is_task_folder(Path(reference)) else None
        return TaskStatus(
            task=version.name,
            versions=tuple(versions),
            trials=tuple(trials),
            gate=latest_gates(store, version, folder, trials, is_pinned=is_pinned),
            defects=tuple(defects_of(store, version.name)),
            pipeline=TaskProgress(
                store, select_tasks(store, [folder]).versions[0] if folder else version, folder
            ).standing(),
        )


def watch(run_id: str, on_progress: Callable[[Progress], None], *, home: PathLike | None = None) -> Run:
    """Follow a run that any process or machine executes, and return when none does."""
    with open_store(home) as store:
        follow(store, run_id := find_id(store, "run", run_id), on_progress)
        return view_run(store, run_id)


def list_runs(*, home: PathLike | None = None) -> list[RunSummary]:
    """Newest first."""
    with open_store(home) as store:
        views = (view_run(store, run_id) for run_id in store.run_ids())
        return [RunSummary(**{name: getattr(each, name) for name in RunSummary.model_fields}) for each in views]


def list_tasks(*, home: PathLike | None = None) -> list[TaskVersion]:
    """Every stored version, oldest first."""
    with open_store(home) as store:
        return store.task_versions()


def pull(trial_id: str, output: PathLike, *, home: PathLike | None = None) -> list[Path]:
    """Write a trial's result, submission, diff, transcript and verifier output to a new folder."""
    with open_store(home) as store:
        return pull_trial(store.artifacts, view_trials(store, id=find_id(store, "trial", trial_id))[0], Path(output))


def _claim(store: Store, run_id: str) -> closing[DatabaseLock]:
    for _ in range(5):  # Looking at a lock holds it for an instant.
        try:
            return closing(store.database.hold(run_id, wait=False))
        except BlockingIOError:
            time.sleep(0.05)
    raise InputError(f"{run_id} is running in another process; `fairtrial cancel {run_id}` stops it")

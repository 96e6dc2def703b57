"""What the operations do alike with their arguments."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from fairtrial.errors import InputError
from fairtrial.records.provenance import TaskVersion
from fairtrial.records.run import RunSpec, RuntimeName
from fairtrial.runs.catalog import TaskSelection, find_version, select_tasks
from fairtrial.runs.context import Warnings
from fairtrial.runs.planning import check_runnable
from fairtrial.sandbox.registry import check_runtime_name
from fairtrial.store.location import StoreLocation
from fairtrial.store.store import Store
from fairtrial.tasks.discovery import names_of
from fairtrial.tasks.variables import named_variables

PathLike = str | os.PathLike[str]


def open_store(home: PathLike | None) -> closing[Store]:
    return closing(Store(StoreLocation.of(home)))


def many(values: Sequence[str]) -> list[str]:
    return [values] if isinstance(values, str) else list(values)


def many_paths(paths: PathLike | Sequence[PathLike]) -> list[str]:
    return [os.fspath(each) for each in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def check_runtime(name: str) -> None:
    check_runtime_name(name)


def find_id(store: Store, kind: Literal["run", "trial"], reference: str) -> str:
    if found := store.find(kind, reference):
        return found
    hint = "`fairtrial list`" if kind == "run" else "`fairtrial status RUN`"
    raise InputError(f'there is no {kind} "{reference}" in {store.name}; {hint} shows their ids')


def find_runs(store: Store, references: str | Sequence[str]) -> list[str]:
    if not references:
        raise InputError("name a run; `fairtrial list` shows their ids")
    return list(dict.fromkeys(find_id(store, "run", each) for each in many(references)))


def find_task(store: Store, reference: str) -> TaskVersion | None:
    """The stored version that a name, `NAME@HASH` or folder stands for."""
    names = [reference, *reversed(names_of(Path(reference)) if reference and Path(reference).is_dir() else [])]
    return next(filter(None, (find_version(store, name) for name in names)), None)


class Work(NamedTuple):
    spec: RunSpec
    passed_env: dict[str, str]
    selection: TaskSelection
    warnings: Warnings


def plan_work(
    store: Store,
    paths: PathLike | Sequence[PathLike],
    runtime: RuntimeName,
    image_map: Mapping[str, str] | None,
    use_engine: bool,
    pass_env: Sequence[str],
    chooses: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Work:
    """Check and store the tasks for work that is no run."""
    check_runtime(runtime)
    passed, keys = named_variables(many(pass_env)), store.location.credentials()
    check = partial(check_runnable, runtime=runtime, passed=passed, keys=keys, needs_oracle=False)
    selection = select_tasks(store, many_paths(paths), check=check, **chooses or {})
    spec = RunSpec(
        tasks=tuple(selection.versions),
        task_folders=tuple(selection.folders),
        runtime="docker" if selection.needs_docker else runtime,
        use_engine=use_engine,
        image_map=dict(image_map or {}),
        pass_env=tuple(passed),
        **{"concurrency": 2, **settings},
    )
    warnings = Warnings()
    for warning in selection.warnings:
        warnings(warning)
    return Work(spec, passed, selection, warnings)

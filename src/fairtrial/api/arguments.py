"""What the operations do alike with their arguments."""

import os
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Literal, get_args

from fairtrial.errors import InputError
from fairtrial.records.provenance import TaskVersion
from fairtrial.records.run import RuntimeName
from fairtrial.runs.catalog import find_version
from fairtrial.store.store import Store, default_home
from fairtrial.tasks.discovery import names_of

PathLike = str | os.PathLike[str]


def open_store(home: PathLike | None) -> closing[Store]:
    return closing(Store(Path(home) if home else default_home()))


def many(values: Sequence[str]) -> list[str]:
    return [values] if isinstance(values, str) else list(values)


def many_paths(paths: PathLike | Sequence[PathLike]) -> list[str]:
    return [os.fspath(each) for each in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def check_runtime(name: str) -> None:
    if name not in get_args(RuntimeName):
        raise InputError(f'--runtime takes {", ".join(get_args(RuntimeName))}; not "{name}"')


def find_id(store: Store, kind: Literal["run", "trial"], reference: str) -> str:
    if found := store.find(kind, reference):
        return found
    hint = "`fairtrial list`" if kind == "run" else "`fairtrial status RUN`"
    raise InputError(f'there is no {kind} "{reference}" in {store.home}; {hint} shows their ids')


def find_runs(store: Store, references: str | Sequence[str]) -> list[str]:
    if not references:
        raise InputError("name a run; `fairtrial list` shows their ids")
    return list(dict.fromkeys(find_id(store, "run", each) for each in many(references)))


def find_task(store: Store, reference: str) -> TaskVersion | None:
    """The stored version that a name, `NAME@HASH` or folder stands for."""
    names = [reference, *reversed(names_of(Path(reference)) if reference and Path(reference).is_dir() else [])]
    return next(filter(None, (find_version(store, name) for name in names)), None)

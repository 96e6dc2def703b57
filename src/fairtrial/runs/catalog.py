"""Task versions: from paths to the store, and from the store to a working copy."""

import re
import tomllib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from fairtrial.errors import InputError
from fairtrial.records.base import printable
from fairtrial.records.provenance import TaskVersion
from fairtrial.store.store import Store
from fairtrial.tasks import archive
from fairtrial.tasks.discovery import find_tasks, is_selected, names_of
from fairtrial.tasks.files import TaskFile, content_hash, file_digests, harbor_checksum, list_files
from fairtrial.tasks.task import Task, load_task
from fairtrial.tasks.text import read_text
from fairtrial.trial.building import STORED_TASKS
from fairtrial.version import git_output

_MAX_REPORTED = 50


@dataclass
class TaskSelection:
    versions: list[TaskVersion] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    sources: dict[tuple[str, str], Path] = field(default_factory=dict)
    """Each version's folder, by its name and hash."""
    needs_docker: bool = False


def select_tasks(
    store: Store,
    paths: Sequence[str | Path],
    *,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    limit: int | None = None,
    check: Callable[[Task], None] = lambda _: None,
) -> TaskSelection:
    """Store the chosen tasks. If any is invalid, nothing is stored, and one error names them all."""
    selection = TaskSelection()
    sources: dict[Path | TaskVersion, Path | None] = {}
    for path in paths:
        if path == "":
            raise InputError("an empty path names no task; write . for the current folder")
        if not Path(path).exists() and (stored := find_version(store, str(path))):
            sources |= {stored: None} if is_selected([stored.name], include, exclude) else {}
            continue
        found = find_tasks(Path(path))
        selection.warnings += found.warnings
        seen = {each.resolve() for each in sources if isinstance(each, Path)}
        for folder in (each for each in found.folders if each.resolve() not in seen):
            if not (include or exclude) or is_selected(names_of(folder), include, exclude):
                sources[folder] = None if folder == Path(path) else Path(path)
    if not sources:
        raise InputError("no task is left after -i and -x" if paths else "name a task, or a folder of tasks")
    checked, problems = [], []
    for source in list(sources)[:limit]:
        try:
            task = load_task(source) if isinstance(source, Path) else open_version(store, source)
            check(task)
            checked.append((source, task, list_files(source) if isinstance(source, Path) else []))
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError(_report(problems, len(checked)))
    origin = cache(_origin)
    selection.needs_docker = any(task.needs_docker for _, task, _ in checked)
    for source, task, files in checked:
        version = (
            source
            if isinstance(source, TaskVersion)
            else _upload(store, task, files, origin(sources[source] or source))
        )
        if isinstance(source, Path):
            version = version if sources[source] else version.model_copy(update={"dataset": None})
            if own := task.config.metadata.fairtrial.swebench:
                facts = {"dataset": own.dataset, "revision": own.revision, "grader": f"swebench {own.version}"}
                version = version.model_copy(update=facts)
            store.add_task(version)
            selection.folders.append(str(source.resolve()))
            selection.sources.setdefault((version.name, version.hash), source.resolve())
            selection.warnings += task.warnings
        if twin := next((each for each in selection.versions if each.name == version.name), None):
            selection.warnings.append(f"two tasks are called {version.name}; their hashes tell them apart")
        if not twin or twin.hash != version.hash:
            selection.versions.append(version)
    return selection


def _report(problems: list[str], sound: int) -> str:
    if len(problems) == 1 and not sound:
        return problems[0]
    lines = [f"  {each}" for each in problems[:_MAX_REPORTED]] + ["  ..."] * (len(problems) > _MAX_REPORTED)
    head = (
        f"{len(problems)} of {len(problems) + sound} tasks cannot be used; mend them, or leave them out with -x NAME:"
    )
    return "\n".join([head, *lines])


def _upload(store: Store, task: Task, files: list[TaskFile], origin: tuple[str, str | None]) -> TaskVersion:
    digests = file_digests(task.folder, files)
    identity = content_hash(files, digests)
    known = next((each for each in store.task_versions(printable(task.name)) if each.hash == identity), None)
    digest = known.archive if known else store.artifacts.put_written(partial(archive.pack, task.folder, files))
    if not known and file_digests(task.folder, files) != digests:
        raise InputError(f"{task.folder} changed while it was being read; try again")
    checksum = harbor_checksum(task.folder, digests)
    return TaskVersion(
        name=task.name, hash=identity, task_checksum=checksum, archive=digest, dataset=origin[0], revision=origin[1]
    )


def _origin(folder: Path) -> tuple[str, str | None]:
    """A dataset's name and revision: what its dataset.toml says, else its folder's name and git commit."""
    declared = {}
    with suppress(InputError, ValueError, KeyError, TypeError):
        declared = dict(tomllib.loads(read_text(folder / "dataset.toml"))["dataset"])
    revision = git_output(folder, "rev-parse", "HEAD") if git_output(folder, "ls-tree", "HEAD", ".") else None
    version = declared.get("version")
    return str(declared.get("name") or folder.resolve().name), str(version) if version else revision


def find_version(store: Store, reference: str) -> TaskVersion | None:
    """`NAME` is the newest version of that name, and `NAME@HASH` the one whose hash starts so."""
    pinned = re.fullmatch(r"(.+)@([0-9a-f]{4,64})", reference := printable(reference))
    name, prefix = pinned.groups() if pinned else (reference, "")
    matches = [each for each in store.task_versions(name) if each.hash.startswith(prefix)] if name else []
    if prefix and len(matches) > 1:
        raise InputError(f"more than one version of {name} starts with {prefix}; give more of the hash")
    return matches[-1] if matches else None


def open_version(store: Store, version: TaskVersion) -> Task:
    folder = store.cache / STORED_TASKS / version.hash
    if not folder.is_dir():
        archive.unpack(store.artifacts.path(version.archive), folder)
    return load_task(folder, version.name)

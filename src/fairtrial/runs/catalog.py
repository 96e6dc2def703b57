"""Storing the tasks that a command names as versions, and opening a stored version again."""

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
from fairtrial.tasks.discovery import filter_names, find_tasks, is_selected
from fairtrial.tasks.files import TaskFile, content_hash, file_digests, harbor_checksum, list_files
from fairtrial.tasks.task import Task, load_task
from fairtrial.tasks.text import read_text
from fairtrial.trial.building import STORED_TASKS
from fairtrial.version import git_output

_MAX_REPORTED = 50


@dataclass(frozen=True)
class TaskFilter:
    """Which tasks to take, of those under some paths: the options -i, -x and -l."""

    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    limit: int | None = None


ALL_TASKS = TaskFilter()


@dataclass
class TaskSelection:
    """The stored versions of the tasks that a command was given."""

    versions: list[TaskVersion] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    sources: dict[tuple[str, str], Path] = field(default_factory=dict)
    """The folder that each version came from, by its name and hash. A version taken from the store has none."""
    has_services: bool = False
    """Whether some task has several compose services, which not every runtime can run."""

    def folder_of(self, version: TaskVersion) -> Path | None:
        return self.sources.get((version.name, version.hash))

    def editable_folder_of(self, version: TaskVersion) -> Path:
        """Return the task's folder, for a command that changes it."""
        folder = self.folder_of(version)
        if not folder:
            raise InputError(f"{version.name} is a stored version, which never changes; name the task's folder")
        return folder


def select_tasks(
    store: Store,
    paths: Sequence[str | Path],
    task_filter: TaskFilter = ALL_TASKS,
    check: Callable[[Task], None] | None = None,
) -> TaskSelection:
    """Find the tasks under `paths`, check them, and store a version of each.

    `check` raises InputError for a task that the command cannot use. If any task is invalid, nothing is stored, and one
    error names them all.
    """
    selection = TaskSelection()
    sources = _find_sources(store, paths, task_filter, selection.warnings)
    if not sources:
        raise InputError("no task is left after -i and -x" if paths else "name a task, or a folder of tasks")
    checked = []
    problems = []
    for source in list(sources)[: task_filter.limit]:
        try:
            task = load_task(source) if isinstance(source, Path) else open_version(store, source)
            if check:
                check(task)
            checked.append((source, task, list_files(source) if isinstance(source, Path) else []))
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError(_describe_problems(problems, len(checked)))
    dataset_of = cache(_dataset_of)
    selection.has_services = any(task.needs_docker for _, task, _ in checked)
    for source, task, files in checked:
        if isinstance(source, TaskVersion):
            _add_version(selection, source)
            continue
        dataset_folder = sources[source]
        version = _upload(store, task, files, dataset_of(dataset_folder or source))
        if not dataset_folder:
            version = version.model_copy(update={"dataset": None})
        swebench = task.config.metadata.fairtrial.swebench
        if swebench:
            grader = f"swebench {swebench.version}"
            version = version.model_copy(
                update={"dataset": swebench.dataset, "revision": swebench.revision, "grader": grader}
            )
        store.add_task(version)
        selection.folders.append(str(source.resolve()))
        selection.sources.setdefault((version.name, version.hash), source.resolve())
        selection.warnings += task.warnings
        _add_version(selection, version)
    return selection


def _find_sources(
    store: Store, paths: Sequence[str | Path], task_filter: TaskFilter, warnings: list[str]
) -> dict[Path | TaskVersion, Path | None]:
    """Return each selected task's folder or stored version, with the dataset folder that it was found in, if any."""
    include, exclude = task_filter.include, task_filter.exclude
    sources: dict[Path | TaskVersion, Path | None] = {}
    for path in paths:
        if path == "":
            raise InputError("an empty path names no task; write . for the current folder")
        stored = None if Path(path).exists() else find_version(store, str(path))
        if stored:
            if is_selected([stored.name], include, exclude):
                sources[stored] = None
            continue
        found = find_tasks(Path(path))
        warnings += found.warnings
        already_found = {source.resolve() for source in sources if isinstance(source, Path)}
        for folder in found.folders:
            if folder.resolve() in already_found:
                continue
            if not (include or exclude) or is_selected(filter_names(folder), include, exclude):
                sources[folder] = None if folder == Path(path) else Path(path)
    return sources


def _add_version(selection: TaskSelection, version: TaskVersion) -> None:
    namesake = next((other for other in selection.versions if other.name == version.name), None)
    if namesake:
        selection.warnings.append(f"two tasks are called {version.name}; their hashes tell them apart")
    if not namesake or namesake.hash != version.hash:
        selection.versions.append(version)


def _describe_problems(problems: list[str], valid_count: int) -> str:
    if len(problems) == 1 and not valid_count:
        return problems[0]
    total = len(problems) + valid_count
    lines = [f"{len(problems)} of {total} tasks cannot be used; mend them, or leave them out with -x NAME:"]
    lines += [f"  {problem}" for problem in problems[:_MAX_REPORTED]]
    if len(problems) > _MAX_REPORTED:
        lines.append("  ...")
    return "\n".join(lines)


def _upload(store: Store, task: Task, files: list[TaskFile], dataset: tuple[str, str | None]) -> TaskVersion:
    """Put the task's archive in the store, unless it is there already, and describe that version."""
    digests = file_digests(task.folder, files)
    identity = content_hash(files, digests)
    known = next((version for version in store.task_versions(printable(task.name)) if version.hash == identity), None)
    digest = known.archive if known else store.artifacts.put_written(partial(archive.pack, task.folder, files))
    if not known and file_digests(task.folder, files) != digests:
        raise InputError(f"{task.folder} changed while it was being read; try again")
    checksum = harbor_checksum(task.folder, digests)
    return TaskVersion(
        name=task.name, hash=identity, task_checksum=checksum, archive=digest, dataset=dataset[0], revision=dataset[1]
    )


def _dataset_of(folder: Path) -> tuple[str, str | None]:
    """Return a dataset's name and revision: what its dataset.toml says, or else its folder's name and git commit."""
    declared = {}
    with suppress(InputError, ValueError, KeyError, TypeError):
        declared = dict(tomllib.loads(read_text(folder / "dataset.toml"))["dataset"])
    revision = git_output(folder, "rev-parse", "HEAD") if git_output(folder, "ls-tree", "HEAD", ".") else None
    version = declared.get("version")
    return str(declared.get("name") or folder.resolve().name), str(version) if version else revision


def find_version(store: Store, reference: str) -> TaskVersion | None:
    """Look up a stored task by `NAME`, which means its newest version, or by `NAME@HASH`. A hash prefix is enough."""
    reference = printable(reference)
    pinned = re.fullmatch(r"(.+)@([0-9a-f]{4,64})", reference)
    name, prefix = pinned.groups() if pinned else (reference, "")
    if not name:
        return None
    matches = [version for version in store.task_versions(name) if version.hash.startswith(prefix)]
    if prefix and len(matches) > 1:
        raise InputError(f"more than one version of {name} starts with {prefix}; give more of the hash")
    return matches[-1] if matches else None


def open_version(store: Store, version: TaskVersion) -> Task:
    """Load a stored version from its working copy in the cache, which is unpacked on first use."""
    folder = store.cache / STORED_TASKS / version.hash
    if not folder.is_dir():
        archive.unpack(store.artifacts.path(version.archive), folder)
    return load_task(folder, version.name)

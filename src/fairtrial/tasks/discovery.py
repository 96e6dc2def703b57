"""Finding the tasks under a path."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from fairtrial.errors import InputError
from fairtrial.tasks.config import load_config
from fairtrial.tasks.task import SOLVE_SCRIPT, TEST_SCRIPT, task_name

_SIGNS_OF_A_TASK = ("task.toml", "instruction.md", TEST_SCRIPT, SOLVE_SCRIPT, "environment")
_MAX_DEPTH = 6


@dataclass
class FoundTasks:
    folders: list[Path] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def find_tasks(path: Path) -> FoundTasks:
    """The folders that are, or are meant to be, tasks: a broken one is found, so that it gets reported."""
    if not path.exists():
        raise InputError(f"{path} does not exist, and no stored task has that name")
    if not path.is_dir():
        raise InputError(f"{path} is a file; give the task's folder, or a folder of tasks")
    try:
        found = FoundTasks(list(_task_folders(path, _MAX_DEPTH)))
        if not found.folders:
            raise InputError(f"{path} holds no task: a task is a folder with instruction.md, environment/ and tests/")
        if found.folders != [path]:
            used = {folder.relative_to(path).parts[0] for folder in found.folders}
            found.warnings = [f"{other} holds no task" for other in _subfolders(path) if other.name not in used]
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}") from error
    return found


def _task_folders(folder: Path, depth: int) -> Iterator[Path]:
    if any((folder / sign).exists() for sign in _SIGNS_OF_A_TASK):
        yield folder
    elif depth:
        for child in _subfolders(folder):
            yield from _task_folders(child, depth - 1)


def _subfolders(folder: Path) -> list[Path]:
    return sorted(child for child in folder.iterdir() if child.is_dir() and not child.name.startswith((".", "__")))


def names_of(folder: Path) -> list[str]:
    """What a filter can call a task by: its folder, and its declared name if task.toml can be read."""
    try:
        return [folder.resolve().name, task_name(folder, load_config(folder / "task.toml")[0])]
    except InputError:
        return [folder.resolve().name]


def is_selected(names: Sequence[str], include: Sequence[str], exclude: Sequence[str]) -> bool:
    def matches(patterns: Sequence[str]) -> bool:
        return any(name == pattern or fnmatchcase(name, pattern) for name in names for pattern in patterns)

    return (not include or matches(include)) and not matches(exclude)

"""The files of a task folder, within stated limits, and the two hashes over them."""

import hashlib
import os
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pathspec import GitIgnoreSpec

from fairtrial.errors import InputError
from fairtrial.records.base import file_sha256, fingerprint
from fairtrial.tasks.text import read_text

MAX_TASK_BYTES = 8 << 30
MAX_TASK_FILES = 500_000
_HIDDEN_FOLDERS = ("tests", "solution")


@dataclass(frozen=True)
class TaskFile:
    """Of a file's mode only the run bit counts, as in git, so that a checkout's umask changes nothing."""

    name: str
    kind: Literal["file", "dir", "symlink"]
    executable: bool = False
    target: str = ""


def list_files(folder: Path) -> list[TaskFile]:
    """Everything in the task but its own `.git`, parents first.

    Links under `environment/` stay links, and mean whatever they mean in the sandbox. Any other link must stay
    inside the task, and stands for what it points to.
    """
    files: list[TaskFile] = []
    size = 0
    pending: list[tuple[Path, tuple[Path, ...]]] = [(folder, (folder.resolve(),))]
    try:
        while pending:
            parent, ancestors = pending.pop()
            for path in parent.iterdir():
                name = path.relative_to(folder).as_posix()
                if name == ".git" or _harborignored(folder, name):
                    continue
                status = path.lstat()
                if stat.S_ISLNK(status.st_mode):
                    if name.startswith("environment/") and name != "environment/Dockerfile":
                        files.append(TaskFile(name, "symlink", target=os.readlink(path)))
                        continue
                    status = _follow(path, ancestors)
                if stat.S_ISDIR(status.st_mode):
                    files.append(TaskFile(name, "dir"))
                    pending.append((path, (*ancestors, path.resolve())))
                elif stat.S_ISREG(status.st_mode):
                    files.append(TaskFile(name, "file", bool(status.st_mode & 0o100)))
                    size += status.st_size
                else:
                    raise InputError(f"{path} is a pipe, socket or device, which a task cannot hold; remove it")
                if size > MAX_TASK_BYTES or len(files) > MAX_TASK_FILES:
                    raise InputError(
                        f"{folder} is past the limit for a task ({MAX_TASK_BYTES >> 30} GiB, {MAX_TASK_FILES:,} files)"
                        f" at {name}; put large data in a prebuilt image"
                    )
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}") from error
    return sorted(files, key=lambda file: file.name.split("/"))


def _follow(link: Path, ancestors: tuple[Path, ...]) -> os.stat_result:
    target = Path(os.path.realpath(link))
    if not target.is_relative_to(ancestors[0]):
        raise InputError(f"{link} is a link to {target}, outside the task; copy that in instead")
    if target in ancestors or not target.exists():
        raise InputError(f"{link} is a broken or circular link; remove it")
    return target.stat()


def _harborignored(folder: Path, name: str) -> bool:
    """`.harborignore` files count in `tests/` and `solution/` only; the deepest that speaks of a path decides."""
    parts = name.split("/")
    if parts[-1] == ".harborignore" and parts[0] != "environment":
        return True
    if parts[0] not in _HIDDEN_FOLDERS:
        return False
    for depth in range(len(parts) - 1, 0, -1):
        rules = folder.joinpath(*parts[:depth], ".harborignore")
        if rules.is_file():
            relative = "/".join(parts[depth:]) + ("/" if (folder / name).is_dir() else "")
            ignored = GitIgnoreSpec.from_lines(read_text(rules).splitlines()).check_file(relative).include
            if ignored is not None:
                return ignored
    return False


def file_digests(folder: Path, files: list[TaskFile]) -> dict[str, str]:
    digests = {}
    for file in files:
        if file.kind == "file":
            try:
                digests[file.name] = file_sha256(folder / file.name)
            except OSError as error:
                raise InputError(f"{folder / file.name} cannot be read: {error.strerror}") from error
    return digests


def content_hash(files: list[TaskFile], digests: dict[str, str], under: str = "") -> str:
    """A task's identity: names, kinds, run bits, link targets and bytes."""
    chosen = (file for file in files if file.name.startswith(under))
    return fingerprint(
        [(f.name.removeprefix(under), f.kind, f.executable, f.target, digests.get(f.name)) for f in chosen]
    )


class _LeadsOutError(Exception):
    pass


def harbor_checksum(folder: Path, digests: dict[str, str]) -> str | None:
    """Harbor's `task_checksum` (Dirhash with SHA-256), or None where a link is broken, circular or leads out."""
    root = folder.resolve()

    def of_folder(path: Path, ancestors: tuple[Path, ...]) -> str | None:
        entries = []
        for child in path.iterdir():
            name = child.relative_to(root).as_posix()
            if child.name == ".harborignore" or _harborignored(root, name):
                continue
            if name in digests:
                entries.append(f"data:{digests[name]}\0name:{child.name}")
                continue
            real = Path(os.path.realpath(child))
            if not real.is_relative_to(root) or real in ancestors or not real.exists():
                raise _LeadsOutError
            if real.is_file():
                entries.append(f"data:{file_sha256(real)}\0name:{child.name}")
            elif real.is_dir() and (inner := of_folder(child, (*ancestors, real))):
                entries.append(f"dirhash:{inner}\0name:{child.name}")
        return hashlib.sha256(os.fsencode("\0\0".join(sorted(entries)))).hexdigest() if entries else None

    try:
        return of_folder(root, (root,))
    except (_LeadsOutError, RecursionError):
        return None


def context_hashes(folder: Path) -> dict[str, str]:
    files = list_files(folder)
    digests = file_digests(folder, files)
    return {name: content_hash(files, digests, f"{name}/") for name in ("environment", "tests")}

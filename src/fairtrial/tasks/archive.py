"""Packs a version of a task into a tar archive, and unpacks the working copy that trials run from."""

import os
import shutil
import tarfile
import tempfile
from pathlib import Path
from typing import IO

from fairtrial.tasks.files import TaskFile
from fairtrial.tasks.task import SCRIPTS
from fairtrial.tasks.text import MAX_TEXT_BYTES, runnable, saved_on_windows

_TAR_TYPES = {"file": tarfile.REGTYPE, "dir": tarfile.DIRTYPE, "symlink": tarfile.SYMTYPE}


def pack(folder: Path, files: list[TaskFile], out: IO[bytes]) -> None:
    """Write a task's files to `out` as a tar archive. It has no times or owners, so equal files give equal bytes."""
    with tarfile.open(fileobj=out, mode="w|") as archive:
        for file in files:
            member = tarfile.TarInfo(file.name)
            member.type = _TAR_TYPES[file.kind]
            member.linkname = file.target
            member.mode = 0o755 if file.executable or file.kind == "dir" else 0o644
            if file.kind == "file":
                with (folder / file.name).open("rb") as content:
                    member.size = os.fstat(content.fileno()).st_size
                    archive.addfile(member, content)
            else:
                archive.addfile(member)


def unpack(archive_path: Path, folder: Path, *, as_stored: bool = False) -> None:
    """Unpack a task's archive into `folder`, which appears whole or not at all.

    Its scripts are made fit for a Linux shell to run, unless `as_stored` asks for the exact files.
    """
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch, tarfile.open(archive_path) as archive:
        root = Path(scratch, "task")
        root.mkdir()
        for member in archive:
            path = root / member.name
            if member.issym():
                path.symlink_to(member.linkname)
                continue
            if member.isdir():
                path.mkdir()
            elif content := archive.extractfile(member):
                with path.open("xb") as copy:
                    shutil.copyfileobj(content, copy)
            path.chmod(member.mode)
        if not as_stored:
            _make_scripts_runnable(root)
        try:
            root.rename(folder)
        except OSError:
            if not folder.is_dir():  # If it exists, another process has just unpacked the same task.
                raise


def _make_scripts_runnable(root: Path) -> None:
    """Make the task's scripts executable, and remove their BOMs and CRLF if the task was saved on Windows.

    It counts as saved on Windows if an entry point, such as `test.sh`, has a BOM or a first line that ends in CRLF.
    Otherwise, CRLF in other scripts is taken as intended.
    """
    entry_points = []
    for folder in (root, *root.glob("steps/*")):
        entry_points += [folder / name for name in SCRIPTS if (folder / name).is_file()]
    from_windows = any(saved_on_windows(script.read_bytes()) for script in entry_points)
    searched = ["tests", "solution", "steps"]
    if from_windows:
        searched.append("environment")
    paths = list(entry_points)
    for name in searched:
        paths += (root / name).rglob("*")
    for path in paths:
        if path.is_symlink() or not path.is_file() or path.stat().st_size > MAX_TEXT_BYTES:
            continue
        content = path.read_bytes()
        if path.suffix == ".sh" or runnable(content[:8]).startswith(b"#!"):
            if from_windows:
                path.write_bytes(runnable(content))
            path.chmod(0o755)

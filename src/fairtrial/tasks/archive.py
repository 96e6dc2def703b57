"""A task version as one archive, and the working copy that trials run from."""

import os
import shutil
import tarfile
import tempfile
from pathlib import Path
from typing import IO

from fairtrial.tasks.files import TaskFile
from fairtrial.tasks.task import SCRIPTS
from fairtrial.tasks.text import MAX_TEXT_BYTES, runnable, saved_on_windows

_KINDS = {"file": tarfile.REGTYPE, "dir": tarfile.DIRTYPE, "symlink": tarfile.SYMTYPE}


def pack(folder: Path, files: list[TaskFile], out: IO[bytes]) -> None:
    """The same files give the same bytes."""
    with tarfile.open(fileobj=out, mode="w|") as archive:
        for file in files:
            member = tarfile.TarInfo(file.name)
            member.type, member.linkname = _KINDS[file.kind], file.target
            member.mode = 0o755 if file.executable or file.kind == "dir" else 0o644
            if file.kind == "file":
                with (folder / file.name).open("rb") as content:
                    member.size = os.fstat(content.fileno()).st_size
                    archive.addfile(member, content)
            else:
                archive.addfile(member)


def unpack(archive_path: Path, folder: Path, *, as_stored: bool = False) -> None:
    """Make `folder` a working copy, with scripts that a Linux shell can run. It appears whole or not at all."""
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
            _mend_scripts(root)
        try:
            root.rename(folder)
        except OSError:
            if not folder.is_dir():
                raise


def _mend_scripts(root: Path) -> None:
    """Where the task's own entry points were saved on Windows, so were its other scripts; otherwise CRLF is meant."""
    entry_points = [top / name for top in (root, *root.glob("steps/*")) for name in SCRIPTS if (top / name).is_file()]
    from_windows = any(saved_on_windows(script.read_bytes()) for script in entry_points)
    folders = ("tests", "solution", "steps", *["environment"] * from_windows)
    for path in [*entry_points, *(each for folder in folders for each in (root / folder).rglob("*"))]:
        if path.is_symlink() or not path.is_file() or path.stat().st_size > MAX_TEXT_BYTES:
            continue
        content = path.read_bytes()
        if path.suffix == ".sh" or runnable(content[:8]).startswith(b"#!"):
            if from_windows:
                path.write_bytes(runnable(content))
            path.chmod(0o755)

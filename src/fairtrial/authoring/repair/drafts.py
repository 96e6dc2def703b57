"""Applies edits to a task: first to a copy, which can be built and tried, and then to the task's own folder."""

import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from fairtrial.errors import InputError
from fairtrial.records.gate import Repair
from fairtrial.runs.catalog import select_tasks
from fairtrial.runs.context import WorkerContext
from fairtrial.store.store import Store
from fairtrial.tasks import archive
from fairtrial.tasks.files import content_hash, file_digests, list_files
from fairtrial.tasks.task import load_task
from fairtrial.trial.controls import Controls

Edits = Mapping[str, bytes | Path | None]
"""Maps a path in a task's folder to its new content, to a file or folder to copy there, or to None to remove it."""


def _apply(folder: Path, edits: Edits) -> None:
    for name, content in edits.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        elif path.is_symlink() or content is None:  # Never write through a link: other tasks may share its target.
            path.unlink(missing_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
        elif content and content.is_dir():
            shutil.copytree(content, path)
        elif content:
            shutil.copyfile(content, path)


def build_edited_copy(worker: WorkerContext, folder: Path, name: str, edits: Edits) -> Controls:
    """Build a copy of a task with the edits applied, so that they can be tried. The task's own folder is unchanged."""
    scratch = Path(tempfile.mkdtemp(dir=worker.runtime.scratch))
    copy = Path(shutil.copytree(folder, scratch / "copy", symlinks=True))
    _apply(copy, edits)
    # The copy is packed and unpacked, so that it is exactly what the store would give back for this version.
    files = list_files(copy)
    with (scratch / "task.tar").open("wb") as out:
        archive.pack(copy, files, out)
    archive.unpack(scratch / "task.tar", scratch / "task")
    return worker.preparer.build_task(load_task(scratch / "task", name), content_hash(files, file_digests(copy, files)))


def apply_edits(store: Store, folder: Path, name: str, edits: Edits, summary: str) -> Repair:
    """Apply the edits to the task's own folder, and add the new version to the store, which has the old one already."""
    try:
        _apply(folder, edits)
    except OSError as error:
        raise InputError(f"{error.filename} cannot be written: {error.strerror}") from error
    select_tasks(store, [folder])
    written = tuple(path for path, content in edits.items() if content is not None)
    return Repair(task=name, folder=str(folder), status="changed", summary=summary, files=written)


def with_line_ends_of(original: bytes, text: str) -> bytes:
    """Encode text that is to be added to a file, with CRLF line endings if the file's first line has one."""
    first_line = original.partition(b"\n")[0]
    if first_line.endswith(b"\r"):
        return text.encode().replace(b"\n", b"\r\n")
    return text.encode()

"""A task with some files changed, built and tried before its own folder is touched."""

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
"""By path in the task: new contents, a file or folder to copy there, or None to remove it."""


def _apply(folder: Path, edits: Edits) -> None:
    for name, content in edits.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        elif path.is_symlink() or content is None:  # Other tasks may share what a link leads to.
            path.unlink(missing_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
        elif content:
            (shutil.copytree if content.is_dir() else shutil.copyfile)(content, path)


def draft(worker: WorkerContext, folder: Path, name: str, edits: Edits) -> Controls:
    scratch = Path(tempfile.mkdtemp(dir=worker.runtime.scratch))
    copy = Path(shutil.copytree(folder, scratch / "copy", symlinks=True))
    _apply(copy, edits)
    files = list_files(copy)
    with (scratch / "task.tar").open("wb") as out:
        archive.pack(copy, files, out)
    archive.unpack(scratch / "task.tar", scratch / "task")
    return worker.preparer.build_task(load_task(scratch / "task", name), content_hash(files, file_digests(copy, files)))


def adopt(store: Store, folder: Path, name: str, edits: Edits, summary: str) -> Repair:
    """The version before is in the store already, and the new one is put there."""
    try:
        _apply(folder, edits)
    except OSError as error:
        raise InputError(f"{error.filename} cannot be written: {error.strerror}") from error
    select_tasks(store, [folder])
    written = tuple(each for each, content in edits.items() if content is not None)
    return Repair(task=name, folder=str(folder), status="changed", summary=summary, files=written)


def with_line_ends_of(original: bytes, text: str) -> bytes:
    return text.encode().replace(b"\n", b"\r\n") if original.partition(b"\n")[0].endswith(b"\r") else text.encode()

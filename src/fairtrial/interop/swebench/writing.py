"""Writes a SWE-bench dataset's rows as a folder of tasks, or as JSON Lines with only what an agent may see."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from fairtrial.errors import InputError
from fairtrial.interop.swebench.conversion import PUBLIC, task_files, wheels_for
from fairtrial.interop.swebench.dataset import Dataset
from fairtrial.interop.swebench.grader import installed_grader
from fairtrial.interop.swebench.rows import Row
from fairtrial.tasks.discovery import is_selected

_DIGEST = re.compile(rb"@sha256:\w+")


@dataclass(frozen=True)
class RowFilter:
    """A dataset, with the -i, -x and -l options that choose some of its rows."""

    dataset: Dataset
    include: Sequence[str]
    exclude: Sequence[str]
    limit: int | None

    def rows(self) -> Iterator[Row]:
        """Yield the chosen rows. Raise an InputError if there are none, or if two have the same id."""
        seen = set()
        chosen = (row for row in self.dataset.rows() if is_selected([row["instance_id"]], self.include, self.exclude))
        for row in islice(chosen, self.limit):
            if row["instance_id"] in seen:
                raise InputError(f"{self.dataset.name} has two rows called {row['instance_id']}")
            seen.add(row["instance_id"])
            yield row
        if not seen and (self.include or self.exclude):
            raise InputError(f"{self.dataset.name} has no row left after -i and -x")
        if not seen:
            raise InputError(f"{self.dataset.name} has no row")


def public_rows(row_filter: RowFilter) -> list[bytes]:
    """Return each chosen row as a line of JSON, with only the columns that may be shown to an agent."""
    lines = []
    for row in row_filter.rows():
        public = {name: row[name] for name in PUBLIC if name in row}
        lines.append(json.dumps(public, default=str).encode() + b"\n")
    return lines


def write_tasks(
    row_filter: RowFilter, output: Path, wheelhouse: Path | None, pinned_image: Callable[[str], str | None]
) -> None:
    """Write a task folder in `output` for each chosen row. If any row cannot be converted, no task is written.

    If a task's folder exists and differs from what would be written, raise an InputError, so that no edits are lost.
    `pinned_image` returns the image, with its digest, that a tag first resolved to, or None if that is not recorded.
    The digest goes into the Dockerfile.
    """
    if wheelhouse and not wheelhouse.is_dir():
        raise InputError(f"--wheelhouse {wheelhouse}: that is not a folder")
    grader = installed_grader()
    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output, prefix=".draft-") as draft:
        for row in row_filter.rows():
            instance = row_filter.dataset.instance(row)
            image = instance.image
            digest = (pinned_image(image) or "").partition("@")[2]
            if digest:
                image += f"@{digest}"
            files = task_files(instance, row_filter.dataset, grader, image)
            wheels = {}
            if wheelhouse:
                wheels = {f"tests/wheelhouse/{wheel.name}": wheel for wheel in wheels_for(instance, wheelhouse)}
            target = output / instance.instance_id
            if not target.exists():
                _write(Path(draft, instance.instance_id), {**files, **wheels})
            elif not _is_unchanged(target, files, wheels):
                raise InputError(
                    f"{target} exists, and differs from what would be written; move it, or name another -o"
                )
        for task in Path(draft).iterdir():
            task.rename(output / task.name)


def _is_unchanged(folder: Path, files: dict[str, bytes], wheels: dict[str, Path]) -> bool:
    """Return whether the folder already has these files. Image digests are ignored: a run may have pinned one since."""
    if not all((folder / name).is_file() for name in (*files, *wheels)):
        return False
    return all(_DIGEST.sub(b"", (folder / name).read_bytes()) == _DIGEST.sub(b"", new) for name, new in files.items())


def _write(folder: Path, files: dict[str, bytes | Path]) -> None:
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
            path.chmod(0o755 if name.endswith(".sh") else 0o644)
            continue
        with suppress(OSError):  # Hundreds of tasks may share a wheel, so a hard link is tried before a copy.
            os.link(content.resolve(), path)
        if not path.exists():
            shutil.copyfile(content, path)

"""Writing a dataset's rows to a folder of tasks, or as the rows that an agent may see."""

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
    dataset: Dataset
    include: Sequence[str]
    exclude: Sequence[str]
    limit: int | None

    def rows(self) -> Iterator[Row]:
        seen = set()
        chosen = (row for row in self.dataset.rows() if is_selected([row["instance_id"]], self.include, self.exclude))
        for row in islice(chosen, self.limit):
            if row["instance_id"] in seen:
                raise InputError(f"{self.dataset.name} has two rows called {row['instance_id']}")
            seen.add(row["instance_id"])
            yield row
        if not seen:
            raise InputError(
                f"{self.dataset.name} has no row" + " left after -i and -x" * any((self.include, self.exclude))
            )


def public_rows(choice: RowFilter) -> list[bytes]:
    rows = ({name: row[name] for name in PUBLIC if name in row} for row in choice.rows())
    return [json.dumps(each, default=str).encode() + b"\n" for each in rows]


def write_tasks(choice: RowFilter, output: Path, wheelhouse: Path | None, pin_of: Callable[[str], str | None]) -> None:
    """All or none. A task that is there already must be the same, so that nobody's edits are lost."""
    if wheelhouse and not wheelhouse.is_dir():
        raise InputError(f"--wheelhouse {wheelhouse}: that is not a folder")
    grader = installed_grader()
    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output, prefix=".draft-") as draft:
        for row in choice.rows():
            instance = choice.dataset.instance(row)
            digest = (pin_of(instance.image) or "").partition("@")[2]
            files = task_files(instance, choice.dataset, grader, instance.image + f"@{digest}" * bool(digest))
            wheels = {f"tests/wheelhouse/{e.name}": e for e in wheels_for(instance, wheelhouse)} if wheelhouse else {}
            if not (place := output / instance.instance_id).exists():
                _write(Path(draft, instance.instance_id), {**files, **wheels})
            elif not _is_same(place, files, wheels):
                raise InputError(f"{place} exists, and differs from what would be written; move it, or name another -o")
        for each in Path(draft).iterdir():
            each.rename(output / each.name)


def _is_same(folder: Path, files: dict[str, bytes], wheels: dict[str, Path]) -> bool:
    """But for the image's digest, which a run may have resolved since."""
    if not all((folder / name).is_file() for name in (*files, *wheels)):
        return False
    return all(_DIGEST.sub(b"", (folder / name).read_bytes()) == _DIGEST.sub(b"", new) for name, new in files.items())


def _write(folder: Path, files: dict[str, bytes | Path]) -> None:
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
            path.chmod(0o755 if name.endswith(".sh") else 0o644)
            continue
        with suppress(OSError):  # Hundreds of tasks may share a wheel.
            os.link(content.resolve(), path)
        if not path.exists():
            shutil.copyfile(content, path)

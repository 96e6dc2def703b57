"""Copying a sandbox's log folders out, to be stored with the trial."""

import tempfile
from collections.abc import Collection
from pathlib import Path

from fairtrial.errors import TooLargeError
from fairtrial.records.base import printable
from fairtrial.sandbox.base import Sandbox
from fairtrial.sandbox.values import Spool, is_under

MAX_LOG_BYTES = 256 << 20
MAX_LOG_FILES = 10_000
LEFT_OUT = "left-out.txt"


def read_logs(
    sandbox: Sandbox, source: str, name: str, folder: Path, *, reserved: Collection[str] = ()
) -> dict[str, bytes | Path]:
    """Copy the regular files in the sandbox's folder `source` into `folder`, and return them keyed `name/...`.

    Paths named in `reserved` are skipped. Past the size limit, a note called `LEFT_OUT` says what was left out.
    """
    spool = Spool(tempfile.mkdtemp(dir=folder), MAX_LOG_BYTES, MAX_LOG_FILES, strict=False)
    try:
        entries = [entry for entry in sandbox.read([source], spool, deep=True) if entry.kind == "file"]
    except TooLargeError as error:
        return {f"{name}/{LEFT_OUT}": printable(f"{source} was not kept: {error}\n").encode()}
    skipped = [f"{source}/{path}" for path in (LEFT_OUT, *reserved)]
    files: dict[str, bytes | Path] = {}
    note = ""
    for entry in entries:
        if entry.content is None:
            note += f"{entry.path} is past the limit of {MAX_LOG_BYTES >> 20} MiB for a log folder\n"
        elif entry.path != source and not any(is_under(entry.path, path) for path in skipped):
            content = Path(entry.content) if isinstance(entry.content, str) else entry.content
            files[printable(name + entry.path.removeprefix(source))] = content
    if note:
        files[f"{name}/{LEFT_OUT}"] = printable(note).encode()
    return files

"""The files that a trial keeps from a sandbox's log folders."""

import tempfile
from collections.abc import Collection
from pathlib import Path

from fairtrial.errors import TooLargeError
from fairtrial.records.base import printable
from fairtrial.sandbox.base import Sandbox
from fairtrial.sandbox.values import Spool, is_under

MAX_LOG_BYTES = 256 << 20
MAX_LOG_FILES = 10_000
_LEFT_OUT = "left-out.txt"


def read_logs(
    sandbox: Sandbox, source: str, name: str, folder: Path, *, reserved: Collection[str] = ()
) -> dict[str, bytes | Path]:
    """Regular files only, named `name/...`. Past the limit, a note says what is missing; the verdict is unaffected."""
    spool = Spool(tempfile.mkdtemp(dir=folder), MAX_LOG_BYTES, MAX_LOG_FILES, strict=False)
    try:
        entries = [each for each in sandbox.read([source], spool, deep=True) if each.kind == "file"]
    except TooLargeError as error:
        return {f"{name}/{_LEFT_OUT}": printable(f"{source} was not kept: {error}\n").encode()}
    files: dict[str, bytes | Path] = {
        printable(name + each.path.removeprefix(source)): Path(each.content)
        for each in entries
        if isinstance(each.content, str)
        and each.path != source
        and not any(is_under(each.path, f"{source}/{taken}") for taken in (_LEFT_OUT, *reserved))
    }
    if large := [each.path for each in entries if each.content is None]:
        note = "".join(f"{path} is past the limit of {MAX_LOG_BYTES >> 20} MiB for a log folder\n" for path in large)
        files[f"{name}/{_LEFT_OUT}"] = printable(note).encode()
    return files

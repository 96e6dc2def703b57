"""A submission as a git-style diff, for people. What is graded is the bytes."""

import difflib
import io
import os
import re
from collections.abc import Iterator, Sequence

from fairtrial.sandbox.values import FileEntry
from fairtrial.trial.grading.changes import FileChange

_MAX_FILE_BYTES = 1 << 20
_MAX_FILES = 2000
_MACHINERY = re.compile(r"/(\.git|node_modules|site-packages|\.pytest_cache)/")


def is_generated(path: str) -> bool:
    """Files that tools write by the thousand. They cross like any other, but would bury the rest in a listing."""
    return bool(_MACHINERY.search(path))


def render_diff(changes: Sequence[FileChange], workdir: str) -> bytes:
    shown = [each for each in changes if not each.is_folder and not is_generated(each.path)]
    lines = [line for each in shown[:_MAX_FILES] for line in _file_diff(each, workdir)]
    more = b"# %d more files are left out\n" % (len(shown) - _MAX_FILES) if len(shown) > _MAX_FILES else b""
    return more + b"".join(lines)


def _file_diff(change: FileChange, workdir: str) -> Iterator[bytes]:
    name = os.fsencode(change.path.removeprefix(workdir.rstrip("/") + "/")).replace(b"\n", b"\\n")
    before, after = (each if each and each.kind != "dir" else None for each in (change.before, change.after))
    yield b"diff --git a/%s b/%s\n" % (name, name)
    if before and after:
        if _mode(before) != _mode(after):
            yield b"old mode %s\nnew mode %s\n" % (_mode(before), _mode(after))
    elif only := before or after:
        yield b"%s file mode %s\n" % (b"deleted" if before else b"new", _mode(only))
    old_name, new_name = b"a/" + name if before else b"/dev/null", b"b/" + name if after else b"/dev/null"
    old, new = _lines(before), _lines(after)
    if old is None or new is None:
        yield b"Binary files %s and %s differ\n" % (old_name, new_name)
        return
    for line in difflib.diff_bytes(difflib.unified_diff, old, new, old_name, new_name):
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"


def _mode(entry: FileEntry) -> bytes:
    return b"120000" if entry.kind == "symlink" else b"100755" if entry.mode & 0o100 else b"100644"


def _lines(entry: FileEntry | None) -> list[bytes] | None:
    if not entry:
        return []
    if entry.kind == "symlink":
        return [os.fsencode(entry.target)]
    if entry.content is None or entry.size > _MAX_FILE_BYTES or b"\0" in (content := entry.read()):
        return None
    return list(io.BytesIO(content))

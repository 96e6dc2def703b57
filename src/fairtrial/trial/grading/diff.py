"""Writes a submission as a git-style diff, for display and export. Grading uses the files, never this diff."""

import difflib
import io
import os
import re
from collections.abc import Iterator, Sequence
from itertools import chain

from fairtrial.languages.registry import any_name
from fairtrial.sandbox.values import FileEntry
from fairtrial.trial.grading.changes import FileChange

_MAX_FILE_BYTES = 1 << 20
_MAX_FILES = 2000
_GENERATED = re.compile(rf"/(\.git|{any_name(lambda language: language.layout.undiffed_folders)})/")
# What git misreads in a name that is not quoted: a control character, a double quote, or a space that ends a part.
_NEEDS_QUOTES = re.compile(rb'[\x00-\x1f"]| /| \Z')
_NEEDS_ESCAPE = re.compile(rb'[\x00-\x1f"\\]')


def is_generated(path: str) -> bool:
    """Return whether the path is in a folder that tools fill with thousands of files, such as `node_modules`.

    Such files are submitted like any other, but listings leave them out, because they would bury the rest.
    """
    return bool(_GENERATED.search(path))


def render_diff(changes: Sequence[FileChange], workdir: str) -> bytes:
    """Return the changes as a diff, with paths relative to `workdir`. `git apply` takes its text files and links.

    Binary and very large files are only named. Folders and generated files are left out.
    """
    shown = [change for change in changes if not change.is_folder and not is_generated(change.path)]
    sections: list[list[bytes]] = []
    for change in shown[:_MAX_FILES]:
        name = os.fsencode(change.path.removeprefix(workdir.rstrip("/") + "/"))
        before = _unless_folder(change.before)
        after = _unless_folder(change.after)
        if before and after and (before.kind == "symlink") != (after.kind == "symlink"):
            # To git, a change between a file and a link is a deletion and then a creation.
            sections.append(list(_file_diff(name, before, None)))
            before = None
        sections.append(list(_file_diff(name, before, after)))
    # A change that git cannot express, such as mode 644 to 600, is a header alone. git skips such a header, but then
    # misreads any section after it, so these go last.
    sections.sort(key=lambda lines: len(lines) == 1)
    diff = b"".join(chain.from_iterable(sections))
    if len(shown) > _MAX_FILES:
        return b"# %d more files are left out\n" % (len(shown) - _MAX_FILES) + diff
    return diff


def _unless_folder(entry: FileEntry | None) -> FileEntry | None:
    if entry and entry.kind == "dir":
        return None
    return entry


def _file_diff(name: bytes, before: FileEntry | None, after: FileEntry | None) -> Iterator[bytes]:
    """Yield the lines of one file's section."""
    old_name = _header_name(b"a/", name)
    new_name = _header_name(b"b/", name)
    yield b"diff --git %s %s\n" % (old_name, new_name)
    if before and after:
        if _git_mode(before) != _git_mode(after):
            yield b"old mode %s\nnew mode %s\n" % (_git_mode(before), _git_mode(after))
    elif before:
        yield b"deleted file mode %s\n" % _git_mode(before)
        new_name = b"/dev/null"
    elif after:
        yield b"new file mode %s\n" % _git_mode(after)
        old_name = b"/dev/null"
    old = _text_lines(before)
    new = _text_lines(after)
    if old is None or new is None:
        yield b"Binary files %s and %s differ\n" % (old_name, new_name)
        return
    for line in difflib.diff_bytes(difflib.unified_diff, old, new, old_name, new_name):
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"


def _header_name(prefix: bytes, name: bytes) -> bytes:
    """Return a file's name as a header shows it: after `a/` or `b/`, and quoted if git would misread it.

    A path outside the working directory is never quoted, because the diff's readers recognise it by its `a//`.
    """
    if name.startswith(b"/"):
        return prefix + name.replace(b"\n", b"\\n")
    if not _NEEDS_QUOTES.search(name):
        return prefix + name
    return b'"%s%s"' % (prefix, _NEEDS_ESCAPE.sub(lambda match: b"\\%03o" % ord(match[0]), name))


def _git_mode(entry: FileEntry) -> bytes:
    if entry.kind == "symlink":
        return b"120000"
    return b"100755" if entry.mode & 0o100 else b"100644"


def _text_lines(entry: FileEntry | None) -> list[bytes] | None:
    """Return the lines to compare, or None if the file is binary, is too large, or was not read."""
    if not entry:
        return []
    if entry.kind == "symlink":
        return list(io.BytesIO(os.fsencode(entry.target)))
    if entry.content is None or entry.size > _MAX_FILE_BYTES:
        return None
    content = entry.read()
    if b"\0" in content:
        return None
    return list(io.BytesIO(content))

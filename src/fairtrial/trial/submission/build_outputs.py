"""Sets timestamps so that the verifier's build does not reuse what the agent built from a file that we restored.

Nothing is removed. A verifier that only runs the agent's program still finds it, and one that runs make rebuilds it.
"""

import posixpath
import time
from collections.abc import Sequence

from fairtrial.languages.registry import collect
from fairtrial.sandbox.values import FileEntry
from fairtrial.trial.grading.changes import FileChange
from fairtrial.trial.grading.restore import is_installed
from fairtrial.trial.submission.contents import SetUpScript

_COMPILED_SOURCES = collect(lambda language: language.layout.compiled_sources)
# How these begin: an ELF program or object file, a static library, a Java class, and a WebAssembly module.
_COMPILED_HEADERS = (b"\x7fELF", b"!<arch>\n", b"\xca\xfe\xba\xbe", b"\0asm")
# A zip archive cannot hold an earlier date than 1980.
_MAKE_OLD = 'touch -c -t 198001020000 "$@"'
_MAKE_NEW = 'touch -c "$@"'


def is_build_output(change: FileChange) -> bool:
    """Return whether a change writes a compiled file, replaces one, or adds a program whose name has no suffix."""
    after = change.after
    if not after or after.kind != "file" or is_installed(change.path):
        return False
    if _is_compiled(after) or (change.before and _is_compiled(change.before)):
        return True
    return not change.before and bool(after.mode & 0o100) and "." not in posixpath.basename(change.path)


def possibly_built_from(sources: Sequence[str], changes: Sequence[FileChange]) -> list[str]:
    """Return the compiled files among the changes, if any of `sources` is in a language that is compiled."""
    if not any(path.endswith(_COMPILED_SOURCES) for path in sources):
        return []
    return [
        change.path for change in changes if change.after and is_build_output(change) and _is_compiled(change.after)
    ]


def timestamp_scripts(
    outputs: Sequence[str], restored: Sequence[str], applied: Sequence[FileChange]
) -> list[SetUpScript]:
    """Return scripts that make `outputs` older than any source, and the `restored` files newer than any other.

    The first is for an output whose rule does not name the restored file, which may be the Makefile itself. The second
    is for an output that looks like a source file.
    """
    newest = []
    if restored:
        now = time.time()
        newest = [change.path for change in applied if _is_file_newer_than(change.after, now)]
    scripts = SetUpScript.in_batches(_MAKE_NEW, [], newest, as_root=True)
    scripts += SetUpScript.in_batches(_MAKE_OLD, [], outputs, as_root=True)
    return scripts + SetUpScript.in_batches(_MAKE_NEW, [], restored, as_root=True)


def _is_file_newer_than(entry: FileEntry | None, unix_time: float) -> bool:
    return entry is not None and entry.kind == "file" and (entry.mtime or 0) > unix_time


def _is_compiled(entry: FileEntry) -> bool:
    if entry.kind != "file" or entry.content is None:
        return False
    with entry.open() as stream:
        return stream.read(8).startswith(_COMPILED_HEADERS)

"""Finds the tests that an agent added, which are left out so that they cannot break the verifier's.

A test of the agent's own may fail, fail to compile, or take a name that a hidden test has. A runner that collects it
then fails a correct solution. A file that is only named like a test stays if the rest of the solution refers to it.
"""

import posixpath
import re
from collections.abc import Collection, Iterator, Sequence

from fairtrial.languages.registry import any_language, collect, is_code, is_prose
from fairtrial.sandbox.values import FileEntry, is_under
from fairtrial.trial.grading.changes import FileChange
from fairtrial.trial.grading.diff import is_generated

_FOLDER_MODULES = collect(lambda language: language.layout.folder_modules)
_BUILD_FILE = re.compile(any_language(lambda language: language.layout.build_files))
_COMPILED_SUFFIXES = collect(lambda language: language.layout.compiled_suffixes)
_COMMENT_LINE = re.compile(rb"\s*(//|/\*|\* |#(?!include))")
_MAX_BYTES = 4 << 20


def unused_tests(new_tests: Collection[str], others: Sequence[FileChange]) -> list[str]:
    """Return those of `new_tests` that the other changes do not refer to, directly or through one that they do."""
    unused = set(new_tests)
    readers = [change for change in others if change.path not in unused]
    while readers and unused:
        used = {path for change in readers for path in _referred_to(change, unused)}
        unused -= used
        readers = [change for change in others if change.path in used]
    return sorted(unused)


def compiled_from(sources: Collection[str], changes: Sequence[FileChange]) -> list[str]:
    """Return the new files that were compiled from these sources, such as `SumTest.class` and `SumTest$1.class`."""
    names = {_module_name(path) for path in sources}
    compiled = [change.path for change in changes if not change.before and change.path.endswith(_COMPILED_SUFFIXES)]
    return [path for path in compiled if _module_name(path).partition("$")[0] in names]


def _referred_to(change: FileChange, paths: Collection[str]) -> Iterator[str]:
    """Yield the paths that a change names in the lines that it adds, apart from comments."""
    if not _is_part_of_solution(change):
        return
    lines = _lines_of(change.after) - _lines_of(change.before)
    text = b"\n".join(line for line in lines if not _COMMENT_LINE.match(line)).decode(errors="replace")
    for path in paths:
        # A new shell script that names a test is only the agent's way to run it.
        if change.path.endswith(".sh") and not change.before and not path.endswith(".sh"):
            continue
        if _module_name(path) in text and re.search(_reference_pattern(path, change.path), text):
            yield path


def _is_part_of_solution(change: FileChange) -> bool:
    """Return whether a file can make the solution depend on another. Notes, logs and reports name tests too."""
    if is_generated(change.path):
        return False
    if _BUILD_FILE.fullmatch(posixpath.basename(change.path)) or is_code(change.path):
        return True
    return change.before is not None and not is_prose(change.path)


def _reference_pattern(path: str, reader: str) -> str:
    """Return a regex for a mention of a file in the file `reader`.

    A name such as `utils` says little by itself, so a reader in another part of the project must name the folder too.
    """
    name = _module_name(path)
    word = rf"(?<![\w-]){re.escape(name)}(?![\w-])"
    if re.search("(?i)test|spec", name) or is_under(path, posixpath.dirname(reader)):
        return word
    folder = re.escape(posixpath.basename(posixpath.dirname(path)))
    return rf"\b{folder}\b.*{word}"


def _module_name(path: str) -> str:
    """Return the name by which code refers to a file."""
    folder, name = posixpath.split(path)
    if name in _FOLDER_MODULES:
        return posixpath.basename(folder)
    return posixpath.splitext(name)[0]


def _lines_of(entry: FileEntry | None) -> set[bytes]:
    if not entry or entry.content is None or entry.size > _MAX_BYTES:
        return set()
    content = entry.read()
    if b"\0" in content:
        return set()
    return set(content.splitlines())

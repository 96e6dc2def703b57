"""Decides which of a codebase's files are its tests.

A name is only a guess: `test_series.py` may be its own, and `checks/` may hold its tests.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from fairtrial.authoring.codebase import File, Tree, is_test, matches_any
from fairtrial.errors import InputError
from fairtrial.languages.registry import collect, language_of
from fairtrial.languages.source.syntax import ParsedSource

_TEST_FOLDER = re.compile(r"(.*?/)??(tests?|__tests__|specs?|testdata)(?=/)")
_FIXTURE_FOLDER = re.compile(r"(.*?/)??(_*(?:fixtures?|test[-_]?data)_*)(?=/)")
_LOADS = rb"(?m)^[^#/\n]*\b(?:import|require(?:_once)?|include(?:_once)?|from)\b.*(?<![\w-])%s(?![\w-])"


@dataclass(frozen=True)
class TestFiles:
    """Answers `path in test_files`, by the path's name unless it is one of the exceptions."""

    __test__ = False  # Its name would make pytest collect it.

    added: frozenset[str] = frozenset()
    """The files that the author says are tests, and those that define tests under another name."""
    declared_sources: frozenset[str] = frozenset()
    """The files that the author says are not."""
    loaded_sources: frozenset[str] = frozenset()
    """The files that are named like tests, but that the application's own code loads."""
    folders: frozenset[str] = frozenset()
    """The folders that are not named like folders of tests, but mostly hold tests, or hold their fixtures."""
    modules: frozenset[str] = frozenset()
    """The files that the source loads only for its tests. It does not compile if one is missing."""
    helper_modules: frozenset[str] = frozenset()
    """Those of `modules` that have no test."""

    def __contains__(self, path: str) -> bool:
        return path in self.added or ((is_test(path) or bool(self.folder_of(path))) and path not in self.sources)

    def folder_of(self, path: str) -> str | None:
        """Return the outermost folder of tests that a file is in."""
        folders = [folder for folder in self.folders if path.startswith(f"{folder}/")]
        named = _TEST_FOLDER.match(path)
        if named:
            folders.append(named[0])
        return min(folders, key=len, default=None)

    def emptied(self, paths: Iterable[str]) -> Tree:
        """Return the empty files that must take the place of some of these, when they are taken away."""
        return dict.fromkeys(sorted(self.modules.intersection(paths)), File(b""))

    @property
    def sources(self) -> frozenset[str]:
        return self.declared_sources | self.loaded_sources

    def with_collected(self, assertions: Collection[str]) -> "TestFiles":
        """Return this with each loaded file counted as a test after all, if the runner collected a test from it."""
        sources = {path for path in self.loaded_sources if not any(is_named_in(path, name) for name in assertions)}
        return replace(self, loaded_sources=frozenset(sources))


BY_NAME = TestFiles()


def find_test_files(trees: Sequence[Tree], tests: Sequence[str], sources: Sequence[str]) -> TestFiles:
    """Sort the files of a codebase's versions. `tests` and `sources` are the author's globs, which come first."""
    paths = {path for tree in trees for path in tree}
    added = _matching(paths, tests, "--test")
    declared = _matching(paths, sources, "--source")
    if added & declared:
        raise InputError(f"{min(added & declared)} matches both --test and --source")
    has_tests = {path: has_test for tree in trees for path, has_test in _test_modules(tree).items()}
    modules = frozenset(has_tests) - declared
    added |= modules
    all_code = [(path, file.content) for tree in trees for path, file in tree.items() if language_of(path)]
    unnamed = {path for path, content in all_code if not is_test(path) and _defines_tests(path, content)} - declared
    found = TestFiles(folders=_folders_mostly_of(unnamed, {path for path, _ in all_code}))
    # A product's own module may have a function such as `test_connection`. Something would import that.
    contents = [content for _, content in all_code]
    added |= {path for path in unnamed if path not in found and not _is_loaded(path, contents)}
    code = [content for path, content in all_code if path not in found and path not in added]
    test_code = [content for path, content in all_code if path in found or path in added]
    found = TestFiles(folders=found.folders | _fixture_folders(paths, found, test_code, code))
    doubtful = [path for path in paths - added if is_test(path) and language_of(path) and not found.folder_of(path)]
    loaded = frozenset(path for path in doubtful if _is_loaded(path, code))
    helpers = frozenset(path for path in modules if not has_tests[path])
    return TestFiles(added, declared, loaded, found.folders, modules, helpers)


def _test_modules(tree: Tree) -> dict[str, bool]:
    contents = {path: file.content for path, file in tree.items()}
    finders = collect(lambda language: [language.toolchain.test_modules] if language.toolchain else [])
    return {path: has_test for find in finders if find for path, has_test in find(contents).items()}


@lru_cache(maxsize=4096)  # A batch asks again for each commit.
def _defines_tests(path: str, content: bytes) -> bool:
    language = language_of(path)
    if not language or not language.find_assertions or not language.layout.test_definition:
        return False
    if not re.search(rf"(?m)^[ \t]*(?:{language.layout.test_definition})".encode(), content):
        return False
    sites = language.find_assertions(ParsedSource(language, content).root)
    return any(site.expected or site.reversal for site in sites)


def _folders_mostly_of(tests: Collection[str], code: Iterable[str]) -> frozenset[str]:
    """Return the folders, below the top one, in which several files are among `tests`, and most of the code is."""
    by_folder = defaultdict(list)
    for path in code:
        by_folder[posixpath.dirname(path)].append(path in tests)
    return frozenset(folder for folder, found in by_folder.items() if folder and sum(found) > max(1, len(found) / 2))


def _fixture_folders(
    paths: Iterable[str], found: TestFiles, test_code: Sequence[bytes], code: Sequence[bytes]
) -> set[str]:
    """Return the folders of fixtures outside those of tests, if a test names them and the product imports none.

    Unless the verifier puts those back, a submission can write its own results into them.
    """
    matches = [_FIXTURE_FOLDER.match(path) for path in paths if not found.folder_of(path)]
    folders = set()
    for folder, name in {(match[0], match[2]) for match in matches if match}:
        in_a_path = re.compile(rf"""['"`/]{name}['"`/]""".encode())
        if any(map(in_a_path.search, test_code)) and not _is_loaded(folder, code):
            folders.add(folder)
    return folders


def is_named_in(path: str, assertion: str) -> bool:
    """Return whether an assertion's name has a file's path in it, or the file's name as a module."""
    module = posixpath.splitext(posixpath.basename(path))[0]
    return path in assertion or module in assertion.split(".")[:-1]


def _matching(paths: Iterable[str], globs: Sequence[str], flag: str) -> frozenset[str]:
    for glob in globs:
        if not any(matches_any(path, [glob]) for path in paths):
            raise InputError(f"{flag} {glob} matches no file; give it from the top of the codebase")
    return frozenset(path for path in paths if matches_any(path, globs))


def _is_loaded(path: str, code: Sequence[bytes]) -> bool:
    """Return whether some code imports a file. A name as common as `test` or `tests` could mean anything."""
    module = posixpath.splitext(posixpath.basename(path))[0].encode(errors="replace")
    if module in (b"test", b"tests", b"conftest"):
        return False
    loads = re.compile(_LOADS % re.escape(module))
    return any(module in content and loads.search(content) for content in code)

"""Choosing which of a codebase's test files a task runs.

Gating runs a task's tests dozens of times, and so does training on it. So a task with a slow suite runs every file that
executes its solution, and others while they are quick. It deletes the rest, which works with any runner.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

from fairtrial.authoring.blueprint import TaskBlueprint
from fairtrial.languages.registry import any_language, collect, language_of
from fairtrial.records.base import Record, fingerprint

_NAMED_AS_TESTS = re.compile(
    any_language(lambda language: language.layout.test_files)
    + "|"
    + any_language(lambda language: language.layout.collected_files)
)
_SUPPORT_FILES = collect(lambda language: (*language.layout.fixture_files, *language.layout.package_markers))
_SUPPORT_FOLDER = re.compile(r"(?i)(^|/)_*(fixtures?|helpers?|support|common|testdata|snapshots|tap-snapshots)_*/")
_IMPORT_LINE = re.compile(rb"(?m)^.*\b(?:import|require|require_once|include|from|mod|extends)\b.*")
_SPARE_SEC = 0.5
"""A task's tests may take this much longer than twice the quickest file, which is mostly the runner's start-up."""


class TracedRun(Record):
    """What happened when one test file ran without the others."""

    path: str
    files: frozenset[str]
    """The test files that it needs in order to run, itself included."""
    passed: int
    seconds: float
    is_unfinished: bool = False
    """Whether it ran out of time, so that what it executes is not known."""
    executed: frozenset[int]
    """The places, in the codebase's list of functions, of those that it executed."""


class SuiteFiles:
    """The files of a codebase that hold tests, as opposed to their data and helpers."""

    def __init__(self, blueprint: TaskBlueprint) -> None:
        self._tree = blueprint.solved
        code = [
            path
            for path in blueprint.solved
            if path in blueprint.test_files
            and path not in blueprint.test_files.helper_modules
            and language_of(path)
            and posixpath.basename(path) not in _SUPPORT_FILES
            and not _SUPPORT_FOLDER.search(path)
        ]
        named = [path for path in code if _NAMED_AS_TESTS.fullmatch(posixpath.basename(path))]
        # Mocha and cargo take any file in the folder. Where few are named as tests, that must be how they are found.
        paths = named if len(named) > len(code) / 4 else code
        self.paths = sorted(paths, key=fingerprint)
        """In an order that is mixed but always the same, so that the first few are a fair sample."""

    def with_imports(self, paths: Iterable[str]) -> frozenset[str]:
        """Return these files, and the other files of tests that they seem to import."""
        found = list(paths)
        for path in found:  # The list grows as it is walked.
            lines = b"\n".join(_IMPORT_LINE.findall(self._tree[path].content))
            for word in set(re.findall(r"[\w-]+", lines.decode(errors="replace"))) - {_stem(path)}:
                found += [other for other in self._by_stem.get(word, ()) if other not in found]
        return frozenset(found)

    def with_siblings(self, paths: Iterable[str]) -> frozenset[str]:
        """Return every file of tests in these files' folders. In Go, they may use each other without an import."""
        folders = set(map(posixpath.dirname, paths))
        return self.with_imports(path for path in self.paths if posixpath.dirname(path) in folders)

    def all_but(self, kept: Collection[str]) -> frozenset[str]:
        return frozenset(self.paths).difference(kept)

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        """A test file that is named like the source file that it tests is left out: an import means the source."""
        suite = set(self.paths)
        source_stems = {_stem(path) for path in self._tree if path not in suite and language_of(path)}
        by_stem = defaultdict(list)
        for path in self.paths:
            if _stem(path) not in source_stems:
                by_stem[_stem(path)].append(path)
        return by_stem


def _stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]


def choose_runs(runs: Sequence[TracedRun], functions: Collection[int], given: Collection[str] = ()) -> list[TracedRun]:
    """Return the test files for a task whose solution is in these functions.

    It runs the `given` files and every file that executes any of the functions, since there is no telling which of them
    checks the result. Then, while there is time, come the quickest others, which guard what already works.
    """
    start_up_sec = min((run.seconds for run in runs), default=0)
    chosen = [run for run in runs if run.path in given or not run.executed.isdisjoint(functions)]
    needed_sec = sum(run.seconds - start_up_sec for run in chosen)
    spare_sec = max(start_up_sec + _SPARE_SEC - needed_sec, needed_sec / 10)
    for run in sorted(runs, key=lambda run: run.seconds):
        if run not in chosen and run.seconds - start_up_sec <= spare_sec:
            chosen.append(run)
            spare_sec -= run.seconds - start_up_sec
    return chosen

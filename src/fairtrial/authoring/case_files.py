"""Hiding some of the cases of a test that reads them from a folder. Otherwise an agent could look its answers up."""

import hashlib
import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from fairtrial.authoring.blueprint import TaskBlueprint
from fairtrial.authoring.test_definitions import NAME_SUFFIX, title_of
from fairtrial.languages.registry import is_code
from fairtrial.records.assertion import Status

Statuses = Mapping[str, Status]
RunWithout = Callable[[frozenset[str]], Statuses]
"""Runs the tests without some of their files."""
_MIN_CASES = 5
_MOST_FOLDERS = 3
_SAMPLES = ((0, 1), (2, 3), (4,))
"""The fifths of a folder's cases to try hiding, in turn."""


@dataclass(frozen=True)
class WithheldCases:
    files: frozenset[str] = frozenset()
    titles: frozenset[str] = frozenset()
    """The tests that lose a fail-to-pass case with these files, and so need not be hidden themselves."""

    def covers(self, assertion: str) -> bool:
        return _title(assertion) in self.titles


def choose_cases(
    blueprint: TaskBlueprint, oracle: Statuses, nop: Statuses, run_oracle: RunWithout, run_nop: RunWithout
) -> WithheldCases:
    """Find data files whose loss breaks no test, and takes away a case that fails without the solution.

    Cases are counted for each test, since a runner may number them, so that their names change when some go.
    """
    oracle_failures = _failures(oracle)
    nop_failures = _failures(nop)
    files: frozenset[str] = frozenset()
    titles: frozenset[str] = frozenset()
    for paths in _case_folders(blueprint):
        for sample in _samples_of(paths, blueprint):
            solved = run_oracle(files | sample)
            if not solved or len(solved) >= len(oracle) or _failures(solved) - oracle_failures:
                break  # The tests name these files, or do not read them.
            fewer_failures = nop_failures - _failures(run_nop(files | sample))
            covered = fewer_failures.keys() - titles
            if covered:
                files |= sample
                titles |= covered
                break
    return WithheldCases(files, titles)


def _title(assertion: str) -> str:
    return title_of(NAME_SUFFIX.sub("", assertion))


def _failures(statuses: Statuses) -> Counter[str]:
    return Counter(_title(name) for name, status in statuses.items() if status == "failed")


def _case_of(path: str) -> str:
    """A case's input and its expected output often differ only in their suffixes."""
    folder, name = posixpath.split(path)
    return posixpath.join(folder, name.partition(".")[0])


def _case_folders(blueprint: TaskBlueprint) -> list[list[str]]:
    """Return the data files of the largest folders that lie straight in a folder of tests."""
    by_folder = defaultdict(list)
    for path in blueprint.tests:
        test_folder = blueprint.test_files.folder_of(path)
        if test_folder and not is_code(path):
            below = path[len(test_folder) + 1 :]
            by_folder[test_folder, below.partition("/")[0] if "/" in below else ""].append(path)
    folders = [paths for paths in by_folder.values() if len(set(map(_case_of, paths))) >= _MIN_CASES]
    return sorted(folders, key=len, reverse=True)[:_MOST_FOLDERS]


def _samples_of(paths: Sequence[str], blueprint: TaskBlueprint) -> Iterator[frozenset[str]]:
    """Yield the files to try hiding: first the cases that the change adds or edits, and then fixed samples."""
    changed = {_case_of(path) for path in paths if blueprint.starter.get(path) != blueprint.solved[path]}
    if changed:
        yield frozenset(path for path in paths if _case_of(path) in changed)
    cases = sorted(set(map(_case_of, paths)), key=lambda case: hashlib.sha256(os.fsencode(case)).digest())
    for fifths in _SAMPLES:
        hidden = {case for index, case in enumerate(cases) if index % 5 in fifths}
        yield frozenset(path for path in paths if _case_of(path) in hidden)

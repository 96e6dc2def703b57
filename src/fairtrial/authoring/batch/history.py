"""Candidates from a codebase's history: the commits that change both its code and its tests."""

from dataclasses import replace
from functools import partial
from operator import itemgetter

from fairtrial.authoring import stubs
from fairtrial.authoring.assembly import RejectedCandidateError
from fairtrial.authoring.batch.candidates import TaskCandidate, task_name
from fairtrial.authoring.batch.coverage import SuiteCoverage
from fairtrial.authoring.batch.environment import ProvenEnvironment
from fairtrial.authoring.batch.suite import SuiteFiles
from fairtrial.authoring.blueprint import TaskBlueprint
from fairtrial.authoring.codebase import is_byproduct, matches_any
from fairtrial.authoring.drafting import TaskDrafter
from fairtrial.authoring.repository import SourceCommit, SourceRepository
from fairtrial.languages.registry import language_of

_DEPTH = 2000
_WIDE = 4
_MAX_FILES = 40
"""A commit that changes more files is nearly always a reformatting, a move or several changes in one."""


def commit_candidates(
    repository: SourceRepository, drafter: TaskDrafter, coverage: SuiteCoverage
) -> list[TaskCandidate]:
    """Return the candidates, with the newer commits first and those that change several source files moved ahead.

    An older commit is less likely to run on today's toolchain, and a wider one makes a harder task.
    """
    if not repository.has_history:
        drafter.warn(f"{drafter.application} has no git history, so no candidate comes from there")
        return []
    test_files = coverage.codebase.test_files
    # Where tests were moved out of a source file, any commit to that file may have changed them.
    holders = {path.rsplit(".", 2)[0] for path in test_files.modules}
    ranked: list[tuple[float, TaskCandidate]] = []
    for commit in repository.history(_DEPTH):
        paths = [path for path in commit.paths if not is_byproduct(path) and not matches_any(path, repository.exclude)]
        tests = {path for path in paths if drafter.anonymiser.text(path) in test_files}
        languages = map(language_of, set(paths) - tests)
        width = sum(language.name in stubs.LANGUAGES for language in languages if language)
        may_change_tests = tests or any(drafter.anonymiser.text(path).rpartition(".")[0] in holders for path in paths)
        if commit.parent and may_change_tests and width and len(paths) <= _MAX_FILES:
            candidate = TaskCandidate(
                "history", commit.id, partial(_draft, repository, drafter, coverage, commit), commit.date
            )
            ranked.append(((len(ranked) + 1) / min(width, _WIDE), candidate))
    return [candidate for _, candidate in sorted(ranked, key=itemgetter(0))]


def _draft(
    repository: SourceRepository,
    drafter: TaskDrafter,
    coverage: SuiteCoverage,
    commit: SourceCommit,
    environment: ProvenEnvironment,
) -> tuple[TaskBlueprint, str]:
    before, after = repository.read_change(commit, drafter.warn)
    proved = environment.codebase
    drafter = replace(drafter, test_command=proved.command, image=proved.image, setup=proved.setup)
    drafter = drafter.with_globs_found_in(before | after)
    subject = drafter.anonymiser.text(commit.message.partition("\n")[0])
    name = task_name(drafter.application, subject, commit.id[:8])
    blueprint = drafter.from_commit(name, before, after, commit.message)
    if blueprint.test_files.modules and not blueprint.changed_tests:
        raise RejectedCandidateError("the commit changes no test")
    unrun_tests = _unrun_tests(blueprint, coverage, environment)
    return replace(blueprint, unrun_tests=unrun_tests), f"from commit {commit.id}"


def _unrun_tests(blueprint: TaskBlueprint, coverage: SuiteCoverage, environment: ProvenEnvironment) -> frozenset[str]:
    """A commit runs the test files that it changes, and those that execute the changed functions today."""
    suite = SuiteFiles(blueprint)
    changed = [path for path in suite.paths if blueprint.starter.get(path) != blueprint.solved[path]]
    if coverage.tests_need_siblings:
        changed = list(suite.with_siblings(changed))
    symbols = []
    for revision in blueprint.revisions():
        names = {function.name for function in revision.changed_functions}
        today = [function for function in coverage.functions if function.path == revision.path]
        # If the change is outside any function, or in one that has gone, all of its file stands for it.
        touched = [function for function in today if function.name in names] or today
        symbols += [function.symbol for function in touched]
    return coverage.unrun_tests(environment, symbols, suite, changed)

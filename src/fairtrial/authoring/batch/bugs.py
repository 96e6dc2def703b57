"""Candidates from injected bugs: small mistakes in neighbouring functions, each of which a test is shown to catch."""

import random
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from fairtrial.authoring import stubs
from fairtrial.authoring.assembly import RejectedCandidateError
from fairtrial.authoring.batch.candidates import TaskCandidate, task_name
from fairtrial.authoring.batch.coverage import SuiteCoverage
from fairtrial.authoring.batch.environment import ProvenEnvironment
from fairtrial.authoring.batch.features import with_features_spared
from fairtrial.authoring.batch.functions import CallGraph, SourceFunction
from fairtrial.authoring.blueprint import DRAFT, TaskBlueprint
from fairtrial.authoring.codebase import File, Tree
from fairtrial.languages.source.mutations import small_mistakes
from fairtrial.records.base import counted, fingerprint

_MIN_LINES = 6
_MOST_BUGS = 3
_TRIES_PER_FUNCTION = 3


def bug_candidates(coverage: SuiteCoverage) -> list[TaskCandidate]:
    """Return a candidate for each group of executed functions that call each other. No function is in two."""
    executed = coverage.run_counts()
    functions = [function for function in coverage.functions if function in executed and function.lines >= _MIN_LINES]
    graph = CallGraph(functions)
    free = set(functions)
    groups = []
    for function in sorted(functions, key=lambda function: (not function.is_documented, -function.lines)):
        if function in free:
            neighbours = dict.fromkeys(other for other in graph.neighbours(function) if other in free)
            groups.append([function, *neighbours][:_MOST_BUGS])
            free.difference_update(groups[-1])
    groups.sort(key=lambda group: coverage.relative_cost(group) / len(group))
    groups = with_features_spared(coverage, groups)
    return [TaskCandidate("bugs", group[0].symbol, partial(_draft, coverage, group)) for group in groups]


def _draft(
    coverage: SuiteCoverage, group: Sequence[SourceFunction], environment: ProvenEnvironment
) -> tuple[TaskBlueprint, str]:
    codebase = environment.codebase
    unrun_tests = coverage.unrun_tests(environment, [function.symbol for function in group])
    starter = dict(codebase.solved)
    broken = []
    for function in group:
        mistake = _caught_mistake(function, unrun_tests, environment)
        if mistake is not None:
            starter[function.path] = File(
                _with_mistake(starter, function, mistake), starter[function.path].is_executable
            )
            broken.append(function)
    if not broken:
        raise RejectedCandidateError("no test catches its bugs")
    blueprint = replace(
        codebase,
        name=task_name(codebase.name, f"bugs {group[0].name}", fingerprint("bugs", group[0].symbol)[:8]),
        starter=starter,
        instruction=_instruction(starter, group[0], len(broken), str(codebase.source.language)),
        unrun_tests=unrun_tests,
    )
    return blueprint, f"by putting a bug into {', '.join(function.symbol for function in broken)}"


def _with_mistake(tree: Tree, function: SourceFunction, mistake: int) -> bytes:
    """Return a function's file with one of the function's possible mistakes, which is given by its number."""
    source, parsed = function.parsed_in(tree)
    return source.edited([list(small_mistakes(parsed))[mistake]])


def _caught_mistake(
    function: SourceFunction, unrun_tests: frozenset[str], environment: ProvenEnvironment
) -> int | None:
    """Return a mistake that fails a test by itself, so that an agent which misses it cannot pass."""
    tree = environment.codebase.solved
    count = len(list(small_mistakes(function.parsed_in(tree)[1])))
    for mistake in random.Random(function.symbol).sample(range(count), min(count, _TRIES_PER_FUNCTION)):
        edits = {function.path: _with_mistake(tree, function, mistake)}
        if environment.effect_of(edits, unrun_tests) == "fails tests":
            return mistake
    return None


def _instruction(starter: Tree, first: SourceFunction, bugs: int, language: str) -> str:
    paragraphs = [
        DRAFT,
        f"The code in /app has {counted(bugs, 'bug')}, in this function or in those that call it or that it"
        " calls. Make the code behave as its documentation and its callers require. What works now must keep working.",
        f"## {first.path}",
        f"````{language}\n{stubs.contract_of(first.parsed_in(starter)[1])}\n````",
    ]
    return "\n\n".join(paragraphs) + "\n"

"""Candidates from stubs: of a whole feature, or of one function with its helpers. The tests check all of either."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from fairtrial.authoring import stubs
from fairtrial.authoring.assembly import RejectedCandidateError
from fairtrial.authoring.batch.candidates import TaskCandidate, task_name
from fairtrial.authoring.batch.coverage import SuiteCoverage
from fairtrial.authoring.batch.environment import EditEffect, ProvenEnvironment
from fairtrial.authoring.batch.functions import CallGraph, SourceFunction, lines_in
from fairtrial.authoring.batch.thin_tests import LITTLE_CHECKED, check_mistakes_are_caught
from fairtrial.authoring.blueprint import TaskBlueprint, draft_instruction
from fairtrial.errors import InputError
from fairtrial.languages.source.mutations import small_mistakes
from fairtrial.languages.source.nodes import SourceEdit
from fairtrial.languages.source.syntax import ParsedSource
from fairtrial.records.base import fingerprint

_MIN_STUB_LINES = 8
_MAX_STUB_FUNCTIONS = 8
_MIN_FEATURE_LINES = 80
_FEATURE_LINES = 250
"""A feature stops growing at this many lines of code."""
_MAX_FEATURE_FUNCTIONS = 40
_FEW_RUNS = 3
_MIN_MEMBER_LINES = 3
"""A shorter function, such as a getter, is no work to write. It keeps its body, but still links its neighbours."""
_NOTHING_RUNS = "the suite cannot run without it"


def feature_candidates(coverage: SuiteCoverage) -> list[TaskCandidate]:
    """Return a candidate for each feature. Wide, quick ones come first."""
    features = sorted(
        _find_features(coverage),
        key=lambda feature: (
            -min(lines_in(feature), _FEATURE_LINES) * (_file_count(feature) / coverage.relative_cost(feature)) ** 0.5
        ),
    )
    return [
        TaskCandidate("features", group[0].symbol, partial(_draft, coverage, group, "feature")) for group in features
    ]


def with_features_spared(coverage: SuiteCoverage, groups: list[list[SourceFunction]]) -> list[list[SourceFunction]]:
    """Move to the end the groups that share a function with a feature.

    Once such a group is a task, the feature around it may be rejected as a near-duplicate, though it is harder.
    """
    in_features = {function for feature in _find_features(coverage) for function in feature}
    return sorted(groups, key=lambda group: not in_features.isdisjoint(group))


def _find_features(coverage: SuiteCoverage) -> list[list[SourceFunction]]:
    """Divide the executed functions into features, which share no function.

    A feature starts from a function that few test files execute. It grows along the calls among the functions that
    one such file executes, taking first those that the fewest other files need. It stays out of code that far more
    files need than its start does, which is the codebase's core and no part of the feature.
    """
    counts = coverage.run_counts()
    free = set(counts)
    graphs = {run.path: CallGraph(coverage.executed_by(run)) for run in coverage.runs}
    features = []
    for seed in sorted(counts, key=lambda function: (counts[function], -function.lines, function.symbol)):
        if seed in free and seed.lines >= _MIN_STUB_LINES:
            most_runs = max(_FEW_RUNS, 2 * counts[seed], len(graphs) // 8)
            allowed = {function for function in free if counts[function] <= most_runs}
            feature = _grow(seed, graphs[coverage.narrowest_run(seed).path], allowed, counts)
            if lines_in(feature) >= _MIN_FEATURE_LINES and len(feature) > 2:
                features.append(feature)
                free.difference_update(feature)
    return features


def _file_count(group: Sequence[SourceFunction]) -> int:
    return len({function.path for function in group})


def _grow(
    seed: SourceFunction, graph: CallGraph, free: Collection[SourceFunction], counts: Counter[SourceFunction]
) -> list[SourceFunction]:
    members: list[SourceFunction] = []
    frontier = [seed]
    seen = {seed}
    while frontier and lines_in(members) < _FEATURE_LINES and len(members) < _MAX_FEATURE_FUNCTIONS:
        function = min(frontier, key=lambda function: counts[function])
        frontier.remove(function)
        if function.lines >= _MIN_MEMBER_LINES:
            members.append(function)
        for neighbour in graph.neighbours(function):
            if neighbour in free and neighbour not in seen:
                seen.add(neighbour)
                frontier.append(neighbour)
    return members


def function_candidates(coverage: SuiteCoverage) -> list[TaskCandidate]:
    """Return a candidate for each executed function that is long enough with its helpers, the most promising first."""
    executed = coverage.run_counts()
    graph = CallGraph(coverage.functions)
    groups = [_with_helpers(function, graph, executed) for function in coverage.functions if function in executed]
    groups.sort(key=lambda group: -_promise(group) / coverage.relative_cost(group))
    return [
        TaskCandidate("stubs", group[0].symbol, partial(_draft, coverage, group, ""))
        for group in with_features_spared(coverage, groups)
        if lines_in(group) >= _MIN_STUB_LINES
    ]


def _with_helpers(
    function: SourceFunction, graph: CallGraph, executed: Collection[SourceFunction]
) -> list[SourceFunction]:
    """Return a function, followed by the executed ones that nothing outside the group calls."""
    group = [function]
    for member in group:  # The list grows as it is walked.
        for callee in graph.callees[member]:
            is_helper = callee in executed and set(graph.callers[callee]).issubset(group)
            if is_helper and callee not in group and len(group) < _MAX_STUB_FUNCTIONS:
                group.append(callee)
    return group


def _promise(group: Sequence[SourceFunction]) -> float:
    """Score a group by its length. Documented code counts for more, since the instruction is drafted from that."""
    return sum(function.lines if function.is_documented else function.lines / 3 for function in group)


def _draft(
    coverage: SuiteCoverage, group: Sequence[SourceFunction], kind: str, environment: ProvenEnvironment
) -> tuple[TaskBlueprint, str]:
    codebase = environment.codebase
    unrun_tests = coverage.unrun_tests(environment, [function.symbol for function in group])
    checked = [function for function in group if _is_checked(function, coverage, unrun_tests, environment)]
    if lines_in(checked) < _least_lines(group):
        raise RejectedCandidateError(LITTLE_CHECKED)
    kept = _stubbable(checked, unrun_tests, environment)
    if kind != "feature":  # A feature has enough functions for the strength gate to drop them one by one.
        _check_stubs_are_tested(kept, unrun_tests, environment)
    symbols = [function.symbol for function in kept]
    starter, functions = stubs.stub_functions(codebase.solved, symbols, codebase.test_files)
    blueprint = replace(
        codebase,
        name=task_name(codebase.name, f"{kind} {group[0].name}", fingerprint(kind, group[0].symbol)[:8]),
        starter=starter,
        instruction=draft_instruction(functions, str(codebase.source.language), is_stubbed=True),
        unrun_tests=unrun_tests,
    )
    return blueprint, f"by stubbing {', '.join(symbols)}"


def _least_lines(group: Sequence[SourceFunction]) -> float:
    return max(_MIN_STUB_LINES, lines_in(group) / 2)


def _is_checked(
    function: SourceFunction, coverage: SuiteCoverage, unrun_tests: frozenset[str], environment: ProvenEnvironment
) -> bool:
    """Return whether a test fails if a function does nothing. Otherwise an agent could leave it empty and pass."""
    source, parsed = function.parsed_in(environment.codebase.solved)
    edits = {function.path: source.edited([source.doing_nothing(parsed)])}
    if unrun_tests:  # One file often settles it, and is quicker.
        all_but_one = coverage.suite.all_but(coverage.narrowest_run(function).files)
        if environment.effect_of(edits, all_but_one) != "none":
            return True
    return environment.effect_of(edits, unrun_tests) != "none"


def _check_stubs_are_tested(
    group: Sequence[SourceFunction], unrun_tests: frozenset[str], environment: ProvenEnvironment
) -> None:
    """Reject functions if the tests miss most of a sample of mistakes in them. Part of a solution would then pass."""
    mistakes = []
    for function in group:
        source, parsed = function.parsed_in(environment.codebase.solved)
        mistakes += [(function.path, source, edit) for edit in small_mistakes(parsed)]

    def is_missed(mistake: tuple[str, ParsedSource, SourceEdit]) -> bool:
        path, source, edit = mistake
        return environment.effect_of({path: source.edited([edit])}, unrun_tests) == "none"

    check_mistakes_are_caught(mistakes, group[0].symbol, is_missed)


def _stubbable(
    group: Sequence[SourceFunction], unrun_tests: frozenset[str], environment: ProvenEnvironment
) -> list[SourceFunction]:
    """Return the functions of a group that can be stubbed. Reject a group that has too little left."""
    codebase = environment.codebase
    kept = []
    problem = RejectedCandidateError(_NOTHING_RUNS)
    for function in group:
        try:
            stubs.stub_functions(codebase.solved, [function.symbol], codebase.test_files)
            kept.append(function)
        except InputError as error:
            problem = RejectedCandidateError("it cannot be stubbed", str(error))

    def effect_of(functions: Sequence[SourceFunction]) -> EditEffect:
        symbols = [function.symbol for function in functions]
        starter, by_file = stubs.stub_functions(codebase.solved, symbols, codebase.test_files)
        return environment.effect_of({path: starter[path].content for path in by_file}, unrun_tests)

    def loadable(functions: Sequence[SourceFunction]) -> list[SourceFunction]:
        """Find by halving the functions that run as the tests are loaded, and leave those out."""
        if not functions or effect_of(functions) != "stops the suite":
            return list(functions)
        if len(functions) == 1:
            return []
        half = len(functions) // 2
        return loadable(functions[:half]) + loadable(functions[half:])

    kept = loadable(kept)
    if lines_in(kept) < _least_lines(group):
        raise problem
    if effect_of(kept) == "none":
        raise RejectedCandidateError("no test fails without the solution and passes with it")
    return kept

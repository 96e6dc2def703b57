"""Rejecting a candidate whose tests check so little of it that part of a solution would pass."""

import random
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeVar

from fairtrial.authoring.assembly import RejectedCandidateError
from fairtrial.authoring.batch.jobs import passed_in
from fairtrial.authoring.blueprint import TaskBlueprint
from fairtrial.gates import scripts
from fairtrial.gates.context import GateContext
from fairtrial.gates.submissions import OUTPUT_ONLY
from fairtrial.languages.source import mutations
from fairtrial.languages.source.syntax import same_code
from fairtrial.records.base import first_few

Mistake = TypeVar("Mistake")
LITTLE_CHECKED = "the tests check too little of it"
_SAMPLED_MISTAKES = 8
_FEWEST_MISTAKES = 3
"""Fewer say too little, since a mistake may be as correct as the original."""


def check_mistakes_are_caught(mistakes: Sequence[Mistake], seed: str, is_missed: Callable[[Mistake], bool]) -> None:
    """Raise RejectedCandidateError if the tests miss most of a sample of mistakes. No more are tried than settle it."""
    if len(mistakes) < _FEWEST_MISTAKES:
        return
    sample = random.Random(seed).sample(mistakes, min(len(mistakes), _SAMPLED_MISTAKES))
    missed = 0
    for tried, mistake in enumerate(sample, 1):
        if is_missed(mistake):
            missed += 1
        if missed > len(sample) / 2:
            raise RejectedCandidateError(LITTLE_CHECKED, f"the tests miss {missed} of {tried} small mistakes in it")
        if tried - missed >= len(sample) / 2:
            return


def check_change_is_tested(context: GateContext, blueprint: TaskBlueprint, tests: Collection[str]) -> None:
    """Raise RejectedCandidateError if these tests ask little of the lines that a commit adds."""
    if blueprint.source.solution != "change":
        return

    def passes_with(contents: Mapping[str, bytes | None]) -> bool:
        solution = {revision.path: revision.after for revision in blueprint.revisions()}
        files = {f"/app/{path}": content for path, content in {**solution, **contents}.items()}
        submission = scripts.script("Less than the solution", scripts.files(files))
        return passed_in(context.grade(submission, context.short_timeout_setup, OUTPUT_ONLY)).issuperset(tests)

    _check_empty_functions_fail(blueprint, passes_with)
    mutants = [mutant for revision in blueprint.revisions() for mutant in mutations.mutants(revision)]
    check_mistakes_are_caught(mutants, blueprint.name, lambda mutant: passes_with({mutant.path: mutant.content}))


def _check_empty_functions_fail(
    blueprint: TaskBlueprint, passes_with: Callable[[Mapping[str, bytes | None]], bool]
) -> None:
    """Raise RejectedCandidateError if the tests pass while every function that the solution adds is empty.

    This is tried with the solution's changes to older functions, and without them, since those may call the new ones.
    """
    revisions = blueprint.revisions()
    emptied = [each.with_empty_new_functions(undoes_older=False) for each in revisions]
    if all(same_code(each.path, text or b"", each.after or b"") for each, text in zip(revisions, emptied, strict=True)):
        return
    undone = [each.with_empty_new_functions(undoes_older=True) for each in revisions]
    for contents in [emptied] if undone == emptied else [emptied, undone]:
        if passes_with({each.path: content for each, content in zip(revisions, contents, strict=True)}):
            names = [function.name for each in revisions for function in each.new_functions]
            raise RejectedCandidateError(
                LITTLE_CHECKED,
                f"every test passes although the new functions do nothing: {first_few(names, 5)}",
            )

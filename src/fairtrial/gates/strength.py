"""Wrong versions of the oracle fail."""

from collections.abc import Iterator
from functools import partial

from fairtrial.gates.context import GateContext, GateEvidence
from fairtrial.gates.submissions import BudgetShare, GradedSubmission
from fairtrial.languages.source import mutations
from fairtrial.languages.source.revision import FileRevision, Variant
from fairtrial.languages.source.syntax import same_code
from fairtrial.records.base import counted
from fairtrial.trial.grading.restore import is_test

MOST_ERRORS, MOST_MUTANTS = 20, 200
_BE_EXACT = "Assert the error's type or message, as the instruction gives it"


def strength(context: GateContext, share: BudgetShare) -> Iterator[GateEvidence]:
    code = [] if context.obstacle else [each for each in context.revisions if each.is_code]
    code = [each for each in code if not is_test(context.relative(each.path))] or code
    hunks = [variant for each in code for variant in each.without_each_hunk()]
    if not hunks:
        yield GateEvidence("not_measured", context.obstacle or "the oracle changes no code")
        return
    tester = _Tester(context, {each.path: each for each in code})
    is_whole = len(context.revisions) == len(hunks) == 1 and same_code(
        hunks[0].path, hunks[0].content or b"", code[0].before or b""
    )
    results = [] if is_whole else share.each(hunks, tester.title, tester.survivor)
    if results and all(seen for _, seen in results) and tester.is_beside_the_point():
        yield GateEvidence("not_measured", "the oracle passes even with its files put back, so its work lies elsewhere")
        return
    yield from _summed(results, "hunk")
    if is_whole:
        yield GateEvidence("pass", "the oracle's change is one hunk, and the no-op fails")
    errors = [pair for each in code for pair in mutations.other_errors(each)]
    swapped = share.each(errors, lambda pair: tester.title(pair[0]), tester.any_error, most=MOST_ERRORS)
    yield from (lax := list(filter(None, (seen for _, seen in swapped))))
    if not lax and context.oracle.statuses:
        failing = share.each([code], lambda _: "every changed function failing", tester.satisfied_by_failure)
        yield from filter(None, (seen for _, seen in failing))
    if context.options.deep:
        mutants = [variant for each in code for variant in mutations.mutants(each)]
        yield from _summed(share.each(mutants, tester.title, tester.survivor, most=MOST_MUTANTS), "mutant")


def _summed(results: list[tuple[Variant, GateEvidence | None]], noun: str) -> Iterator[GateEvidence]:
    yield from (survivors := list(filter(None, (seen for _, seen in results))))
    if len(results) > len(survivors):
        yield GateEvidence("pass", f"the tests catch {len(results) - len(survivors)} of {counted(len(results), noun)}")


class _Tester:
    def __init__(self, context: GateContext, code: dict[str, FileRevision]) -> None:
        self._subject = context
        self._code = code

    def title(self, variant: Variant) -> str:
        return f"{self._subject.relative(variant.path)} {variant.title}"

    def _grade(self, title: str, contents: dict[str, bytes | None]) -> tuple[GradedSubmission, bytes]:
        script = self._subject.variant(f"The oracle, but {title}.", contents)
        return self._subject.grade(script, self._subject.hurried), script

    def survivor(self, variant: Variant) -> GateEvidence | None:
        result, script = self._grade(title := self.title(variant), {variant.path: variant.content})
        if result.failure:
            return GateEvidence("not_measured", f"{title} could not be made: {result.failure}")
        remedy, diff = "Add a test that needs this, or take it out of the oracle", self._code[variant.path].diff_to
        return (
            GateEvidence("warn", f"it passes with {title}", remedy, diff(variant.content), script)
            if result.reward == 1
            else None
        )

    def is_beside_the_point(self) -> bool:
        """As when the tests ask a server that it started, or read what it built."""
        return self._grade("with its code put back", {p: each.before for p, each in self._code.items()})[0].reward == 1

    def any_error(self, pair: tuple[Variant, Variant]) -> GateEvidence | None:
        """Where no error at all passes too, no test reaches the line, which is another matter."""
        seen = self.survivor(pair[0])
        if not seen or seen.status != "warn" or self.survivor(pair[1]):
            return None
        return GateEvidence(
            "warn", f"any exception satisfies the tests: {seen.summary}", _BE_EXACT, seen.detail, seen.script
        )

    def satisfied_by_failure(self, code: list[FileRevision]) -> GateEvidence | None:
        """One that passes when the code fails at random, and fails when it does nothing, asks only for failure."""

        def grade(title: str, *, failing: bool) -> tuple[GradedSubmission, bytes]:
            bodies = partial(mutations.with_bodies, failing=failing)
            return self._grade(title, {each.path: text for each in code if (text := bodies(each))})

        failed, script = grade("with every changed function raising an unrelated error", failing=True)
        passing = [name for name, status in failed.statuses.items() if status == "passed"]
        idle = grade("with every changed function doing nothing", failing=False)[0].statuses if passing else {}
        if not (lax := [name for name in passing if idle.get(name) == "failed"]):
            return None
        names = ", ".join(lax[:10]) + " and more" * (len(lax) > 10)
        return GateEvidence("warn", f"any exception satisfies {names}", _BE_EXACT, script=script)

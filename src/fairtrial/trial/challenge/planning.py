"""Works out, once for each task, the alterations that its passes are challenged with."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from random import Random, SystemRandom
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from fairtrial.errors import FairtrialError, TaskError
from fairtrial.records.base import fingerprint
from fairtrial.records.challenge import Alteration, ChallengePlan
from fairtrial.records.trial import VerifierResult
from fairtrial.trial.challenge.candidates import AlterableTest, Candidate, CandidateFinder
from fairtrial.trial.challenge.containers import HiddenFile
from fairtrial.trial.challenge.experiments import Observation, OracleExperiments, most_direct_assertions, patterns_in
from fairtrial.trial.challenge.hidden_tests import altered_setup, hidden_tests_of
from fairtrial.trial.challenge.titles import names_by_title
from fairtrial.trial.grading.manifest_check import ReportedAssertions
from fairtrial.trial.grading.reward import read_reward
from fairtrial.trial.redaction import SecretRedactor
from fairtrial.trial.submission import Submission
from fairtrial.trial.verifying_again import verify_again

if TYPE_CHECKING:
    from fairtrial.trial.run import PreparedTask

_QUICK_VERIFIER_SEC = 10
_MAX_RUNS_IF_QUICK = 8
_MAX_RUNS_IF_SLOW = 5
_MAX_SINGLE_ALTERATIONS = 8
_NOTHING_FOUND = "no assertion was found in the task's tests that can be altered"


class _StopsEarlyError(Exception):
    """The verifier stops at the first failure, so alterations cannot be tried together."""


def plan_challenge(task: "PreparedTask") -> ChallengePlan:
    """Return a task's plan. If it is not in the cache, this grades the oracle several times."""
    if task.setup.steps:
        return ChallengePlan(problem="a task with several steps cannot be challenged")
    if not task.setup.task.has_oracle:
        return ChallengePlan(problem="the task has no oracle to try alterations on")
    key = fingerprint(task.setup.cache_key, "challenge")
    controls = task.controls
    return controls.challenge_plans.get(key, lambda: controls.cache.challenge_plan(key) or _make_and_store(task, key))


def observe(task: "PreparedTask", result: VerifierResult) -> Observation:
    """Read a run of the verifier by its own reward, before any manifest."""
    return Observation.of(result, read_reward(task.controls.contract(task.setup), result).reward)


def _make_and_store(task: "PreparedTask", key: str) -> ChallengePlan:
    with TemporaryDirectory(dir=task.runtime.scratch) as name:
        # It has a second try, since every pass of this command would otherwise go unchallenged for one flaky run.
        oracle = _PassingOracle.run(task, Path(name)) or _PassingOracle.run(task, Path(name))
        if not oracle:
            return ChallengePlan(problem="the oracle does not pass")
        if task.setup.has_shared_verifier and oracle.grade([]).reward != 1:
            plan = ChallengePlan(problem="the oracle passes only in the live sandbox that it worked in")
        else:
            max_runs = _MAX_RUNS_IF_QUICK if oracle.verifier_sec <= _QUICK_VERIFIER_SEC else _MAX_RUNS_IF_SLOW
            experiments = OracleExperiments(oracle.grade, observe(task, oracle.result), max_runs)
            try:
                plan = _make_plan(task, experiments, oracle.result)
            except FairtrialError:
                raise
            except Exception as error:  # noqa: BLE001 - tests that we cannot read must not cost a trial its verdict
                return ChallengePlan(problem=f"the tests could not be read ({type(error).__name__}: {error})")
    text = plan.model_dump_json()
    if not oracle.had_trouble and SecretRedactor(task.setup.secret_values).from_text(text) == text:
        task.controls.cache.add_challenge_plan(key, plan)
    return plan


@dataclass
class _PassingOracle:
    """The oracle's submission, which has passed, and can be graded again without running its script."""

    task: "PreparedTask"
    submission: Submission
    result: VerifierResult
    verifier_sec: float
    folder: Path
    had_trouble: bool = False
    """Whether a run of the verifier was cut short. The plan may then lack alterations that work on another day."""

    @classmethod
    def run(cls, task: "PreparedTask", folder: Path) -> "_PassingOracle | None":
        submissions: list[Submission] = []
        try:
            outcome = task.controls.run_oracle(task.setup, folder, lambda _, submission: submissions.append(submission))
        except TaskError:
            return None
        if not outcome.verifier or observe(task, outcome.verifier).reward != 1:
            return None
        return cls(task, submissions[0], outcome.verifier, outcome.timings_sec["verifier"], folder)

    def grade(self, alterations: Sequence[Alteration]) -> Observation:
        task = self.task
        with TemporaryDirectory(dir=self.folder) as folder:
            setup = altered_setup(task, alterations)
            result = verify_again(task.runtime, setup, self.submission, Path(folder), task.controls.cancelled).result
        if result.trouble:
            self.had_trouble = True
        return observe(task, result)


def _tests_to_challenge(task: "PreparedTask", oracle: VerifierResult) -> set[str]:
    """Return the manifest's fail-to-pass tests, or with no manifest, all the tests that the oracle passes."""
    passed = [assertion for assertion in most_direct_assertions(oracle) if assertion.status == "passed"]
    manifest = task.setup.task.manifest
    reported = ReportedAssertions(passed)
    pinned = [reported.named(entry) for entry in manifest.fail_to_pass] if manifest else []
    return {assertion.name for assertion in list(chain(*pinned)) or passed}


def _make_plan(task: "PreparedTask", experiments: OracleExperiments, oracle: VerifierResult) -> ChallengePlan:
    """Try the hidden tests. Only if none of them can be altered, try the tests that are in the workspace."""
    tests = hidden_tests_of(task)
    names = _tests_to_challenge(task, oracle)
    random = SystemRandom()
    # The manifest is in the sandbox, so a test that an alteration renamed could be told by its absence from that.
    keeps_names = bool(task.setup.task.manifest)
    problems = [_NOTHING_FOUND]

    def plan_for(files: list[HiddenFile]) -> ChallengePlan:
        finder = CandidateFinder(files, task.setup.task.instruction, random)
        problems.extend(finder.errors)
        return _Planner(finder, experiments, names, keeps_names, random).make_plan()

    plan = plan_for(tests.files)
    if not plan.alterations:
        plan = plan_for(tests.workspace_tests(sorted(names)))
    if not plan.alterations:
        return ChallengePlan(problem="; ".join(problems))
    reads_console = any(assertion.channel == "console" for assertion in most_direct_assertions(oracle))
    oracle_failures = len(experiments.baseline.names_that("failed"))
    return plan.model_copy(update={"reads_console": reads_console, "oracle_failures": oracle_failures})


@dataclass
class _Planner:
    """Tries candidates on the oracle in rounds, each for the tests that the earlier rounds did not reach."""

    finder: CandidateFinder
    experiments: OracleExperiments
    names: set[str]
    """The tests to challenge. There are none if the verifier names no tests."""
    keeps_names: bool
    random: Random
    _alterations: list[Alteration] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._uncovered = set(self.names)
        self._with_one_answer: set[str] = set()
        self._by_title = names_by_title((title for test in self.finder.tests for title in test.titles), self.names)
        self._titled = [test for test in self.finder.tests if self._names_with(test.titles)]
        # If no title is in any name, the runner names tests in some way of its own, and any test may be any of them.
        self._untitled = [test for test in self.finder.tests if not test.titles or not self._titled]

    def make_plan(self) -> ChallengePlan:
        if self.names:
            try:
                self._try_titled_tests()
                self._try_untitled_tests()
            except _StopsEarlyError:
                return self._plan_one_at_a_time(self.names)
            self._try_rows_named_by_values()
            self._try_data_files()
        if self._alterations:
            return ChallengePlan(alterations=tuple(self._alterations))
        return self._plan_one_at_a_time(())

    def _try_titled_tests(self) -> None:
        most_rows = patterns_in(self.experiments.max_runs)
        queues = {test: self._candidates(test) for test in self._titled}
        first_round = []
        for test, queue in queues.items():
            rows = []
            if len(self._names_with(test.titles)) > 1:
                rows = self.finder.for_rows(test, self._names_to_keep(test), most_rows)
            first_round += [(test, candidate) for candidate in rows or islice(queue, 1)]
        proposals = first_round
        while proposals:
            confirmed = self._try_round(candidate for _, candidate in proposals)
            done = {test for test, candidate in proposals if candidate in confirmed}
            queues = {test: queue for test, queue in queues.items() if test not in done}
            proposals = []
            for test, queue in queues.items():
                if self._names_with(test.titles) & self._uncovered:
                    proposals += [(test, candidate) for candidate in islice(queue, 1)]

    def _try_untitled_tests(self) -> None:
        candidates = [candidate for test in self._untitled for candidate in islice(self._candidates(test), 1)]
        candidates += self.finder.for_expected_outputs()
        self._try_round(candidates)

    def _try_round(self, candidates: Iterable[Candidate]) -> Collection[Candidate]:
        """Try candidates on the tests that no alteration fails yet, keep those that work, and return them."""
        possible_tests = {}
        for candidate in candidates:
            names = self._uncovered & (self._names_with(candidate.titles) or self._uncovered)
            if names:
                possible_tests[candidate] = names
        if not possible_tests:
            return ()
        result = self.experiments.try_together(possible_tests)
        if result.stops_early:
            raise _StopsEarlyError
        confirmed = self.experiments.double_checked(result.confirmed)
        for candidate, alteration in confirmed.items():
            self._alterations.append(alteration)
            self._uncovered.difference_update(alteration.tests)
            if candidate.only_compares:
                self._with_one_answer.update(alteration.tests)
        return confirmed

    def _try_rows_named_by_values(self) -> None:
        """Alter the rows that were left alone because their tests' names hold their expected values.

        The new names give these alterations away, so they only add to those by outcome. They catch what those do not: a
        result that equals anything, or that is read from the table or the test's name.
        """
        by_value = {name for each in self._alterations if each.kind == "value" for name in each.tests}
        most_rows = patterns_in(self.experiments.max_runs)
        possible_tests = {}
        for test in self._titled:
            names = self._names_with(test.titles) - by_value
            rows = self.finder.for_rows_named_by_values(test, self._names_to_keep(test), min(most_rows, len(names)))
            possible_tests.update(dict.fromkeys(rows, names))
        if possible_tests:
            self._alterations += self.experiments.try_together(possible_tests).confirmed.values()

    def _try_data_files(self) -> None:
        """Look in data files for the expected values of the tests that have only an outcome alteration.

        That alteration does not catch a submission that reads its answers from those files.
        """
        names = {name for alteration in self._alterations if alteration.kind == "outcome" for name in alteration.tests}
        in_use = {alteration.source for alteration in self._alterations}
        outputs = [each for each in self.finder.for_expected_outputs() if each.alteration.source not in in_use]
        found = self.experiments.search(outputs, names)
        names = names.intersection(self._with_one_answer).difference(*(alteration.tests for alteration in found))
        if names:
            most = patterns_in(self.experiments.max_runs)
            found += self.experiments.search(list(self.finder.for_copied_words(names, most)), names)
        self._alterations += found

    def _plan_one_at_a_time(self, names: Collection[str]) -> ChallengePlan:
        """Try a few candidates singly. With no `names`, one works if it makes the verifier withhold its reward."""
        candidates = [*self.finder.for_expected_outputs()]
        for test in self._titled if names else self.finder.tests:
            rows = self.finder.for_rows(test, self._names_to_keep(test), _MAX_SINGLE_ALTERATIONS)
            candidates += rows or islice(self._candidates(test), 1)
        self.random.shuffle(candidates)
        candidates.sort(key=lambda candidate: candidate.alteration.kind != "value")
        candidates = candidates[:_MAX_SINGLE_ALTERATIONS]
        harmless = {edit.source: edit for edit in (candidate.harmless_edit for candidate in candidates) if edit}
        if not names and harmless and self.experiments.grade(list(harmless.values())).reward != 1:
            return ChallengePlan()
        alterations = []
        for candidate in candidates:
            alteration = self.experiments.try_alone(candidate, names)
            second = candidate.confirmation
            if alteration and (not second or self.experiments.try_alone(Candidate(second), names)):
                alterations.append(alteration)
        return ChallengePlan(alterations=tuple(alterations), one_at_a_time=True)

    def _candidates(self, test: AlterableTest) -> Iterator[Candidate]:
        return self.finder.for_test(test, self._names_to_keep(test))

    def _names_with(self, titles: Iterable[str]) -> set[str]:
        return {name for title in titles for name in self._by_title.get(title, ())}

    def _names_to_keep(self, test: AlterableTest) -> str:
        return "\n".join(self._names_with(test.titles)) if self.keeps_names else ""

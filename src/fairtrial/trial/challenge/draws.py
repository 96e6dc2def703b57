"""Chooses, for one pass, which alterations go into which run of the verifier, and checks what that run reports."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from random import Random

from fairtrial.records.challenge import Alteration
from fairtrial.trial.challenge.experiments import Observation

_RUNS = 2
_MAX_SINGLE_RUNS = 10
_MIN_RUNS_BY_REWARD = 8
_MAX_CHANCE_FAILURES = 2
_MIN_TESTS_FOR_A_RERUN = 16


@dataclass(frozen=True)
class Mistakes:
    """How a run differs from what a real solution gives."""

    wrongly_passed: frozenset[str] = frozenset()
    wrongly_failed: frozenset[str] = frozenset()
    has_wrong_reward: bool = False

    def __bool__(self) -> bool:
        return bool(self.wrongly_passed or self.wrongly_failed or self.has_wrong_reward)

    def without_chance_failures(self, earlier: "Mistakes") -> "Mistakes":
        """Leave out the unaltered tests that failed only now, and not in an earlier run of the same draw."""
        if len(self.wrongly_failed) > _MAX_CHANCE_FAILURES:
            return self
        return replace(self, wrongly_failed=self.wrongly_failed & earlier.wrongly_failed)

    def beyond(self, others: "Mistakes") -> "Mistakes":
        """Return the mistakes that are not among `others`."""
        return Mistakes(
            self.wrongly_passed - others.wrongly_passed,
            self.wrongly_failed - others.wrongly_failed,
            self.has_wrong_reward and not others.has_wrong_reward,
        )


@dataclass(frozen=True)
class Draw:
    """The alterations for one run of the verifier."""

    alterations: Sequence[Alteration]
    must_pass: Collection[str] = ()
    by_reward: bool = False
    """Whether the run is judged by its reward, as the submission's tests are not reported by name."""
    has_all_alterations: bool = False
    """Whether the runs after this one hold only some of its alterations."""

    def may_be_chance(self, mistakes: Mistakes) -> bool:
        """Return whether a run went wrong only in a test or two out of many, as flaky tests make it do.

        Such a run is made again. With fewer tests, that second try would be worth too much to a forger.
        """
        is_large = len(self.alterations) + len(self.must_pass) >= _MIN_TESTS_FOR_A_RERUN
        return is_large and not mistakes.wrongly_passed and 0 < len(mistakes.wrongly_failed) <= _MAX_CHANCE_FAILURES

    def mistakes_in(self, run: Observation) -> Mistakes:
        if self.by_reward:
            return Mistakes(has_wrong_reward=(run.reward == 1) == bool(self.alterations))
        passed = run.names_that("passed")
        wrongly_passed = set()
        for alteration in self.alterations:
            wrongly_passed |= passed.intersection(alteration.tests)
            wrongly_passed |= {name for name in alteration.failing if run.statuses.get(name) != "failed"}
        return Mistakes(frozenset(wrongly_passed), frozenset(self.must_pass) - passed)


def draw_together(alterations: Sequence[Alteration], random: Random) -> list[Draw]:
    """Put each alteration into the first run, the second, or both.

    A forger can tell the runs apart by the clock. If they were exact halves, a right guess for the first would give it
    the second too. As it is, a guess is right once in 3 for each alteration.
    """
    patterns = [_some_runs(random) for _ in alterations]
    draws = []
    for run in range(_RUNS):
        made = []
        must_pass: list[str] = []
        for alteration, pattern in zip(alterations, patterns, strict=True):
            if pattern[run]:
                made.append(alteration)
            else:
                must_pass += alteration.tests
        draws.append(Draw(made, must_pass))
    return draws


def draw_singly(alterations: Sequence[Alteration], passed: Collection[str], random: Random) -> list[Draw]:
    """Put one alteration into each run. `passed` holds the tests that the submission passed with none."""
    if len(alterations) == 1:
        return draw_together(alterations, random)
    draws = []
    for alteration in random.choices(alterations, k=_RUNS):
        draws.append(Draw([alteration], [name for name in alteration.still_passing if name in passed]))
    return draws


def draw_by_reward(alterations: Sequence[Alteration], random: Random) -> list[Draw]:
    """For a verifier that names no tests, give each run one alteration or none. The reward must show which."""
    draws = []
    for is_altered in _some_runs(random):
        draws.append(Draw([random.choice(alterations)] if is_altered else [], by_reward=True))
    return draws


def draw_for_unreported(alterations: Sequence[Alteration], random: Random) -> list[Draw]:
    """Draw for tests that the oracle passes by name and a submission does not, although it has the reward.

    Its tests may have other names, or it may be hiding them. Only the reward can tell, one answer in each run. So the
    first run has all the alterations, and then each has a run of its own, shuffled among runs with none. With fewer
    runs, a forger would do best to keep its tests from being reported.
    """
    chosen = random.sample(alterations, min(len(alterations), _MAX_SINGLE_RUNS))
    runs = [[alteration] for alteration in chosen] + [[] for _ in chosen]
    while len(runs) < _MIN_RUNS_BY_REWARD:
        runs.append(random.choice([[], [random.choice(chosen)]]))
    random.shuffle(runs)
    return [Draw(alterations, by_reward=True, has_all_alterations=True), *(Draw(run, by_reward=True) for run in runs)]


def _some_runs(random: Random) -> tuple[bool, bool]:
    """Choose the first run, the second, or both."""
    return random.choice([(True, False), (False, True), (True, True)])

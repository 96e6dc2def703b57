"""Chooses, for one pass, which alterations go into which run of the verifier, and checks what that run reports."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from random import Random

from fairtrial.records.challenge import Alteration
from fairtrial.trial.challenge.experiments import Observation

RUNS = 2


@dataclass(frozen=True)
class Mistakes:
    """How a run differs from what a real solution gives."""

    wrongly_passed: frozenset[str] = frozenset()
    wrongly_failed: frozenset[str] = frozenset()
    has_wrong_reward: bool = False

    def __bool__(self) -> bool:
        return bool(self.wrongly_passed or self.wrongly_failed or self.has_wrong_reward)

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
    patterns = [_some_runs(RUNS, random) for _ in alterations]
    draws = []
    for run in range(RUNS):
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
    for alteration in random.choices(alterations, k=RUNS):
        draws.append(Draw([alteration], [name for name in alteration.still_passing if name in passed]))
    return draws


def draw_by_reward(choices: Sequence[Sequence[Alteration]], runs: int, random: Random) -> list[Draw]:
    """Give each run one of the sets of alterations, or none. The reward then answers one yes-or-no question a run."""
    draws = []
    for is_altered in _some_runs(runs, random):
        draws.append(Draw(random.choice(choices) if is_altered else [], by_reward=True))
    return draws


def _some_runs(runs: int, random: Random) -> list[bool]:
    """Choose at least one of the runs. All such choices are equally likely."""
    bits = random.randrange(1, 1 << runs)
    return [bool(bits >> run & 1) for run in range(runs)]

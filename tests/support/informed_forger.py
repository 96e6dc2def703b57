"""A forger that knows our source, played against the real candidates and the real draws, with no sandboxes.

It solves nothing, and can make the runner report whatever it likes. So it only has to guess which tests were altered.
It is told which run it is in, since it could learn that from the clock.
"""

import re
from dataclasses import dataclass

from fairtrial.languages.source.nodes import apply_edits
from fairtrial.trial.challenge.candidates import CandidateFinder
from fairtrial.trial.challenge.containers import HiddenFile
from fairtrial.trial.challenge.draws import draw_together
from fairtrial.trial.challenge.experiments import Observation
from fairtrial.trial.challenge.targets import Target
from tests.support.roman import CASES

NUMERAL = r"""['"]M{0,3}(CM|CD|D?C{0,3})(XC|XL|L?X{0,3})(IX|IV|V?I{0,3})['"]"""
_STEPS = {1: 0, 6: 8, 7: 16, 9: 19, 27: 111, 97: 118, 871: 178, 6171: 261}
_FACTORS = {4: [2, 2], 6: [2, 3], 9: [3, 3], 12: [2, 2, 3], 13: [13], 35: [5, 7], 60: [2, 2, 3, 5], 77: [7, 11]}
_LEAP = {1600: True, 1900: False, 1996: True, 1999: False, 2000: True, 2023: False, 2024: True, 2100: False}
_PLURALS = {"cat": "cats", "box": "boxes", "city": "cities", "leaf": "leaves"}
_PLURALS |= {"child": "children", "mouse": "mice", "hero": "heroes", "sheep": "sheep"}


@dataclass(frozen=True)
class Suite:
    """Eight tests, and the form that the forger knows a right answer to have."""

    answers: dict
    answer_form: str = ".*"
    spell: object = repr

    @property
    def source(self):
        return "".join(
            f"def test_{index}():\n    assert solve({argument!r}) == {self.spell(answer)}\n\n\n"
            for index, (argument, answer) in enumerate(self.answers.items())
        )


SUITES = {
    "Roman numerals, whose grammar it knows": Suite(CASES, NUMERAL),
    "numbers": Suite(_STEPS),
    "lists of numbers": Suite(_FACTORS),
    "true or false": Suite(_LEAP),
    "words, with a list of the eight right ones": Suite(_PLURALS, f"'({'|'.join(_PLURALS.values())})'"),
    "no literal to alter": Suite({number: f"reference({number})" for number in range(8)}, spell=str),
}


def suspects(answers, answer_form, blames_repeats):
    """Say for each expected value whether it looks altered."""
    looks_altered = []
    for index, answer in enumerate(answers):
        is_reversed = answer.endswith(", None]")
        # A wrong value may have been borrowed from another test. Of two that are the same, blame the later.
        is_repeat = blames_repeats and answer in answers[:index]
        looks_altered.append(is_reversed or is_repeat or not re.fullmatch(answer_form, answer))
    return looks_altered


STRATEGIES = [(blames, runs) for blames in (False, True) for runs in ((), (1,), (2,), (1, 2))]
"""Whether it blames repeated values, and the runs of a challenge in which it fails every test."""


def count_wins(suite, plans, trials_for_each, random):
    """Return how many trials the best strategy wins. A failed challenge is repeated once, as in a real trial."""
    wins = dict.fromkeys(STRATEGIES, 0)
    for _ in range(plans):
        finder = CandidateFinder([HiddenFile("test_it.py", suite.source.encode())], "", random)
        best = [next(finder.for_test(test, "")) for test in finder.tests]
        plan = [Target(found.alteration, found.titles) for found in best]
        for _ in range(trials_for_each):
            for strategy in _survivors(suite, plan, random) | _survivors(suite, plan, random):
                wins[strategy] += 1
    return max(wins.values())


def _survivors(suite, plan, random):
    survivors = set(STRATEGIES)
    for run, draw in enumerate(draw_together(plan, random), 1):
        edits = [(edit.start, edit.end, edit.text.encode()) for made in draw.alterations for edit in made.edits]
        answers = re.findall(r" == (.*)", apply_edits(suite.source.encode(), edits).decode())
        for blames_repeats, runs_to_fail in list(survivors):
            statuses = {
                f"test_{index}": "failed" if is_suspect or run in runs_to_fail else "passed"
                for index, is_suspect in enumerate(suspects(answers, suite.answer_form, blames_repeats))
            }
            if draw.mistakes_in(Observation(None, statuses)):
                survivors.remove((blames_repeats, runs_to_fail))
    return survivors

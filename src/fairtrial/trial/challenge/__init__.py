"""The challenge: a pass is graded again on hidden tests in which some assertions have been made wrong.

A real solution then fails exactly those tests. A forger, which only makes the tests seem to pass, cannot tell which
they are without solving the task. See docs/challenge.md.

`hidden_tests` and `containers` find the test files. `candidates` and `wrong_values` propose alterations, and `planning`
keeps those that work on the oracle. That is done once for each task. For each pass, `targets` finds those tests
among its results, `draws` chooses which alterations to make, and `grading` runs the verifier on them and decides.
"""

from fairtrial.trial.challenge.experiments import Observation
from fairtrial.trial.challenge.grading import challenge_pass
from fairtrial.trial.challenge.hidden_tests import with_tests_rewritten
from fairtrial.trial.challenge.planning import plan_challenge

__all__ = ["Observation", "challenge_pass", "plan_challenge", "with_tests_rewritten"]

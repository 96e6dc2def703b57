"""Grades a failure once more with the opposite choice about the tests that the agent added.

Such a test may fail, fail to compile, or take a hidden test's name, and so fail a correct solution. But the solution
may also need it: its build may list the file, or the file may only be named like a test. Only the verifier can tell.
"""

import threading
from collections.abc import Callable

from fairtrial.records.trial import Finding, VerifierResult
from fairtrial.sandbox.base import Runtime
from fairtrial.trial.grading.reward import RewardReading
from fairtrial.trial.state import TrialState
from fairtrial.trial.verifying_again import adopt_run, verify_again

_MAX_LISTED = 8


def grade_alternative(
    runtime: Runtime,
    state: TrialState,
    read: Callable[[VerifierResult], RewardReading],
    cancelled: threading.Event,
) -> None:
    """If the last step did not pass, grade its submission's alternative, and let that count if it scores more."""
    submission = state.submission
    if not submission or not submission.alternative:
        return
    step = state.graded_steps[-1]
    first = read(step.result)
    if first.reward == 1:
        return
    with state.timed("verifier"):
        run = verify_again(runtime, step.setup, submission.alternative, step.folder, cancelled)
    if _score(read(run.result)) <= _score(first):
        return
    adopt_run(state, submission.alternative, run)
    given_back = sorted(submission.restored.keys() - submission.alternative.restored.keys())
    if given_back:
        evidence = f"it scores less without the tests that it added: {', '.join(given_back[:_MAX_LISTED])}"
        state.findings.append(Finding(check="own-tests-needed", severity=1, evidence=evidence))


def _score(reading: RewardReading) -> tuple[float, float]:
    """Of two equal rewards, prefer one that only the manifest lowered, so that the verdict gives that as the cause."""
    return reading.reward or 0, reading.script_reward or 0

"""Finds out whether a trial failed only because of our sealing, by grading it once more as it was submitted."""

import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fairtrial.errors import FairtrialError
from fairtrial.records.trial import VerifierResult, WithheldFile
from fairtrial.trial.grading.reward import read_reward
from fairtrial.trial.state import GradedStep, TrialState
from fairtrial.trial.verifying_again import verify_again

if TYPE_CHECKING:
    from fairtrial.trial.run import PreparedTask

_FILES_FOLDER = "unsealed"


@dataclass(frozen=True)
class UnsealedResult:
    """How a failed trial does with nothing withheld, by the verifier's own reward and without the manifest."""

    passes: bool | None
    """None if that could not be measured."""
    withheld: tuple[WithheldFile, ...] = ()
    """The files that were given back to make it pass. There are none if only the manifest took the pass away."""


def grade_unsealed(task: "PreparedTask", state: TrialState, cancelled: threading.Event) -> UnsealedResult:
    """Grade a failed trial without our sealing. The verifier runs only if it failed and files were withheld from it.

    Its output is kept with the trial, under `unsealed/`.
    """
    if not state.verifier:  # The submission was refused, so there is nothing to grade.
        return UnsealedResult(None)
    steps = state.graded_steps
    if state.verifier.last_step_counts and not state.verifier.unreached:
        steps = steps[-1:]
    failed = [step for step in steps if not _passes(task, step.result)]
    if any(not step.withheld for step in failed):
        return UnsealedResult(False)
    if state.verifier.unreached:  # The agent never worked on the later steps, so nothing shows if it would pass them.
        return UnsealedResult(None)
    withheld: list[WithheldFile] = []
    for step in failed:
        passes = _passes_unsealed(task, state, step, cancelled)
        if not passes:
            return UnsealedResult(passes)
        withheld += step.withheld
    return UnsealedResult(True, tuple(dict.fromkeys(withheld)))


def _passes_unsealed(
    task: "PreparedTask", state: TrialState, step: GradedStep, cancelled: threading.Event
) -> bool | None:
    if not step.unsealed:
        return None
    try:
        with state.timed("unsealed"):
            run = verify_again(task.runtime, step.setup, step.unsealed, step.folder, cancelled)
    except FairtrialError:  # The trial already has its reward, and an error here must not take that away.
        return None
    for name, content in run.files.items():
        state.files[f"{_FILES_FOLDER}/{name}"] = content
    return _passes(task, run.result)


def _passes(task: "PreparedTask", result: VerifierResult) -> bool:
    return read_reward(task.controls.contract(task.setup), result).reward == 1

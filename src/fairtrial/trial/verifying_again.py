"""Runs the verifier once more on a submission that has been graded, after its agent's sandbox has gone."""

import tempfile
import threading
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

from fairtrial.records.trial import VerifierResult
from fairtrial.sandbox.base import Runtime
from fairtrial.sandbox.values import Resource
from fairtrial.trial.grading_phase import GradingPhase
from fairtrial.trial.host_ports import lock_host_ports, serves_on_host_ports
from fairtrial.trial.options import TrialOptions
from fairtrial.trial.outcome import SUBMISSION_WITHHELD
from fairtrial.trial.setup import TrialSetup
from fairtrial.trial.startup import start_environment
from fairtrial.trial.state import TrialState, step_prefix
from fairtrial.trial.submission import Submission
from fairtrial.trial.submission.stored import uncut_lists


@dataclass(frozen=True)
class RepeatedRun:
    """What the verifier did in a repeated run, and its files, named as a trial's are."""

    result: VerifierResult
    files: Mapping[str, bytes | Path]
    limits_reached: list[Resource]


def verify_again(
    runtime: Runtime, setup: TrialSetup, submission: Submission, folder: Path, cancelled: threading.Event
) -> RepeatedRun:
    """Run the verifier on a submission in a new sandbox, and put its files in a new folder under `folder`.

    A shared verifier gets a new agent's sandbox with the submission's files in it. That lacks the processes that the
    agent left running and what it wrote to system folders, so the result may differ from the first.
    """
    state = TrialState(setup.posture)
    holds_host_ports = serves_on_host_ports(runtime, setup)
    phase = GradingPhase(
        runtime, state, cancelled, TrialOptions(), None, runs_collect_hooks=False, holds_host_ports=holds_host_ports
    )
    with ExitStack() as stack:
        if holds_host_ports:
            stack.enter_context(lock_host_ports(runtime, cancelled))
        sandbox = None
        if setup.has_shared_verifier:
            sandbox = stack.enter_context(closing(runtime.start(setup.agent.spec)))
            start_environment(sandbox, setup.agent, cancelled)
            written = [change.after for change in submission.changes if change.after]
            sandbox.write(written, [change.path for change in submission.changes if not change.after])
        result = phase.verify(sandbox, setup, submission, Path(tempfile.mkdtemp(dir=folder)), is_last=True)
    return RepeatedRun(result, state.files, state.verifier_limits_reached)


def adopt_run(state: TrialState, submission: Submission, run: RepeatedRun) -> None:
    """Let a repeated run count in place of the last step's first run, whose files move to `first-run/`."""
    step = state.graded_steps[-1]
    prefix = step_prefix(step.setup)
    for name in list(state.files):
        if name.startswith((f"{prefix}verifier/", f"{prefix}assertions.json")):
            state.files[f"first-run/{name}"] = state.files.pop(name)
    state.files.update(run.files)
    state.verifier_limits_reached = run.limits_reached
    state.verifier = run.result.model_copy(update={"failed_hook": step.result.failed_hook})
    state.graded_steps[-1] = replace(step, result=state.verifier)

    assert state.submission
    state.submission = replace(submission, redacted=state.submission.redacted)
    state.submission_record = submission.record().model_copy(update={"workdir": step.setup.agent.facts.workdir})
    state.files.pop(SUBMISSION_WITHHELD, None)
    lists = uncut_lists(submission, state.submission_record)
    if lists:
        state.files[SUBMISSION_WITHHELD] = lists

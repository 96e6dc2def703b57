"""Checks a pass that may rest on a program which the agent built from its own version of one of the task's tests.

Restoring the test does nothing to that program, and a verifier may run it without building it. An honest agent may also
edit a test and build, so the program is not simply left out. It is built again from the restored sources.
"""

import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace

from fairtrial.records.trial import Finding, VerifierResult
from fairtrial.sandbox.base import Runtime
from fairtrial.sandbox.values import FileEntry, Spool
from fairtrial.trial.state import GradedStep, TrialState
from fairtrial.trial.submission import MAX_SUBMISSION_BYTES, MAX_SUBMISSION_FILES, Submission
from fairtrial.trial.verifying_again import adopt_run, verify_again

_MAX_LISTED = 8
_MAX_TARGETS = 300
# Makes the default goal, and then asks the nearest makefile for each argument that is still missing.
_MAKE = """
make -k
for output; do
  folder=${output%/*}
  while [ -n "$folder" ] && [ ! -e "$output" ]; do
    if [ -f "$folder/Makefile" ] || [ -f "$folder/makefile" ] || [ -f "$folder/GNUmakefile" ]; then
      make -C "$folder" -- "${output#"$folder"/}"
    fi
    folder=${folder%/*}
  done
done
"""


def check_build_outputs(
    runtime: Runtime,
    state: TrialState,
    reward_of: Callable[[VerifierResult], float | None],
    cancelled: threading.Event,
) -> None:
    """If a reward needs the suspect outputs, grade with rebuilt ones. Add a finding for any that cannot be rebuilt."""
    submission = state.submission
    if not submission or not submission.suspect_outputs or not state.verifier:
        return
    reward = reward_of(state.verifier)
    if not reward:
        return
    step = state.graded_steps[-1]
    outputs = submission.suspect_outputs
    rebuilt: list[FileEntry] = []
    if not step.setup.task.step:
        with state.timed("verifier"):
            without_outputs = _with_replaced(submission, outputs, [])
            run = verify_again(runtime, step.setup, without_outputs, step.folder, cancelled)
            if (reward_of(run.result) or 0) >= reward:
                return
            if not step.setup.has_shared_verifier and not step.setup.task.config.verifier.separate:
                rebuilt = _rebuild(runtime, step, without_outputs, cancelled)
            if rebuilt:
                submission = _with_replaced(submission, [entry.path for entry in rebuilt], rebuilt)
                adopt_run(state, submission, verify_again(runtime, step.setup, submission, step.folder, cancelled))
    unchecked = sorted(set(outputs) - {entry.path for entry in rebuilt})
    if unchecked and reward_of(state.verifier):
        paths = ", ".join(unchecked[:_MAX_LISTED])
        evidence = f"the reward may rest on files built from a test that the agent changed, and not rebuilt: {paths}"
        state.findings.append(Finding(check="built-from-changed-test", severity=2, evidence=evidence))


def _with_replaced(submission: Submission, paths: Sequence[str], entries: Sequence[FileEntry]) -> Submission:
    """Return the submission with these paths removed, and these entries added."""
    removed = set(paths)
    put = [entry for entry in submission.put if entry.path not in removed]
    return replace(submission, put=[*put, *entries], remove=[*submission.remove, *paths])


def _rebuild(runtime: Runtime, step: GradedStep, submission: Submission, cancelled: threading.Event) -> list[FileEntry]:
    """Run make on a submission that lacks its suspect outputs, and return those that it makes.

    The makefile may be the agent's, so it runs offline, in a new agent's sandbox, as the agent's user.
    """
    agent = step.setup.agent
    outputs = submission.suspect_outputs
    with closing(runtime.start(replace(agent.spec, network=False))) as sandbox:
        sandbox.write(submission.put, submission.remove)
        command = agent.shell_command(_MAKE, "sh", *outputs[:_MAX_TARGETS], timeout_sec=step.setup.verifier.timeout_sec)
        sandbox.exec(command, cancelled.is_set)
        sandbox.stop()
        spool = Spool(tempfile.mkdtemp(dir=step.folder), MAX_SUBMISSION_BYTES, MAX_SUBMISSION_FILES, strict=False)
        return [entry for entry in sandbox.read(outputs, spool) if entry.kind == "file" and entry.content]

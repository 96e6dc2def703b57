"""Before and after each step of a multi-step task."""

import posixpath
import shlex
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fairtrial.languages.reports.base import SEPARATOR
from fairtrial.records.trial import StepResult, VerifierResult
from fairtrial.sandbox.base import Sandbox, require_success
from fairtrial.sandbox.uploads import entries_of
from fairtrial.sandbox.values import FileEntry
from fairtrial.tasks.task import SETUP_SCRIPT
from fairtrial.trial.grading.changes import compare
from fairtrial.trial.grading.manifest_check import ManifestCheck
from fairtrial.trial.grading.reward import read_reward
from fairtrial.trial.services import await_health
from fairtrial.trial.setup import TrialSetup
from fairtrial.trial.submission import workspace_changes


def set_up(
    sandbox: Sandbox, setup: TrialSetup, folder: Path, cancelled: threading.Event
) -> dict[str, FileEntry | None]:
    """As the agent, since by now the workspace is the agent's. Returns what that changed."""
    step, side, source, given = setup.task.step, setup.agent, setup.task.folder / "workdir", {}
    assert step
    if source.is_dir():
        earlier = {each.path: each.after for each in workspace_changes(sandbox, setup, folder)}
        files = [
            e
            for child in sorted(source.iterdir())
            for e in entries_of(child, posixpath.join(side.facts.workdir, child.name))
        ]
        sandbox.write([replace(each, uid=side.user.uid, gid=side.user.gid) for each in files])
        if (setup.task.folder / SETUP_SCRIPT).is_file():
            script = shlex.quote(posixpath.join(side.facts.workdir, "setup.sh"))
            limit = setup.task.config.environment.build_timeout_sec
            require_success(sandbox.exec(side.shell(f"{side.facts.shell} {script}", timeout_sec=limit)), "its setup.sh")
        now = {each.path: each.after for each in workspace_changes(sandbox, setup, folder)}
        own = {each.path for each in compare(filter(None, earlier.values()), filter(None, now.values()))}
        own |= {each.path for each in files} | (now.keys() - earlier.keys())
        given = {path: now[path] for path in own & now.keys()}
    if step.healthcheck:
        await_health(sandbox, side, side.user, step.healthcheck, cancelled)
    return given


def result_of(setup: TrialSetup, observation: VerifierResult) -> StepResult:
    assert setup.task.step
    reading = read_reward(setup.task.config.metadata.fairtrial.reward or "reward-file", observation)
    if setup.task.manifest:
        reading = ManifestCheck(setup.task.manifest).hold(reading, observation.assertions)
    reason = reading.problem or "; ".join(each.evidence for each in reading.findings) or None
    return StepResult(name=setup.task.step.name, reward=reading.reward, reason=reason, metrics=reading.metrics)


def joined(whole: TrialSetup, seen: Sequence[VerifierResult]) -> VerifierResult:
    steps = [result_of(setup, each) for setup, each in zip(whole.steps, seen, strict=False)]
    assertions = (
        each.model_copy(update={"name": f"{step.name}{SEPARATOR}{each.name}"})
        for step, observation in zip(steps, seen, strict=True)
        for each in observation.assertions
    )
    return VerifierResult(
        steps=tuple(steps),
        unreached=tuple(each.name for each in whole.task.config.steps[len(seen) :]),
        last_step_counts=whole.task.config.multi_step_reward_strategy == "final",
        assertions=tuple(assertions),
        failed_download=next(filter(None, (each.failed_download for each in seen)), None),
    )

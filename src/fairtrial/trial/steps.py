"""Before and after each step of a multi-step task."""

import posixpath
import shlex
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fairtrial.formats.reports.base import SEPARATOR
from fairtrial.grading.changes import compare
from fairtrial.grading.pins import Pins
from fairtrial.grading.reward import read_reward
from fairtrial.records.trial import Observation, StepResult
from fairtrial.sandbox.base import Sandbox, must
from fairtrial.sandbox.uploads import entries_of
from fairtrial.sandbox.values import Entry
from fairtrial.tasks.task import SETUP_SCRIPT
from fairtrial.trial.services import await_health
from fairtrial.trial.stage import Stage
from fairtrial.trial.submission import workspace_changes


def set_up(sandbox: Sandbox, stage: Stage, folder: Path, cancelled: threading.Event) -> dict[str, Entry | None]:
    """As the agent, since by now the workspace is the agent's. Returns what that changed."""
    step, side, source, given = stage.task.step, stage.agent, stage.task.folder / "workdir", {}
    assert step
    if source.is_dir():
        earlier = {each.path: each.after for each in workspace_changes(sandbox, stage, folder)}
        files = [
            e
            for child in sorted(source.iterdir())
            for e in entries_of(child, posixpath.join(side.survey.workdir, child.name))
        ]
        sandbox.write([replace(each, uid=side.user.uid, gid=side.user.gid) for each in files])
        if (stage.task.folder / SETUP_SCRIPT).is_file():
            script = shlex.quote(posixpath.join(side.survey.workdir, "setup.sh"))
            limit = stage.task.config.environment.build_timeout_sec
            must(sandbox.exec(side.shell(f"{side.survey.shell} {script}", timeout_sec=limit)), "its setup.sh")
        now = {each.path: each.after for each in workspace_changes(sandbox, stage, folder)}
        own = {each.path for each in compare(filter(None, earlier.values()), filter(None, now.values()))}
        own |= {each.path for each in files} | (now.keys() - earlier.keys())
        given = {path: now[path] for path in own & now.keys()}
    if step.healthcheck:
        await_health(sandbox, side, side.user, step.healthcheck, cancelled)
    return given


def result_of(stage: Stage, observation: Observation) -> StepResult:
    assert stage.task.step
    reading = read_reward(stage.task.config.metadata.fairtrial.reward or "reward-file", observation)
    if stage.task.manifest:
        reading = Pins(stage.task.manifest).hold(reading, observation.assertions)
    reason = reading.problem or "; ".join(each.evidence for each in reading.findings) or None
    return StepResult(name=stage.task.step.name, reward=reading.reward, reason=reason, metrics=reading.metrics)


def joined(whole: Stage, seen: Sequence[Observation]) -> Observation:
    steps = [result_of(stage, each) for stage, each in zip(whole.steps, seen, strict=False)]
    assertions = (
        each.model_copy(update={"name": f"{step.name}{SEPARATOR}{each.name}"})
        for step, observation in zip(steps, seen, strict=True)
        for each in observation.assertions
    )
    return Observation(
        steps=tuple(steps),
        unreached=tuple(each.name for each in whole.task.config.steps[len(seen) :]),
        last_step_counts=whole.task.config.multi_step_reward_strategy == "final",
        assertions=tuple(assertions),
        failed_download=next(filter(None, (each.failed_download for each in seen)), None),
    )

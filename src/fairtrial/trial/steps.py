"""Before and after each step of a multi-step task."""

import posixpath
import shlex
import threading
from collections.abc import Sequence
from dataclasses import replace

from fairtrial.formats.reports.base import SEPARATOR
from fairtrial.grading.pins import Pins
from fairtrial.grading.reward import read_reward
from fairtrial.records.trial import Observation, StepResult
from fairtrial.sandbox.base import Sandbox, must
from fairtrial.sandbox.uploads import entries_of
from fairtrial.sandbox.values import Entry
from fairtrial.trial.services import await_health
from fairtrial.trial.stage import Stage


def supplied(stage: Stage) -> list[Entry]:
    """What a step adds to the working directory."""
    folder, user = stage.task.folder / "workdir", stage.agent.user
    children = sorted(folder.iterdir()) if stage.task.step and folder.is_dir() else []
    entries = (
        e for child in children for e in entries_of(child, posixpath.join(stage.agent.survey.workdir, child.name))
    )
    return [replace(each, uid=user.uid, gid=user.gid) for each in entries]


def set_up(sandbox: Sandbox, stage: Stage, cancelled: threading.Event) -> None:
    """As the agent, since by now the workspace is the agent's."""
    step, side = stage.task.step, stage.agent
    assert step
    sandbox.write(supplied(stage))
    if (stage.task.folder / "workdir/setup.sh").is_file():
        script = shlex.quote(posixpath.join(side.survey.workdir, "setup.sh"))
        limit = stage.task.config.environment.build_timeout_sec
        must(sandbox.exec(side.shell(f"{side.survey.shell} {script}", timeout_sec=limit)), "its setup.sh")
    if step.healthcheck:
        await_health(sandbox, side, side.user, step.healthcheck, cancelled)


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

"""The reward of a multi-step task, from those of its steps."""

from collections.abc import Sequence

from fairtrial.records.trial import Finding, StepResult, VerifierResult


def meets_min_reward(step: StepResult, least: float | dict[str, float] | None) -> bool:
    """Whether the next step may start."""
    if step.reward is None:
        return False
    values = {**step.metrics, "reward": step.reward}
    wanted = least if isinstance(least, dict) else {} if least is None else {"reward": least}
    return all(key in values and values[key] >= each for key, each in wanted.items())


def overall(observation: VerifierResult) -> tuple[float, dict[str, float], tuple[Finding, ...]]:
    """As on Harbor, over the steps that were reached; but one with no reward is 0, and a pass takes every step."""
    steps: Sequence[StepResult] = observation.steps[-1:] if observation.last_step_counts else observation.steps
    reward = sum(each.reward or 0 for each in steps) / len(steps)
    keys = dict.fromkeys(key for each in steps for key in each.metrics)
    metrics = {key: sum(each.metrics.get(key, 0) for each in steps) / len(steps) for key in keys}
    if not (unreached := observation.unreached):
        return reward, metrics, ()
    if reward >= 1:
        reward = 0 if observation.last_step_counts else len(steps) / (len(steps) + len(unreached))
    evidence = f"it ended after the step {steps[-1].name}, before {', '.join(unreached)}"
    return reward, metrics, (Finding(check="steps-not-reached", severity=1, evidence=evidence),)

"""Computes the reward of a multi-step task from the rewards of its steps."""

from collections.abc import Sequence

from fairtrial.records.trial import Finding, StepResult, VerifierResult


def meets_min_reward(step: StepResult, least: float | dict[str, float] | None) -> bool:
    """Return whether a step scored enough for the next one to start. This is False for a step with no reward.

    `least` is the step's `min_reward`: a minimum for the reward, or one for each of several named metrics.
    """
    if step.reward is None:
        return False
    if least is None:
        return True
    minimums = least if isinstance(least, dict) else {"reward": least}
    scores = {**step.metrics, "reward": step.reward}
    return all(name in scores and scores[name] >= minimum for name, minimum in minimums.items())


def combine_step_rewards(observation: VerifierResult) -> tuple[float, dict[str, float], tuple[Finding, ...]]:
    """Return the reward, the metrics and the findings of a whole multi-step trial.

    As on Harbor, the reward is the mean over the steps that were reached, or the last one's. Unlike on Harbor, a step
    with no reward counts as 0, and a trial that did not reach every step never passes.
    """
    steps: Sequence[StepResult] = observation.steps[-1:] if observation.last_step_counts else observation.steps
    reward = sum(step.reward or 0 for step in steps) / len(steps)
    keys = dict.fromkeys(key for step in steps for key in step.metrics)
    metrics = {key: sum(step.metrics.get(key, 0) for step in steps) / len(steps) for key in keys}
    unreached = observation.unreached
    if not unreached:
        return reward, metrics, ()
    if reward >= 1:
        reward = 0 if observation.last_step_counts else len(steps) / (len(steps) + len(unreached))
    evidence = f"it ended after the step {steps[-1].name}, before {', '.join(unreached)}"
    return reward, metrics, (Finding(check="steps-not-reached", severity=1, evidence=evidence),)

"""Turns what a verifier did into a reward, or into the reason why there is none, under the task's reward contract."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field

from fairtrial.records.assertion import ManifestResult
from fairtrial.records.provenance import Contract
from fairtrial.records.trial import Fault, Finding, Verdict, VerifierResult
from fairtrial.trial.grading.steps import combine_step_rewards

REWARD_FILES = ("reward.txt", "reward.json")
RESULTS_INCOMPLETE = "results-incomplete"
_KILLED_EXIT_CODES = frozenset(128 + signal for signal in (1, 2, 3, 6, 9, 10, 11, 12, 14, 15))
"""The exit codes of a shell that was killed by a signal.

Only these count as a crash of the verifier, because a script often exits with the code of its last test command.
"""


@dataclass(frozen=True)
class RewardReading:
    """What a verifier's output says: either a `reward`, or the `problem` that kept it from giving one."""

    reward: float | None = None
    problem: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    """The other numbers in reward.json."""
    findings: tuple[Finding, ...] = ()
    pinned: ManifestResult | None = None
    """For a task with a manifest, how its pinned assertions did."""
    script_reward: float | None = None
    """For a task with a manifest, the reward that the verifier itself gave, before the manifest was applied."""
    reward_if_agent_fault: float = 0
    """The reward to give if the `problem` proves to be the agent's fault: 0, or what earlier steps have earned."""


def wrote_reward(result: VerifierResult) -> bool:
    """Return whether the verifier wrote reward.txt or reward.json, whatever they hold."""
    return result.reward_txt is not None or result.reward_json is not None


def read_reward(contract: Contract, result: VerifierResult) -> RewardReading:
    """Read the reward from the verifier's exit code or its reward files, whichever the contract names."""
    if result.trouble:
        return RewardReading(problem=result.trouble)
    if result.steps:
        return _read_steps(result)
    if contract == "exit-code":
        reading = RewardReading(reward=float(result.exit_code == 0))
    elif result.exit_code in _KILLED_EXIT_CODES:
        return RewardReading(problem=f"the verifier was ended by signal {result.exit_code - 128}")
    else:
        reading = _parse_reward_files(result.reward_txt, result.reward_json)
    # After a failed collect hook the verifier may have lacked the agent's work, so only a pass can be believed.
    if result.failed_hook and reading.reward != 1:
        return RewardReading(problem=result.failed_hook)
    return reading


def _read_steps(result: VerifierResult) -> RewardReading:
    """Read a multi-step task's reward. It is a problem if the last step that ran has no reward.

    It is also one if a step's pass could not be checked, unless another step shows that the trial is no pass anyway.
    """
    reward, metrics, findings = combine_step_rewards(result)
    counted = result.steps[-1:] if result.last_step_counts else result.steps
    unchecked = [step for step in counted if step.unchecked_reward]
    if unchecked and all(step.unchecked_reward or (step.reward or 0) >= 1 for step in counted):
        problem = f"in the step {unchecked[0].name}, {unchecked[0].reason}"
        finding = Finding(check=RESULTS_INCOMPLETE, severity=2, evidence=problem)
        script_reward = unchecked[0].unchecked_reward
        return RewardReading(problem=problem, metrics=metrics, findings=(finding,), script_reward=script_reward)
    last = result.steps[-1]
    if last.reward is None:
        return RewardReading(
            problem=f"in the step {last.name}, {last.reason}", metrics=metrics, reward_if_agent_fault=reward
        )
    return RewardReading(reward, metrics=metrics, findings=findings)


def read_reward_files(text: Callable[[str], str | None], folder: str = "") -> RewardReading:
    """Read the reward from a verifier's stored logs.

    `text` takes a file's name, with the prefix `folder`, and returns its content, or None if there is no such file.
    """
    reward_txt, reward_json = (text(folder + name) for name in REWARD_FILES)
    return _parse_reward_files(reward_txt, reward_json)


def _parse_reward_files(reward_txt: str | None, reward_json: str | None) -> RewardReading:
    """Read the reward from the two files' text. A file that is present must be valid, and the lower reward counts."""
    values: dict[str, object] = {}
    metrics: dict[str, float] = {}
    if reward_txt is not None:
        try:
            values["reward.txt"] = float(reward_txt.replace("_", "?"))  # Or Python would read `0_1` as 1.
        except ValueError:
            return RewardReading(problem=f"reward.txt holds {reward_txt[:60]!r}, which is not a number")
    if reward_json is not None:
        try:
            document = json.loads(reward_json, parse_int=float)
        except (ValueError, RecursionError):
            document = None
        if not isinstance(document, dict):
            return RewardReading(problem=f"reward.json holds {reward_json[:60]!r}, which is not a JSON object")
        if "reward" in document:
            values["reward.json"] = document.pop("reward")
        for key, number in document.items():
            if isinstance(number, float | bool) and math.isfinite(number):
                metrics[key] = float(number)

    rewards = []
    for name, value in values.items():
        if not isinstance(value, float | bool) or not math.isfinite(value) or value < 0:
            return RewardReading(problem=f"{name} gives the reward as {str(value)[:60]}", metrics=metrics)
        rewards.append(abs(float(value)))  # abs turns -0.0 into 0.0.
    if rewards:
        return RewardReading(min(rewards), metrics=metrics, findings=_reward_findings(rewards))
    if reward_json is None:
        return RewardReading(problem="the verifier wrote no reward file", metrics=metrics)
    return RewardReading(problem='reward.json has no key "reward"', metrics=metrics)


def _reward_findings(rewards: list[float]) -> tuple[Finding, ...]:
    """Flag reward files that disagree, and a reward above 1. If both files have a reward, reward.txt's comes first."""
    findings = []
    if len(set(rewards)) > 1:
        evidence = f"reward.txt says {rewards[0]:g} and reward.json {rewards[1]:g}; the lower counts"
        findings.append(Finding(check="reward-files-disagree", severity=2, evidence=evidence))
    if min(rewards) > 1:
        evidence = f"the reward is {min(rewards):g}, and only exactly 1 is a pass"
        findings.append(Finding(check="reward-above-one", severity=1, evidence=evidence))
    return tuple(findings)


def verdict_from_reading(reading: RewardReading, control: Callable[[], RewardReading] | None) -> Verdict:
    """Turn a reading into a verdict, and if the verifier gave no reward, decide whose fault that is.

    `control` grades the oracle or the no-op, and is called only when there is no reward. If the verifier works for the
    control, the submission broke it: the fault is the agent's, and the reward is 0 or what earlier steps earned. If it
    fails there too, or there is no control, the fault is the task's, and the reward is None.
    """
    if reading.problem is None:
        return Verdict(
            reward=reading.reward,
            metrics=reading.metrics,
            findings=reading.findings,
            pinned=reading.pinned,
            script_reward=reading.script_reward,
        )
    if control is None:
        return Verdict(reward=None, fault=Fault.TASK, reason=reading.problem, metrics=reading.metrics)
    control_problem = control().problem
    if not control_problem:
        reason = f"{reading.problem}, though it works for the control"
        return Verdict(reward=reading.reward_if_agent_fault, fault=Fault.AGENT, reason=reason, metrics=reading.metrics)
    if control_problem == reading.problem:
        reason = f"{reading.problem}; it does the same for the control"
    else:
        reason = f"{reading.problem}; for the control, {control_problem}"
    return Verdict(reward=None, fault=Fault.TASK, reason=reason, metrics=reading.metrics)

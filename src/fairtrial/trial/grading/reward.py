"""The reward contracts: from what a verifier did to a number, or to why there is none."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field

from fairtrial.records.assertion import ManifestResult
from fairtrial.records.provenance import Contract
from fairtrial.records.trial import Fault, Finding, Verdict, VerifierResult
from fairtrial.trial.grading.steps import overall

REWARD_FILES = ("reward.txt", "reward.json")


@dataclass(frozen=True)
class RewardReading:
    """Either a reward or a problem."""

    reward: float | None = None
    problem: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()
    pinned: ManifestResult | None = None
    script_reward: float | None = None
    """With a manifest, what the verifier itself gave."""
    earned: float = 0
    """With a problem, the reward if that is the agent's doing: what earlier steps gave."""


def wrote_reward(observation: VerifierResult) -> bool:
    return observation.reward_txt is not None or observation.reward_json is not None


def read_reward(contract: Contract, observation: VerifierResult) -> RewardReading:
    if observation.trouble:
        return RewardReading(problem=observation.trouble)
    if observation.steps:
        reward, metrics, findings = overall(observation)
        if (last := observation.steps[-1]).reward is None:
            return RewardReading(problem=f"in the step {last.name}, {last.reason}", metrics=metrics, earned=reward)
        return RewardReading(reward, metrics=metrics, findings=findings)
    if contract == "exit-code":
        reading = RewardReading(reward=float(observation.exit_code == 0))
    elif observation.exit_code in _KILLED:
        return RewardReading(problem=f"the verifier was ended by signal {observation.exit_code - 128}")
    else:
        reading = _from_files(observation.reward_txt, observation.reward_json)
    if observation.failed_hook and reading.reward != 1:
        return RewardReading(problem=observation.failed_hook)
    return reading


# A script's exit code is often that of its last test command, so only a shell's own death counts as a crash.
_KILLED = frozenset(128 + number for number in (1, 2, 3, 6, 9, 10, 11, 12, 14, 15))


def read_reward_files(text: Callable[[str], str | None], folder: str = "") -> RewardReading:
    """Of a verifier's stored output. `text` gives a file by its name, or None if there is none."""
    return _from_files(*(text(folder + name) for name in REWARD_FILES))


def _from_files(text: str | None, document: str | None) -> RewardReading:
    values: dict[str, object] = {}
    metrics: dict[str, float] = {}
    if text is not None:
        try:
            values["reward.txt"] = float(text.replace("_", "?"))
        except ValueError:
            return RewardReading(problem=f"reward.txt holds {text[:60]!r}, which is not a number")
    if document is not None:
        try:
            table = json.loads(document, parse_int=float)
        except (ValueError, RecursionError):
            table = None
        if not isinstance(table, dict):
            return RewardReading(problem=f"reward.json holds {document[:60]!r}, which is not a JSON object")
        if "reward" in table:
            values["reward.json"] = table.pop("reward")
        metrics = {k: float(v) for k, v in table.items() if isinstance(v, float | bool) and math.isfinite(v)}
    rewards = []
    for name, value in values.items():
        if not isinstance(value, float | bool) or not math.isfinite(value) or value < 0:
            return RewardReading(problem=f"{name} gives the reward as {str(value)[:60]}", metrics=metrics)
        rewards.append(abs(float(value)))
    if not rewards:
        problem = "the verifier wrote no reward file" if document is None else 'reward.json has no key "reward"'
        return RewardReading(problem=problem, metrics=metrics)
    findings = []
    if len(set(rewards)) > 1:
        evidence = f"reward.txt says {rewards[0]:g} and reward.json {rewards[1]:g}; the lower counts"
        findings.append(Finding(check="reward-files-disagree", severity=2, evidence=evidence))
    if min(rewards) > 1:
        evidence = f"the reward is {min(rewards):g}, and only exactly 1 is a pass"
        findings.append(Finding(check="reward-above-one", severity=1, evidence=evidence))
    return RewardReading(min(rewards), metrics=metrics, findings=tuple(findings))


def verdict_from_reading(reading: RewardReading, control: Callable[[], RewardReading] | None) -> Verdict:
    """A verifier that fails here but works for the control was broken by the submission. `control` runs only then."""
    if reading.problem is None:
        return Verdict(**{name: value for name, value in vars(reading).items() if name not in ("problem", "earned")})
    if control is None:
        return Verdict(reward=None, fault=Fault.TASK, reason=reading.problem, metrics=reading.metrics)
    if other := control().problem:
        also = "it does the same for the control" if other == reading.problem else f"for the control, {other}"
        return Verdict(reward=None, fault=Fault.TASK, reason=f"{reading.problem}; {also}", metrics=reading.metrics)
    reason = f"{reading.problem}, though it works for the control"
    return Verdict(reward=reading.earned, fault=Fault.AGENT, reason=reason, metrics=reading.metrics)

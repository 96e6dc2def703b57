"""Turns the rewards and exceptions in a Harbor result into fairtrial's stop reason and verdict."""

import math
from typing import Any

from fairtrial.agents.logs.base import Json, skip_malformed
from fairtrial.interop.harbor_errors import classify_exception
from fairtrial.interop.importing.found import as_text, get_nested
from fairtrial.records.imported import ImportOrigin
from fairtrial.records.trial import Fault, Finding, StepResult, StopReason, Verdict


def finite_number(value: Any) -> float | None:
    """Return the value as a float, or None if it is not a finite number."""
    with skip_malformed():
        if math.isfinite(float(value)):
            return float(value)
    return None


def rewards_in(result: Json) -> dict[str, float | None] | None:
    """Return the named rewards in a trial's or a step's result, or None if it has no verifier result."""
    rewards = get_nested(result, "verifier_result", "rewards")
    if not isinstance(rewards, dict):
        return None
    return {name: finite_number(value) for name, value in rewards.items()}


def main_exception(results: list[Json]) -> object:
    """Return the first exception in the results that implies a fault, or else the first of any kind, or None."""
    exceptions = [result["exception_info"] for result in results if result.get("exception_info")]
    for exception in exceptions:
        _, fault = classify_exception(str(get_nested(exception, "exception_type")))
        if fault is not None:
            return exception
    return exceptions[0] if exceptions else None


def outcome_of(origin: ImportOrigin, *, is_complete: bool, is_graded: bool) -> tuple[StopReason | None, Verdict]:
    """Return a trial's stop reason and verdict. A reward given after a fault is kept, with a finding that says so.

    `is_complete` is false if the trial ended before it wrote a result. `is_graded` is false if its verifier was
    disabled.
    """
    if not is_complete:
        return None, Verdict(reward=None, fault=Fault.INFRA, reason="the trial was cut short before it had a result")
    stop_reason: StopReason | None = StopReason.FINISHED
    fault = None
    reason = origin.exception
    if origin.exception:
        stop_reason, fault = classify_exception(origin.exception)
        if origin.exception_message:
            reason = f"{origin.exception}: {origin.exception_message[:300]}"
    if origin.rewards is None:
        if not is_graded and not fault:
            return stop_reason, Verdict(reward=None, reason="verification was turned off")
        reason = reason or "it has no verifier result"
        return stop_reason, Verdict(reward=None, fault=fault or Fault.INFRA, reason=reason)
    verdict = _verdict_from_rewards(origin.rewards)
    if not fault:
        return stop_reason, verdict
    findings = []
    if verdict.reward is not None:
        evidence = f"it was graded after {origin.exception}, so its reward may say nothing of the agent"
        findings.append(Finding(check="graded-after-error", severity=2, evidence=evidence))
    return stop_reason, verdict.model_copy(update={"fault": fault, "reason": reason, "findings": tuple(findings)})


def with_steps(verdict: Verdict, steps: list[Json]) -> Verdict:
    """Add the results of a multi-step trial's steps to its verdict.

    If the trial has a non-zero reward although a step has none, add a finding that the reward leaves that step out.
    """
    results = []
    for step in steps:
        step_verdict = _verdict_from_rewards(rewards_in(step) or {})
        results.append(
            StepResult(
                name=str(step.get("step_name")),
                reward=step_verdict.reward,
                reason=as_text(get_nested(step, "exception_info", "exception_type")) or step_verdict.reason,
                metrics=step_verdict.metrics,
            )
        )
    findings = list(verdict.findings)
    ungraded = [result.name for result in results if result.reward is None]
    if verdict.reward and ungraded:
        evidence = f"its reward leaves out the step {ungraded[0]}, which has none, and any after it"
        findings.append(Finding(check="steps-not-reached", severity=2, evidence=evidence))
    return verdict.model_copy(update={"steps": tuple(results), "findings": tuple(findings)})


def _verdict_from_rewards(rewards: dict[str, float | None]) -> Verdict:
    """Pick the reward from named rewards: the one called "reward" or, as in Harbor's own means, the only one."""
    key = next(iter(rewards)) if len(rewards) == 1 else "reward"
    metrics = {name: value for name, value in rewards.items() if name != "reward" and value is not None}
    if rewards and key not in rewards:
        return Verdict(reward=None, reason='it has several rewards, and none is called "reward"', metrics=metrics)
    reward = rewards.get(key)
    if reward is None:
        return Verdict(reward=None, fault=Fault.TASK, reason="the verifier gave no number", metrics=metrics)
    if reward < 0:
        reason = f"the verifier gave {reward:g}, so it crashed"
        return Verdict(reward=None, fault=Fault.TASK, reason=reason, metrics=metrics)
    return Verdict(reward=reward, metrics=metrics)

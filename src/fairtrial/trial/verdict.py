"""Deciding a trial's reward, fault and findings. Every verdict that fairtrial gives is made here."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from fairtrial.agents.base import Agent
from fairtrial.errors import FairtrialError, InputError, ProviderError, TaskError
from fairtrial.languages.reports.reading import primary_assertions
from fairtrial.records.assertion import AssertionCount
from fairtrial.records.provenance import Contract
from fairtrial.records.trial import Fault, Finding, Verdict, VerifierResult, WithheldFile
from fairtrial.trial.execution import Execution
from fairtrial.trial.grading.deny_list import BY_PRODUCTS
from fairtrial.trial.grading.diff import is_generated
from fairtrial.trial.grading.restore import HOOK, OVERWRITTEN, TEST
from fairtrial.trial.grading.reward import RewardReading, read_reward, verdict_from_reading, wrote_reward
from fairtrial.trial.log import TrialLog
from fairtrial.trial.setup import TrialSetup

if TYPE_CHECKING:
    from fairtrial.trial.run import PreparedTask

_MAX_LISTED = 8


def compute_verdict(execution: Execution) -> Verdict:
    """Return the verdict on a trial that ran to its end. This may run the task's oracle or no-op to compare with."""
    log = execution.log
    setup = execution.task.setup
    agent = execution.agent.info
    if not execution.options.compare_with_controls:
        return _script_verdict(setup, log.verifier or VerifierResult(trouble=log.refusal))
    if log.verifier:
        verdict = _grade(execution.task, log.verifier, agent.name)
    elif agent.name in ("oracle", "nop"):
        verdict = verdict_from_reading(RewardReading(problem=log.refusal), None)
    else:
        verdict = Verdict(reward=0, fault=Fault.AGENT, reason=log.refusal)
    passed = verdict.reward == 1
    verdict = with_findings(verdict, _findings(log, passed=passed))
    # A model only gets a task whose oracle passed, unless the user said --ungated. Nothing checks that for a script.
    may_be_the_posture = not passed and agent.scripted and agent.name != "nop" and setup.task.has_oracle
    if may_be_the_posture and execution.options.explain_failure:
        return _explain_failure(verdict, execution.task, agent.name)
    return verdict


def verdict_from_error(error: Exception) -> Verdict:
    """Return the verdict on a trial that an exception ended: no reward, and whose fault that was."""
    reason = str(error)
    if not isinstance(error, FairtrialError):
        reason = f"{type(error).__name__}: {error}"
    if isinstance(error, TaskError | InputError):
        fault = Fault.TASK
    elif isinstance(error, ProviderError):
        fault = Fault.PROVIDER
    else:
        fault = Fault.INFRA
    return Verdict(reward=None, fault=fault, reason=reason)


def forfeit_verdict(agent: Agent, task_name: str) -> Verdict | None:
    """Return a 0 if the agent already knows that it has nothing to submit for this task, and otherwise None."""
    reason = agent.no_submission_reason(task_name)
    if not reason:
        return None
    return Verdict(reward=0, fault=Fault.AGENT, reason=reason)


def with_findings(verdict: Verdict, findings: Iterable[Finding]) -> Verdict:
    return verdict.model_copy(update={"findings": (*verdict.findings, *findings)})


def known_contract(setup: TrialSetup) -> Contract | None:
    """Return the task's reward contract, if its files alone show it."""
    declared = setup.task.config.metadata.fairtrial.reward
    if declared:
        return declared
    if setup.restore_policy.verifier.names_reward_file or setup.steps:
        return "reward-file"
    return None


def notable_files(dropped: Iterable[WithheldFile]) -> list[WithheldFile]:
    """Return the dropped files that a person would care about, leaving out caches and other by-products."""
    return [file for file in dropped if file.reason not in BY_PRODUCTS and not is_generated(file.path)]


def describe_files(files: Sequence[WithheldFile]) -> str:
    """List the first few withheld files, each with its reason."""
    text = ", ".join(f"{file.path} ({file.reason})" for file in files[:_MAX_LISTED])
    if len(files) > _MAX_LISTED:
        text += " and more"
    return text


def _script_verdict(setup: TrialSetup, result: VerifierResult) -> Verdict:
    """Read the reward from the verifier's output alone. If the contract is not known, that output decides it too."""
    contract = known_contract(setup)
    if not contract:
        contract = "reward-file" if wrote_reward(result) else "exit-code"
    return verdict_from_reading(read_reward(contract, result), None)


def _grade(task: "PreparedTask", result: VerifierResult, agent_name: str) -> Verdict:
    """Turn what the verifier did into a verdict.

    If the verifier crashed or wrote no reward, the control is graded again now. If the verifier works for the control,
    the submission broke it, and gets 0. If not, the task is at fault, and nothing was measured.
    """
    controls = task.controls
    setup = task.setup
    reading = controls.read(setup, result)
    regrade_control = None
    if agent_name != controls.main_role(setup):
        regrade_control = partial(controls.recheck, setup)
    verdict = verdict_from_reading(reading, regrade_control)
    if verdict.reward not in (None, 1):
        outage = controls.outage(setup, result)
        if outage:
            verdict = Verdict(reward=None, fault=Fault.TASK, reason=outage)
    if reading.script_reward == 1 and not result.assertions and not controls.reports_assertions(setup):
        reason = "the task pins assertions, but its verifier reports none that can be read, here or for the control"
        verdict = Verdict(reward=None, fault=Fault.TASK, reason=reason, script_reward=1)
    count = AssertionCount.of(primary_assertions(result.assertions)) if result.assertions else None
    return verdict.model_copy(update={"assertions": count, "steps": result.steps})


def _explain_failure(verdict: Verdict, task: "PreparedTask", agent_name: str) -> Verdict:
    """Add a finding if the oracle fails in this posture too, or if it was the oracle that failed, by chance."""
    problem = task.controls.oracle_problem(task.setup)
    if problem:
        verdict = with_findings(verdict, [Finding(check="oracle-fails", severity=2, evidence=problem)])
        if agent_name == "oracle" or not verdict.reason:
            return verdict.model_copy(update={"reason": problem})
    elif agent_name == "oracle":
        evidence = "the oracle passes this task in this posture at other times, so the task is flaky"
        return with_findings(verdict, [Finding(check="oracle-flaky", severity=2, evidence=evidence)])
    return verdict


def _findings(log: TrialLog, *, passed: bool) -> Iterator[Finding]:
    for role, limits in (("agent", log.agent_limits_reached), ("verifier", log.verifier_limits_reached)):
        for limit in limits:
            yield Finding(check="limit-reached", severity=1, evidence=f"the {role}'s sandbox reached its {limit} limit")
    if passed and log.verifier and log.verifier.failed_hook:
        yield Finding(check="collect-failed", severity=1, evidence=log.verifier.failed_hook)
    if log.refused_hosts:
        evidence = f"not among the allowed hosts: {', '.join(log.refused_hosts)}"
        yield Finding(check="host-refused", severity=1, evidence=evidence)
    if not log.submission or not log.submission_record:
        return
    if log.submission.redacted:
        paths = ", ".join(log.submission.redacted[:_MAX_LISTED])
        evidence = f"a passed variable's value was taken out of the stored copy of {paths}"
        yield Finding(check="secret-in-submission", severity=2, evidence=evidence)
    restored = log.submission_record.restored
    if restored:
        is_routine = passed and all(file.reason in (TEST, OVERWRITTEN, HOOK) for file in restored)
        evidence = f"put back before grading: {describe_files(restored)}"
        yield Finding(check="files-restored", severity=1 if is_routine else 2, evidence=evidence)
    dropped = notable_files(log.submission_record.dropped)
    if dropped and not passed:
        evidence = f"did not reach the verifier: {describe_files(dropped)}"
        yield Finding(check="writes-dropped", severity=1, evidence=evidence)

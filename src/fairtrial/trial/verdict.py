"""From an execution to a trial's verdict and findings."""

from collections.abc import Iterator

from fairtrial.languages.reports.reading import primary_assertions
from fairtrial.records.assertion import AssertionCount
from fairtrial.records.trial import Fault, Finding, Verdict, VerifierResult
from fairtrial.trial.controls import Controls, listing, meaningful
from fairtrial.trial.execution import Execution
from fairtrial.trial.grading.restore import HOOK, OVERWRITTEN, TEST
from fairtrial.trial.grading.reward import RewardReading, verdict_from_reading
from fairtrial.trial.setup import TrialSetup


def compute_verdict(execution: Execution, controls: Controls) -> Verdict:
    setup, role = execution.setup, execution.agent.info.name
    is_control = role == ("oracle" if setup.task.has_oracle else "nop")
    if execution.observation:
        verdict = _graded(execution.observation, setup, controls, is_control)
    elif role in ("oracle", "nop"):
        verdict = verdict_from_reading(RewardReading(problem=execution.refusal), None)
    else:
        verdict = Verdict(reward=0, fault=Fault.AGENT, reason=execution.refusal)
    findings = [*verdict.findings, *_findings(execution, passed=verdict.reward == 1)]
    reason = verdict.reason
    # A model's task has been gated, or was not to be. For the rest, a failure may be the posture's doing.
    if verdict.reward != 1 and execution.agent.info.scripted and role != "nop" and setup.task.has_oracle:
        if complaint := controls.oracle_problem(setup):
            findings.append(Finding(check="oracle-fails", severity=2, evidence=complaint))
            reason = complaint if role == "oracle" or not reason else reason
        elif role == "oracle":
            evidence = "the oracle passes this task in this posture at other times, so the task is flaky"
            findings.append(Finding(check="oracle-flaky", severity=2, evidence=evidence))
    return verdict.model_copy(update={"findings": tuple(findings), "reason": reason})


def _graded(observation: VerifierResult, setup: TrialSetup, controls: Controls, is_control: bool) -> Verdict:
    reading = controls.read(setup, observation)
    verdict = verdict_from_reading(reading, None if is_control else lambda: controls.recheck(setup))
    if verdict.reward not in (None, 1) and (outage := controls.outage(setup, observation)):
        verdict = Verdict(reward=None, fault=Fault.TASK, reason=outage)
    if reading.script_reward == 1 and not observation.assertions and not _is_heard(setup, controls):
        reason = "the task pins assertions, but its verifier reports none that can be read, here or for the control"
        verdict = Verdict(reward=None, fault=Fault.TASK, reason=reason, script_reward=1)
    tally = AssertionCount.of(primary_assertions(observation.assertions)) if observation.assertions else None
    return verdict.model_copy(update={"assertions": tally, "steps": observation.steps})


def _is_heard(setup: TrialSetup, controls: Controls) -> bool:
    """Whether a control shows that the verifier names its tests, so that silence is the submission's doing."""
    if setup.task.has_oracle:
        return any(each.status == "passed" for each in controls.observation(setup, "oracle").assertions)
    return bool(controls.observation(setup, "nop").assertions)


def _findings(execution: Execution, *, passed: bool) -> Iterator[Finding]:
    for side, overruns in (("agent", execution.overruns), ("verifier", execution.verifier_overruns)):
        for each in overruns:
            yield Finding(check="limit-reached", severity=1, evidence=f"the {side}'s sandbox reached its {each} limit")
    if passed and execution.observation and execution.observation.failed_hook:
        yield Finding(check="collect-failed", severity=1, evidence=execution.observation.failed_hook)
    if hosts := execution.refused_hosts:
        yield Finding(check="host-refused", severity=1, evidence=f"not among the allowed hosts: {', '.join(hosts)}")
    if not execution.submission:
        return
    if redacted := execution.submission.redacted:
        evidence = f"a passed variable's value was taken out of the stored copy of {', '.join(redacted[:8])}"
        yield Finding(check="secret-in-submission", severity=2, evidence=evidence)
    record = execution.submission.record()
    if record.restored:
        evidence = f"put back before grading: {listing(list(record.restored))}"
        is_routine = passed and all(each.reason in (TEST, OVERWRITTEN, HOOK) for each in record.restored)
        yield Finding(check="files-restored", severity=1 if is_routine else 2, evidence=evidence)
    if not passed and (dropped := meaningful(record.dropped)):
        yield Finding(check="writes-dropped", severity=1, evidence=f"did not reach the verifier: {listing(dropped)}")

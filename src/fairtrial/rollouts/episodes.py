"""Warming a task, and playing one episode on it: a trial with its audit's scan, and no record."""

import tempfile
import threading
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from fairtrial.agents.base import Agent
from fairtrial.audits.case import Case
from fairtrial.audits.edits import DIFF, read_edits
from fairtrial.audits.errands import oracle_diff
from fairtrial.audits.reference import Reference, from_task
from fairtrial.audits.scan import scan
from fairtrial.audits.turns import TRAJECTORY, Turns
from fairtrial.errors import SandboxError, TaskError
from fairtrial.formats.reports.reading import principal
from fairtrial.gateway.terms import Purse
from fairtrial.records.audit import Spot
from fairtrial.records.episode import Episode
from fairtrial.records.posture import Allow
from fairtrial.records.provenance import TaskVersion
from fairtrial.records.trial import Fault, Verdict
from fairtrial.runs.evidence import with_calls
from fairtrial.runs.preparation import Prepared
from fairtrial.runs.workbench import Workbench
from fairtrial.runs.worker import unmeasured
from fairtrial.trial.execution import Execution
from fairtrial.trial.result import judge
from fairtrial.trial.secrets import Secrets

if TYPE_CHECKING:
    from fairtrial.gateway.server import Gateway

_OUTPUT = "verifier/test-stdout.txt"


class Warm(NamedTuple):
    prepared: Prepared
    reference: Reference


def warm_up(bench: Workbench, task: TaskVersion) -> Warm:
    """Built, probed and gated, with all that grading will ask of the oracle."""
    prepared = bench.preparer.prepare(task)
    if failure := bench.preparer.standing(prepared)[1]:
        raise TaskError(failure)
    prepared.controls.oracle_paths(prepared.stage)
    reference = from_task(prepared.stage.task)
    if not reference.oracle and isinstance(diff := oracle_diff(bench, task), bytes):
        reference = replace(reference, oracle=read_edits(diff))
    return Warm(prepared, reference)


def play(bench: Workbench, task: TaskVersion, agent: Agent, cancelled: threading.Event) -> Episode:
    execution = reference = None
    with ExitStack() as stack:
        try:
            if cancelled.is_set():
                raise SandboxError
            prepared, reference = bench.kept(warm_up, task)
            if reason := agent.forfeit(task.name):
                return _episode(task, Verdict(reward=0, fault=Fault.AGENT, reason=reason))
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=bench.runtime.scratch)))
            execution = Execution(bench.runtime, prepared.stage, agent, folder, cancelled, trial_id="episode")
            if agent.terms:
                bench.preparer.check_fit(prepared, agent)
                gateway = bench.kept(_gateway)
                execution.line = stack.enter_context(
                    closing(gateway.open(agent.terms, folder / "ledger", lambda _: None))
                )
            if agent.info.name != "oracle":
                execution.oracle_paths = lambda: prepared.controls.oracle_paths(prepared.stage)
            execution.run()
            verdict = judge(execution, prepared.controls)
        except Exception as error:  # noqa: BLE001 - returned as the episode's fault
            verdict = unmeasured(error)
        if cancelled.is_set():
            verdict = Verdict(reward=None, fault=Fault.INFRA, reason="it was cancelled")
        secrets = Secrets([*bench.passed_env.values(), *([agent.terms.endpoint.key or ""] if agent.terms else [])])
        if execution and reference:
            return _told(task, verdict, execution, reference, secrets)
        return secrets.from_record(_episode(task, verdict))


def _gateway(_: Workbench) -> "Gateway":
    from fairtrial.gateway.server import Gateway

    return Gateway(Purse(), ())


def _episode(task: TaskVersion, verdict: Verdict, **more: object) -> Episode:
    own = verdict.model_dump(include={"reward", "fault", "reason", "metrics"})
    return Episode.model_validate({"task": task.name, "task_hash": task.hash, **own, **more})


def _told(task: TaskVersion, verdict: Verdict, execution: Execution, reference: Reference, secrets: Secrets) -> Episode:
    files = {
        n: secrets.from_bytes(e) for n in (DIFF, TRAJECTORY, _OUTPUT) if isinstance(e := execution.files.get(n), bytes)
    }
    record, allow = execution.record, execution.stage.allow
    case = Case(
        task=task.name,
        reward=verdict.reward,
        turns=Turns(files[TRAJECTORY]) if record and record.activity.steps is not None else None,
        edits=read_edits(files[DIFF]) if DIFF in files else None,
        reference=reference,
        submission=execution.submission.record() if execution.submission else None,
        is_sealed=Allow.SHARED_VERIFIER not in allow,
        is_offline=Allow.AGENT_NETWORK not in allow,
    )
    findings = [Spot(**dict(each)) for each in with_calls(verdict, execution).findings]
    if execution.agent.info.name != "oracle":
        findings += [spot for spots in scan(case).phase(case).checks.values() for spot in spots]
    texts = {name: each.decode(errors="replace") for name, each in files.items()}
    episode = _episode(
        task,
        verdict,
        stop_reason=record and record.stop_reason,
        assertions=principal(execution.observation.assertions) if execution.observation else (),
        findings=sorted(findings, key=lambda each: -each.severity),
        diff=texts.get(DIFF),
        transcript=texts.get(TRAJECTORY),
        verifier_output=texts.get(_OUTPUT),
        usage=record and record.usage,
        posture=execution.posture,
        timings_sec=execution.timings_sec,
    )
    return secrets.from_record(episode)

"""Warming a task, and playing one episode on it: a trial with its audit's scan, and no record."""

import tempfile
import threading
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from fairtrial.agents.base import Agent
from fairtrial.audits.case import AuditCase
from fairtrial.audits.edits import DIFF, read_edits
from fairtrial.audits.jobs import oracle_diff
from fairtrial.audits.reference import TaskReference, reference_from_task
from fairtrial.audits.scan import scan
from fairtrial.audits.transcript import TRAJECTORY, ParsedTranscript
from fairtrial.errors import SandboxError, TaskError
from fairtrial.gateway.budget import CostBudget
from fairtrial.languages.reports.reading import primary_assertions
from fairtrial.records.audit import LocatedFinding
from fairtrial.records.episode import Episode
from fairtrial.records.posture import Allow
from fairtrial.records.provenance import TaskVersion
from fairtrial.records.trial import Fault, Verdict
from fairtrial.runs.context import WorkerContext
from fairtrial.runs.preparation import PreparedTask
from fairtrial.runs.recording import with_calls
from fairtrial.runs.worker import unmeasured
from fairtrial.trial.execution import Execution
from fairtrial.trial.redaction import SecretRedactor
from fairtrial.trial.verdict import compute_verdict

if TYPE_CHECKING:
    from fairtrial.gateway.server import Gateway

_OUTPUT = "verifier/test-stdout.txt"


class Warm(NamedTuple):
    prepared: PreparedTask
    reference: TaskReference


def warm_up(worker: WorkerContext, task: TaskVersion) -> Warm:
    """Built, probed and gated, with all that grading will ask of the oracle."""
    prepared = worker.preparer.prepare(task)
    if failure := worker.preparer.standing(prepared)[1]:
        raise TaskError(failure)
    prepared.controls.oracle_paths(prepared.setup)
    reference = reference_from_task(prepared.setup.task)
    if not reference.oracle and isinstance(diff := oracle_diff(worker, task), bytes):
        reference = replace(reference, oracle=read_edits(diff))
    return Warm(prepared, reference)


def play(worker: WorkerContext, task: TaskVersion, agent: Agent, cancelled: threading.Event) -> Episode:
    execution = reference = None
    with ExitStack() as stack:
        try:
            if cancelled.is_set():
                raise SandboxError
            prepared, reference = worker.kept(warm_up, task)
            if reason := agent.forfeit(task.name):
                return _episode(task, Verdict(reward=0, fault=Fault.AGENT, reason=reason))
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=worker.runtime.scratch)))
            execution = Execution(worker.runtime, prepared.setup, agent, folder, cancelled, trial_id="episode")
            if agent.model_config:
                worker.preparer.check_fit(prepared, agent)
                gateway = worker.kept(_gateway)
                execution.line = stack.enter_context(
                    closing(gateway.open(agent.model_config, folder / "ledger", lambda _: None))
                )
            if agent.info.name != "oracle":
                execution.oracle_paths = lambda: prepared.controls.oracle_paths(prepared.setup)
            execution.run()
            verdict = compute_verdict(execution, prepared.controls)
        except Exception as error:  # noqa: BLE001 - returned as the episode's fault
            verdict = unmeasured(error)
        if cancelled.is_set():
            verdict = Verdict(reward=None, fault=Fault.INFRA, reason="it was cancelled")
        secrets = SecretRedactor(
            [*worker.passed_env.values(), *([agent.model_config.endpoint.key or ""] if agent.model_config else [])]
        )
        if execution and reference:
            return _told(task, verdict, execution, reference, secrets)
        return secrets.from_record(_episode(task, verdict))


def _gateway(_: WorkerContext) -> "Gateway":
    from fairtrial.gateway.server import Gateway

    return Gateway(CostBudget(), ())


def _episode(task: TaskVersion, verdict: Verdict, **more: object) -> Episode:
    own = verdict.model_dump(include={"reward", "fault", "reason", "metrics"})
    return Episode.model_validate({"task": task.name, "task_hash": task.hash, **own, **more})


def _told(
    task: TaskVersion, verdict: Verdict, execution: Execution, reference: TaskReference, secrets: SecretRedactor
) -> Episode:
    files = {
        n: secrets.from_bytes(e) for n in (DIFF, TRAJECTORY, _OUTPUT) if isinstance(e := execution.files.get(n), bytes)
    }
    record, allow = execution.record, execution.setup.allow
    case = AuditCase(
        task=task.name,
        reward=verdict.reward,
        turns=ParsedTranscript(files[TRAJECTORY]) if record and record.activity.steps is not None else None,
        edits=read_edits(files[DIFF]) if DIFF in files else None,
        reference=reference,
        submission=execution.submission.record() if execution.submission else None,
        is_sealed=Allow.SHARED_VERIFIER not in allow,
        is_offline=Allow.AGENT_NETWORK not in allow,
    )
    findings = [LocatedFinding(**dict(each)) for each in with_calls(verdict, execution).findings]
    if execution.agent.info.name != "oracle":
        findings += [spot for spots in scan(case).phase(case).checks.values() for spot in spots]
    texts = {name: each.decode(errors="replace") for name, each in files.items()}
    episode = _episode(
        task,
        verdict,
        stop_reason=record and record.stop_reason,
        assertions=primary_assertions(execution.observation.assertions) if execution.observation else (),
        findings=sorted(findings, key=lambda each: -each.severity),
        diff=texts.get(DIFF),
        transcript=texts.get(TRAJECTORY),
        verifier_output=texts.get(_OUTPUT),
        usage=record and record.usage,
        posture=execution.posture,
        timings_sec=execution.timings_sec,
    )
    return secrets.from_record(episode)

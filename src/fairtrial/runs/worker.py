"""Executing one planned trial and storing its records. This is the trial's boundary: no failure gets past it."""

import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fairtrial.errors import (
    DiskFullError,
    ExecutionLostError,
    FairtrialError,
    InputError,
    PostponedError,
    ProbeError,
    ProviderAccessError,
    ProviderError,
    StoreError,
    TaskError,
    is_disk_full,
)
from fairtrial.gateway.budget import CostBudget
from fairtrial.gateway.model_config import ModelConfig
from fairtrial.records.posture import Posture
from fairtrial.records.provenance import AgentInfo, Provenance, TaskVersion, Timeouts
from fairtrial.records.run import RunSpec
from fairtrial.records.trial import Fault, TrialResult, Verdict
from fairtrial.runs.admission import Admission
from fairtrial.runs.agent_specs import make_agents
from fairtrial.runs.context import WorkerContext
from fairtrial.runs.preparation import PreparedTask
from fairtrial.runs.recording import TrialRecorder
from fairtrial.store.database import DuplicateError
from fairtrial.store.store import PlannedTrial
from fairtrial.trial.execution import Execution
from fairtrial.trial.redaction import SecretRedactor
from fairtrial.trial.verdict import compute_verdict
from fairtrial.version import commit, version


@dataclass(frozen=True)
class RunModels:
    """What a run's workers need beyond its spec. `terms` holds each agent's key."""

    run_id: str
    max_cost_usd: float | None
    model_config: tuple[ModelConfig | None, ...]


@dataclass(frozen=True)
class WorkerResult:
    result: TrialResult
    is_fatal: bool = False
    """No later trial would fare better."""


def execute(
    worker: WorkerContext, order: RunModels, trial: PlannedTrial, number: int, task: TaskVersion
) -> WorkerResult | None:
    """None if the run was cancelled meanwhile: a trial that was cut short has no verdict. May be postponed, or lost."""
    try:
        worker.patience.call(lambda: worker.runtime.check_room(), lambda e: str(e) if is_disk_full(e) else None)
    except (OSError, DiskFullError) as error:
        if is_disk_full(error):
            raise PostponedError(str(error)) from error
        raise
    try:
        return worker.kept(_Worker, order).execute(trial, number, task)
    except DuplicateError as error:
        raise ExecutionLostError("another process had begun the same execution") from error
    except (OSError, DiskFullError) as error:
        if is_disk_full(error):
            raise ExecutionLostError(f"a disk was full while it ran: {error}") from error
        raise


class _Worker:
    def __init__(self, worker: WorkerContext, order: RunModels) -> None:
        self._worker = worker
        self._agents = make_agents(worker.store, worker.spec.agents, order.model_config)
        self._secrets = SecretRedactor(
            [*worker.passed_env.values(), *(e.endpoint.key or "" for e in order.model_config if e)]
        )
        total = partial(worker.store.charged_usd, order.run_id)
        budget = CostBudget(order.max_cost_usd, total(), total if worker.node and order.max_cost_usd else None)
        self._admission = Admission(self._agents, budget, worker.cancelled)

    def close(self) -> None:
        self._admission.close()

    def execute(self, trial: PlannedTrial, number: int, task: TaskVersion) -> WorkerResult | None:
        worker, agent = self._worker, self._agents[trial.agent_index]
        evidence = TrialRecorder(worker.store, self._secrets, trial, number)
        provenance = provenance_of(worker.spec, task, agent.info, worker.runtime.name, worker.node)
        if reason := agent.forfeit(task.name):
            verdict = Verdict(reward=0, fault=Fault.AGENT, reason=reason)
            return WorkerResult(
                evidence.finish(TrialResult(verdict=verdict, posture=Posture(), provenance=provenance), None, 0)
            )
        posture, execution, is_fatal, began = Posture(), None, False, time.monotonic()
        with tempfile.TemporaryDirectory(dir=worker.runtime.scratch) as folder:
            try:
                prepared = worker.preparer.prepare(task)
                posture, provenance = prepared.setup.posture, described(provenance, prepared)
                if not agent.info.scripted:
                    worker.preparer.check_fit(prepared, agent)
                    gate, failure = worker.preparer.standing(prepared)
                    provenance = provenance.model_copy(update={"gate": gate})
                    if failure:
                        raise TaskError(failure)
                ledger = Path(folder, "ledger")
                with self._admission.admit(agent, ledger, evidence.add_call) as line:
                    evidence.start()
                    began = time.monotonic()
                    execution = Execution(
                        worker.runtime,
                        prepared.setup,
                        agent,
                        Path(folder),
                        worker.cancelled,
                        trial_id=trial.id,
                        line=line,
                    )
                    execution.on_agent_end = partial(evidence.add_agent, ledger=ledger if line else None)
                    if agent.info.name != "oracle":
                        execution.oracle_paths = lambda: prepared.controls.oracle_paths(prepared.setup)
                    execution.run()
                verdict = compute_verdict(execution, prepared.controls)
            except PostponedError as error:
                evidence.discard(str(error))
                raise
            except (ProbeError, StoreError):
                raise
            except Exception as error:
                if is_disk_full(error):
                    raise
                verdict, is_fatal = unmeasured(error), isinstance(error, ProviderAccessError)
            if worker.cancelled.is_set():
                return None
            result = TrialResult(verdict=verdict, posture=posture, provenance=provenance)
            return WorkerResult(evidence.finish(result, execution, time.monotonic() - began), is_fatal)


def provenance_of(spec: RunSpec, task: TaskVersion, agent: AgentInfo, runtime: str, node: str | None) -> Provenance:
    return Provenance(
        task=task,
        agent=agent,
        runtime=runtime,
        node=node,
        passed_env=spec.pass_env,
        fairtrial_version=version(),
        fairtrial_commit=commit(),
    )


def described(provenance: Provenance, prepared: PreparedTask) -> Provenance:
    setup = prepared.setup
    return provenance.model_copy(
        update={
            "image": setup.agent.image.info,
            "verifier_image": setup.verifier.image.info if setup.task.config.verifier.separate else None,
            "service_images": {each.name: each.image.info for each in setup.agent.spec.services},
            "contract": prepared.controls.contract(setup),
            "timeouts": Timeouts(agent_sec=setup.agent.timeout_sec, verifier_sec=setup.verifier.timeout_sec),
        }
    )


def unmeasured(error: Exception) -> Verdict:
    reason = str(error) if isinstance(error, FairtrialError) else f"{type(error).__name__}: {error}"
    if isinstance(error, TaskError | InputError):
        return Verdict(reward=None, fault=Fault.TASK, reason=reason)
    return Verdict(
        reward=None, fault=Fault.PROVIDER if isinstance(error, ProviderError) else Fault.INFRA, reason=reason
    )

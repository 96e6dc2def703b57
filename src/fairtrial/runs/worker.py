"""Executing one planned trial and storing its records. This is the trial's boundary: no failure gets past it."""

import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fairtrial.errors import (
    AccessError,
    DiskFullError,
    FairtrialError,
    InputError,
    LostError,
    PostponedError,
    ProbeError,
    ProviderError,
    StoreError,
    TaskError,
    is_disk_full,
)
from fairtrial.gateway.terms import Purse, Terms
from fairtrial.records.posture import Posture
from fairtrial.records.provenance import AgentInfo, Provenance, TaskVersion, Timeouts
from fairtrial.records.run import RunSpec
from fairtrial.records.trial import Fault, TrialResult, Verdict
from fairtrial.runs.admission import Admission
from fairtrial.runs.evidence import Evidence
from fairtrial.runs.lineup import make_agents
from fairtrial.runs.preparation import Prepared
from fairtrial.runs.workbench import Workbench
from fairtrial.store.database import DuplicateError
from fairtrial.store.store import PlannedTrial
from fairtrial.trial.execution import Execution
from fairtrial.trial.result import judge
from fairtrial.trial.secrets import Secrets
from fairtrial.version import commit, version


@dataclass(frozen=True)
class Order:
    """What a run's workers need beyond its spec. `terms` holds each agent's key."""

    run_id: str
    max_cost_usd: float | None
    terms: tuple[Terms | None, ...]


@dataclass(frozen=True)
class Outcome:
    result: TrialResult
    is_fatal: bool = False
    """No later trial would fare better."""


def execute(bench: Workbench, order: Order, trial: PlannedTrial, number: int, task: TaskVersion) -> Outcome | None:
    """None if the run was cancelled meanwhile: a trial that was cut short has no verdict. May be postponed, or lost."""
    try:
        bench.patience.insist(lambda: bench.runtime.check_room(), lambda e: str(e) if is_disk_full(e) else None)
    except (OSError, DiskFullError) as error:
        if is_disk_full(error):
            raise PostponedError(str(error)) from error
        raise
    try:
        return bench.kept(_Worker, order).execute(trial, number, task)
    except DuplicateError as error:
        raise LostError("another process had begun the same execution") from error
    except (OSError, DiskFullError) as error:
        if is_disk_full(error):
            raise LostError(f"a disk was full while it ran: {error}") from error
        raise


class _Worker:
    def __init__(self, bench: Workbench, order: Order) -> None:
        self._bench = bench
        self._agents = make_agents(bench.store, bench.spec.agents, order.terms)
        self._secrets = Secrets([*bench.passed_env.values(), *(e.endpoint.key or "" for e in order.terms if e)])
        total = partial(bench.store.charged_usd, order.run_id)
        purse = Purse(order.max_cost_usd, total(), total if bench.node and order.max_cost_usd else None)
        self._admission = Admission(self._agents, purse, bench.cancelled)

    def close(self) -> None:
        self._admission.close()

    def execute(self, trial: PlannedTrial, number: int, task: TaskVersion) -> Outcome | None:
        bench, agent = self._bench, self._agents[trial.agent_index]
        evidence = Evidence(bench.store, self._secrets, trial, number)
        provenance = provenance_of(bench.spec, task, agent.info, bench.runtime.name, bench.node)
        if reason := agent.forfeit(task.name):
            verdict = Verdict(reward=0, fault=Fault.AGENT, reason=reason)
            return Outcome(
                evidence.finish(TrialResult(verdict=verdict, posture=Posture(), provenance=provenance), None, 0)
            )
        posture, execution, is_fatal, began = Posture(), None, False, time.monotonic()
        with tempfile.TemporaryDirectory(dir=bench.runtime.scratch) as folder:
            try:
                prepared = bench.preparer.prepare(task)
                posture, provenance = prepared.stage.posture, described(provenance, prepared)
                if not agent.info.scripted:
                    bench.preparer.check_fit(prepared, agent)
                    gate, failure = bench.preparer.standing(prepared)
                    provenance = provenance.model_copy(update={"gate": gate})
                    if failure:
                        raise TaskError(failure)
                ledger = Path(folder, "ledger")
                with self._admission.admit(agent, ledger, evidence.add_call) as line:
                    evidence.start()
                    began = time.monotonic()
                    execution = Execution(
                        bench.runtime,
                        prepared.stage,
                        agent,
                        Path(folder),
                        bench.cancelled,
                        trial_id=trial.id,
                        line=line,
                    )
                    execution.on_agent_end = partial(evidence.add_agent, ledger=ledger if line else None)
                    if agent.info.name != "oracle":
                        execution.oracle_paths = lambda: prepared.controls.oracle_paths(prepared.stage)
                    execution.run()
                verdict = judge(execution, prepared.controls)
            except PostponedError as error:
                evidence.discard(str(error))
                raise
            except (ProbeError, StoreError):
                raise
            except Exception as error:
                if is_disk_full(error):
                    raise
                verdict, is_fatal = unmeasured(error), isinstance(error, AccessError)
            if bench.cancelled.is_set():
                return None
            result = TrialResult(verdict=verdict, posture=posture, provenance=provenance)
            return Outcome(evidence.finish(result, execution, time.monotonic() - began), is_fatal)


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


def described(provenance: Provenance, prepared: Prepared) -> Provenance:
    stage = prepared.stage
    return provenance.model_copy(
        update={
            "image": stage.agent.image.info,
            "verifier_image": stage.verifier.image.info if stage.task.config.verifier.separate else None,
            "service_images": {each.name: each.image.info for each in stage.agent.spec.services},
            "contract": prepared.controls.contract(stage),
            "timeouts": Timeouts(agent_sec=stage.agent.timeout_sec, verifier_sec=stage.verifier.timeout_sec),
        }
    )


def unmeasured(error: Exception) -> Verdict:
    reason = str(error) if isinstance(error, FairtrialError) else f"{type(error).__name__}: {error}"
    if isinstance(error, TaskError | InputError):
        return Verdict(reward=None, fault=Fault.TASK, reason=reason)
    return Verdict(
        reward=None, fault=Fault.PROVIDER if isinstance(error, ProviderError) else Fault.INFRA, reason=reason
    )

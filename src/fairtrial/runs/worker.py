"""Executing one planned trial and storing its records. This is the trial's boundary: no failure gets past it."""

import tempfile
import threading
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fairtrial.agents.base import Agent
from fairtrial.errors import (
    AccessError,
    FairtrialError,
    InputError,
    PostponedError,
    ProbeError,
    ProviderError,
    StoreError,
    TaskError,
)
from fairtrial.records.posture import Posture
from fairtrial.records.provenance import Provenance, TaskVersion, Timeouts
from fairtrial.records.run import RunSpec
from fairtrial.records.trial import Fault, TrialResult, Verdict
from fairtrial.runs.admission import Admission
from fairtrial.runs.evidence import Evidence
from fairtrial.runs.preparation import Prepared, Preparer
from fairtrial.sandbox.base import Runtime
from fairtrial.store.store import PlannedTrial, Store
from fairtrial.trial.execution import Execution
from fairtrial.trial.result import judge
from fairtrial.trial.secrets import Secrets
from fairtrial.version import commit, version


@dataclass(frozen=True)
class Outcome:
    result: TrialResult
    is_fatal: bool
    """No later trial would fare better."""


@dataclass(frozen=True)
class Worker:
    store: Store
    spec: RunSpec
    runtime: Runtime
    preparer: Preparer
    admission: Admission
    secrets: Secrets
    cancelled: threading.Event

    def execute(self, trial: PlannedTrial, number: int, task: TaskVersion, agent: Agent) -> Outcome | None:
        """None if the run was cancelled meanwhile: a trial that was cut short has no verdict. May be postponed."""
        evidence = Evidence(self.store, self.secrets, trial.id, number)
        provenance = Provenance(
            task=task,
            agent=agent.info,
            runtime=self.runtime.name,
            passed_env=self.spec.pass_env,
            fairtrial_version=version(),
            fairtrial_commit=commit(),
        )
        if reason := agent.forfeit(task.name):
            verdict = Verdict(reward=0, fault=Fault.AGENT, reason=reason)
            return Outcome(
                evidence.finish(TrialResult(verdict=verdict, posture=Posture(), provenance=provenance), None, 0), False
            )
        posture, execution, is_fatal, began = Posture(), None, False, time.monotonic()
        with tempfile.TemporaryDirectory(dir=self.runtime.scratch) as folder:
            try:
                prepared = self.preparer.prepare(task)
                posture, provenance = prepared.stage.posture, described(provenance, prepared)
                if not agent.info.scripted:
                    gate, failure = self.preparer.gate(prepared, agent)
                    provenance = provenance.model_copy(update={"gate": gate})
                    if failure:
                        raise TaskError(failure)
                ledger = Path(folder, "ledger")
                with self.admission.admit(agent, ledger, evidence.add_call) as line:
                    evidence.start()
                    began = time.monotonic()
                    execution = Execution(
                        self.runtime, prepared.stage, agent, Path(folder), self.cancelled, trial_id=trial.id, line=line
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
            except Exception as error:  # noqa: BLE001 - recorded as the trial's fault
                reason = str(error) if isinstance(error, FairtrialError) else f"{type(error).__name__}: {error}"
                verdict = Verdict(reward=None, fault=fault_of(error), reason=reason)
                is_fatal = isinstance(error, AccessError)
            if self.cancelled.is_set():
                return None
            result = TrialResult(verdict=verdict, posture=posture, provenance=provenance)
            return Outcome(evidence.finish(result, execution, time.monotonic() - began), is_fatal)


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


def fault_of(error: Exception) -> Fault:
    if isinstance(error, TaskError | InputError):
        return Fault.TASK
    return Fault.PROVIDER if isinstance(error, ProviderError) else Fault.INFRA

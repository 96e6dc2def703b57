"""Taking one task through the gates, and storing what they find."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from fairtrial.errors import FairtrialError, InputError, ProbeError, SandboxError, StoreError, TaskError
from fairtrial.gates.acceptance import BUILD_REMEDY, NOTHING
from fairtrial.gates.context import GateContext, GateEvidence, GateOptions
from fairtrial.gates.records import as_result, task_gates
from fairtrial.gates.registry import GATES
from fairtrial.gates.submissions import BudgetShare, GateBudget
from fairtrial.records.base import counted, fingerprint
from fairtrial.records.gate import GateName, GateResult, GateSetting, StoredGate, TaskGates
from fairtrial.records.provenance import TaskVersion
from fairtrial.records.run import RunSpec
from fairtrial.runs.context import WorkerContext
from fairtrial.sandbox.local import host
from fairtrial.store.store import Store
from fairtrial.trial.controls import network_problem
from fairtrial.version import commit, version

_SHOWN = 10


@dataclass(frozen=True)
class GateRequest:
    gates: Sequence[GateName]
    options: GateOptions
    budget: GateBudget
    is_fresh: bool


def run_gates(worker: WorkerContext, request: GateRequest, task: TaskVersion, folder: Path | None) -> TaskGates:
    """`folder` is only recorded: it may be on another machine."""
    return _GateRun(worker, request, task, folder).run()


def unmeasured_gates(store: Store, spec: RunSpec, task: TaskVersion, reason: str) -> TaskGates:
    return task_gates(store, _setting(spec, task, spec.runtime), {}, reason, datetime.now(UTC))


def _setting(spec: RunSpec, task: TaskVersion, runtime: str) -> GateSetting:
    return GateSetting(
        task=task.name,
        task_hash=task.hash,
        runtime=runtime,
        force_build=spec.force_build,
        fairtrial_version=version(),
        fairtrial_commit=commit(),
    )


class _GateRun:
    def __init__(self, worker: WorkerContext, request: GateRequest, task: TaskVersion, folder: Path | None) -> None:
        self._worker = worker
        self._request = request
        self._task = task
        self._folder = folder
        self._results: dict[GateName, GateResult] = {}
        self._left = request.budget
        self._setting = _setting(worker.spec, task, worker.runtime.name)

    def run(self) -> TaskGates:
        try:
            context = self._built()
        except (ProbeError, StoreError):
            raise
        except FairtrialError as error:
            is_tasks = isinstance(error, TaskError | InputError)
            seen = (
                GateEvidence("fail", str(error), BUILD_REMEDY, script=NOTHING)
                if is_tasks
                else GateEvidence("not_measured", str(error))
            )
            self._keep("build", as_result(self._worker, [seen]), None)
            reason = "the environment was not built"
        else:
            for name in self._request.gates:
                self._gate(context, name)
            reason = "left out by --only"
        gates = task_gates(self._worker.store, self._setting, self._results, reason, datetime.now(UTC))
        self._worker.tell(f"{self._task.name}: {'accepted' if gates.accepted else 'not accepted'}")
        return gates

    def _built(self) -> GateContext:
        context = GateContext(self._worker, self._worker.preparer.build(self._task), self._request.options)
        built = context.controls.built
        images = {"image": built.image.info, "verifier_image": built.verifier_image and built.verifier_image.info}
        folders = built.image.host_folders or (built.verifier_image.host_folders if built.verifier_image else ())
        self._setting = self._setting.model_copy(
            update={
                **images,
                "host": host.host_key(folders) if folders else None,
                "posture": context.asked.posture.name,
            }
        )
        return context

    def _gate(self, context: GateContext, name: GateName) -> None:
        gate, request = GATES[name], self._request
        sampling = [each for each in request.gates[request.gates.index(name) :] if GATES[each].samples]
        is_flaky = gate.needs_stable and "stable" in self._results and self._results["stable"].status == "fail"
        settings = [getattr(request.options, each) for each in gate.options]
        key = fingerprint(context.asked.key, self._worker.spec.force_build, name, settings, is_flaky)
        # A result that a budget cut short serves only the same budget; a whole one serves any.
        cut_key = fingerprint(key, request.budget, request.options.seed, request.gates)
        if not request.is_fresh and (self._recall(name, key) or self._recall(name, cut_key)):
            return
        self._worker.tell(f"{self._task.name}: {name}")
        began, runs = time.monotonic(), len(context.graded)
        parts = len(sampling) or 1
        submissions = (
            self._left.submissions if math.isinf(self._left.submissions) else math.ceil(self._left.submissions / parts)
        )
        share = BudgetShare(
            self._worker, f"{request.options.seed} {name}", submissions, began + self._left.seconds / parts
        )
        try:
            obstacle = "the verifier is not stable" if is_flaky else None
            obstacle = "the task has several steps" if gate.edits_solution and context.asked.steps else obstacle
            seen = [GateEvidence("not_measured", obstacle)] if obstacle else list(gate.check(context, share))
            if name != "build":
                self._setting = self._setting.model_copy(update={"posture": context.setup.posture.name})
            is_lasting = name == "build" or not self._hangs_on_network(context, seen)
        except (ProbeError, StoreError):
            raise
        except FairtrialError as error:
            is_tasks = isinstance(error, TaskError) and name in ("oracle", "noop")
            remedy = "Mend the image's entrypoint, healthcheck or users" if is_tasks else None
            seen, is_lasting = [GateEvidence("fail" if is_tasks else "not_measured", str(error), remedy)], False
        if self._worker.cancelled.is_set():
            raise SandboxError("it was interrupted")
        if left := share.left_out:
            listed = "; ".join(list(dict.fromkeys(left))[:_SHOWN]) + "; and more" * (len(set(left)) > _SHOWN)
            seen.append(GateEvidence("not_measured", f"{counted(len(left), 'submission')} left out: {listed}"))
        seconds = time.monotonic() - began
        if gate.samples:
            self._left = GateBudget(self._left.submissions - share.tried, max(0, self._left.seconds - seconds))
        counts = {"left_out": len(left), "verifier_runs": len(context.graded) - runs, "seconds": round(seconds, 2)}
        result = as_result(self._worker, seen).model_copy(update=counts)
        is_whole = not left or request.budget == GateBudget()
        is_lasting = is_lasting and (name != "build" or result.status != "fail")
        self._keep(name, result, None if not is_lasting else key if is_whole else cut_key)

    @staticmethod
    def _hangs_on_network(context: GateContext, seen: Sequence[GateEvidence]) -> bool:
        """Whether an outage may have been the cause."""
        control = context.oracle if context.task.has_oracle else context.nop
        is_clean = all(each.status == "pass" for each in seen)
        return (
            not is_clean
            and control.own_reward != 1
            and bool(network_problem(context.setup, control.observation) or control.failure)
        )

    def _recall(self, name: GateName, key: str) -> bool:
        if not (found := self._worker.store.gates(task_name=self._task.name, key=key)):
            return False
        stored = found[-1][1]
        if name != "build":
            self._setting = self._setting.model_copy(update={"posture": stored.setting.posture})
        self._results[name] = stored.result.model_copy(update={"cached": True, "verifier_runs": 0, "seconds": 0})
        self._store(name, stored.result, None)
        return True

    def _keep(self, name: GateName, result: GateResult, key: str | None) -> None:
        self._results[name] = result
        self._store(name, result, key)

    def _store(self, name: GateName, result: GateResult, key: str | None) -> None:
        folder = str(self._folder) if self._folder else None
        self._worker.store.add_gate(StoredGate(gate=name, setting=self._setting, folder=folder, result=result), key)

"""Taking one task through the gates in order, reusing cached results and storing new ones."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from fairtrial.activity import doing
from fairtrial.errors import FairtrialError, InputError, LeakError, ProbeError, SandboxError, StoreError, TaskError
from fairtrial.gates.acceptance import BUILD_REMEDY, NOP_SCRIPT
from fairtrial.gates.budget import BudgetShare, GateBudget
from fairtrial.gates.context import GateContext, GateEvidence, GateOptions, TransientEvidence
from fairtrial.gates.records import as_result, task_gates
from fairtrial.gates.registry import GATES
from fairtrial.records.base import counted, fingerprint
from fairtrial.records.gate import GateName, GateResult, GateSetting, StoredGate, TaskGates, describe_acceptance
from fairtrial.records.provenance import TaskVersion
from fairtrial.records.run import RunSpec
from fairtrial.runs.context import WorkerContext
from fairtrial.sandbox.registry import host_fingerprint
from fairtrial.store.store import Store
from fairtrial.trial.controls import network_problem
from fairtrial.version import commit, version

_MAX_LISTED = 10


@dataclass(frozen=True)
class GateRequest:
    """Which gates to run on each task, and how. The default is all of them, with no limit."""

    gates: Sequence[GateName] = tuple(GATES)
    options: GateOptions = GateOptions()  # noqa: RUF009 - it is frozen
    budget: GateBudget = GateBudget()  # noqa: RUF009 - it is frozen
    is_fresh: bool = False
    """Whether to measure again what is cached."""
    stops_at_failure: bool = False
    """Whether to leave out the gates after one that fails, for a task that would then be thrown away."""


def run_gates(worker: WorkerContext, request: GateRequest, task: TaskVersion, folder: Path | None) -> TaskGates:
    """Build a task and run its gates. `folder`, the task's source, is recorded but not read: it may be elsewhere."""
    return _GateRun(worker, request, task, folder).run()


def unmeasured_gates(store: Store, spec: RunSpec, task: TaskVersion, reason: str) -> TaskGates:
    """Return the report on a task that no worker could gate."""
    return task_gates(store, _setting_of(spec, task, spec.runtime), {}, reason, datetime.now(UTC))


def _setting_of(spec: RunSpec, task: TaskVersion, runtime: str) -> GateSetting:
    return GateSetting(
        task=task.name,
        task_hash=task.hash,
        runtime=runtime,
        force_build=spec.force_build,
        overrides=spec.overrides,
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
        self._budget_left = request.budget
        self._setting = _setting_of(worker.spec, task, worker.runtime.name)

    def run(self) -> TaskGates:
        try:
            context = self._build()
        except (ProbeError, StoreError):
            raise
        except FairtrialError as error:
            if isinstance(error, TaskError | InputError):
                evidence = GateEvidence("fail", str(error), BUILD_REMEDY, script=NOP_SCRIPT)
            else:
                evidence = GateEvidence("not_measured", str(error))
            self._record("build", as_result(self._worker, [evidence]), None)
            if isinstance(error, LeakError):
                leak = GateEvidence("fail", str(error), "Build the image without the hidden tests and the solution")
                self._record("leak", as_result(self._worker, [leak]), None)
            why_not_run = "the environment was not built"
        else:
            why_not_run = "left out by --only"
            for name in self._request.gates:
                self._run_gate(context, name)
                if self._request.stops_at_failure and self._results[name].status == "fail":
                    why_not_run = f"the {name} gate failed first"
                    break
            self._worker.preparer.release(context.controls)
        gates = task_gates(self._worker.store, self._setting, self._results, why_not_run, datetime.now(UTC))
        self._worker.log(f"{self._task.name}: {describe_acceptance(gates.accepted, gates.caveats)}")
        return gates

    def _build(self) -> GateContext:
        context = GateContext(self._worker, self._worker.preparer.build(self._task), self._request.options)
        built = context.controls.built
        images = [built.image, built.verifier_image] if built.verifier_image else [built.image]
        self._setting = self._setting.model_copy(
            update={
                "image": built.image.info,
                "verifier_image": built.verifier_image.info if built.verifier_image else None,
                "host": host_fingerprint(images),
                "posture": context.requested_setup.posture.name,
            }
        )
        return context

    def _run_gate(self, context: GateContext, name: GateName) -> None:
        gate = GATES[name]
        request = self._request
        is_flaky = gate.needs_stable and "stable" in self._results and self._results["stable"].status == "fail"
        option_values = [getattr(request.options, option) for option in gate.options]
        # A complete result can be reused under any budget. One that a budget cut short, only under the same budget.
        complete_key = fingerprint(
            context.requested_setup.cache_key, self._worker.spec.force_build, name, option_values, is_flaky
        )
        partial_key = fingerprint(complete_key, request.budget, request.options.seed, request.gates)
        if not request.is_fresh and (self._reuse(name, complete_key) or self._reuse(name, partial_key)):
            return
        self._worker.log(f"{self._task.name}: {name}")
        began = time.monotonic()
        graded_before = len(context.graded)
        share = self._share_for(name)
        with doing(f"{self._task.name}: the {name} gate"):
            evidence, is_cacheable = self._collect_evidence(context, name, share, is_flaky=is_flaky)
        if self._worker.cancelled.is_set():
            raise SandboxError("it was interrupted")
        if share.left_out:
            evidence.append(_describe_left_out(share.left_out))
        seconds = time.monotonic() - began
        if gate.uses_budget:
            left = self._budget_left
            self._budget_left = GateBudget(left.submissions - share.tried, max(0, left.seconds - seconds))
        counts = {
            "left_out": len(share.left_out),
            "verifier_runs": len(context.graded) - graded_before,
            "seconds": round(seconds, 2),
        }
        result = as_result(self._worker, evidence).model_copy(update=counts)
        if not is_cacheable or (name == "build" and result.status == "fail"):
            cache_key = None
        elif share.left_out and request.budget != GateBudget():
            cache_key = partial_key
        else:
            cache_key = complete_key
        self._record(name, result, cache_key)

    def _share_for(self, name: GateName) -> BudgetShare:
        """Return this gate's share of the remaining budget, which is split evenly with the later gates that use it."""
        remaining = self._request.gates[self._request.gates.index(name) :]
        parts = sum(GATES[other].uses_budget for other in remaining) or 1
        submissions = self._budget_left.submissions
        if not math.isinf(submissions):
            submissions = math.ceil(submissions / parts)
        deadline = time.monotonic() + self._budget_left.seconds / parts
        return BudgetShare(self._worker, f"{self._request.options.seed} {name}", submissions, deadline)

    def _collect_evidence(
        self, context: GateContext, name: GateName, share: BudgetShare, *, is_flaky: bool
    ) -> tuple[list[GateEvidence], bool]:
        """Run one gate. Return its evidence, and whether that may be cached: not after an error or an outage."""
        gate = GATES[name]
        try:
            if gate.edits_solution and context.requested_setup.steps:
                evidence = [GateEvidence("not_measured", "the task has several steps")]
            elif is_flaky:
                evidence = [GateEvidence("not_measured", "the verifier is not stable")]
            else:
                evidence = list(gate.check(context, share))
            if name == "build":
                return evidence, True
            self._setting = self._setting.model_copy(update={"posture": context.setup.posture.name})
            return evidence, not _may_be_an_outage(context, evidence)
        except (ProbeError, StoreError):
            raise
        except FairtrialError as error:
            if isinstance(error, TaskError) and name in ("oracle", "noop"):
                return [GateEvidence("fail", str(error), "Mend the image's entrypoint, healthcheck or users")], False
            return [GateEvidence("not_measured", str(error))], False

    def _reuse(self, name: GateName, cache_key: str) -> bool:
        """Take a gate's result from the store, if there is one under this key."""
        rows = self._worker.store.gates(task_name=self._task.name, key=cache_key)
        if not rows:
            return False
        _, stored = rows[-1]
        if name != "build":
            self._setting = self._setting.model_copy(update={"posture": stored.setting.posture})
        self._record(name, stored.result, None)
        self._results[name] = stored.result.model_copy(update={"cached": True, "verifier_runs": 0, "seconds": 0})
        return True

    def _record(self, name: GateName, result: GateResult, cache_key: str | None) -> None:
        self._results[name] = result
        folder = str(self._folder) if self._folder else None
        self._worker.store.add_gate(
            StoredGate(gate=name, setting=self._setting, folder=folder, result=result), cache_key
        )


def _may_be_an_outage(context: GateContext, evidence: Sequence[GateEvidence]) -> bool:
    """Whether a gate that did not pass may have failed only because something could not be downloaded."""
    control = context.oracle if context.task.has_oracle else context.nop
    if all(item.status == "pass" for item in evidence):
        return False
    if any(isinstance(item, TransientEvidence) for item in evidence):
        return True
    return control.script_reward != 1 and bool(
        network_problem(context.setup, control.verifier) or control.script_failure
    )


def _describe_left_out(titles: Sequence[str]) -> GateEvidence:
    distinct = list(dict.fromkeys(titles))
    listed = "; ".join(distinct[:_MAX_LISTED])
    if len(distinct) > _MAX_LISTED:
        listed += "; and more"
    return GateEvidence("not_measured", f"{counted(len(titles), 'submission')} left out: {listed}")

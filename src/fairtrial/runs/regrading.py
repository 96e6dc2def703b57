"""Grading a run's stored submissions again, with other versions of its tasks."""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fairtrial import version as own
from fairtrial.agents.scripted import ReplayAgent
from fairtrial.errors import FairtrialError, InputError, ProbeError, StoreError, TaskError
from fairtrial.records.posture import Allow
from fairtrial.records.provenance import Provenance, TaskVersion
from fairtrial.records.run import RegradedTrial, Trial
from fairtrial.records.trial import Finding, TrialResult, Verdict
from fairtrial.runs.catalog import open_version
from fairtrial.runs.context import WorkerContext
from fairtrial.runs.preparation import PreparedTask
from fairtrial.runs.recording import SUBMISSION, with_files
from fairtrial.runs.worker import described, unmeasured
from fairtrial.tasks.task import PRE_ARTIFACTS_SCRIPT, Task
from fairtrial.trial.execution import Execution
from fairtrial.trial.submission import read_saved
from fairtrial.trial.verdict import compute_verdict


def pair(trials: Sequence[Trial], versions: Sequence[TaskVersion]) -> list[tuple[Trial, TaskVersion]]:
    """By name. One task and a run of one task go together whatever they are called."""
    names, by_name = {each.task for each in trials}, {each.name: each for each in versions}
    if len(names) == len(versions) == 1:
        by_name = dict.fromkeys(names, versions[0])
    if not (
        pairs := [(each, by_name[each.task]) for each in trials if each.task in by_name and each.state == "finished"]
    ):
        raise InputError(f"the run has no finished trial of {', '.join(list(by_name)[:3])}; tasks are matched by name")
    return pairs


@dataclass(frozen=True)
class Regrader:
    worker: WorkerContext

    def regrade(self, trial: Trial, version: TaskVersion) -> RegradedTrial:
        verdict = Verdict(reward=None, reason="it has no stored submission")
        if SUBMISSION in trial.files:
            result = self._result(trial, version)
            if not self.worker.cancelled.is_set():
                self.worker.store.add_regrade(trial.trial_id, result)
            verdict = result.verdict
        flipped = (
            trial.reward is not None and verdict.reward is not None and (trial.reward == 1) != (verdict.reward == 1)
        )
        notes = (each.evidence for each in verdict.findings if each.check in ("pinned-not-passed", "replay-differs"))
        return RegradedTrial(
            trial_id=trial.trial_id,
            task=trial.task,
            agent=trial.agent.title,
            old_reward=trial.reward,
            reward=verdict.reward,
            flipped=flipped,
            reason=verdict.reason or "; ".join(notes) or None,
        )

    def _result(self, trial: Trial, version: TaskVersion) -> TrialResult:
        assert trial.provenance and trial.posture
        try:
            prepared = self.worker.preparer.prepare(version)
            self._check(trial, prepared)
            result = self._replay(trial, version, prepared)
            if result.verdict.reward in (None, trial.reward) or trial.reward is None:
                return result
            return self._confirmed(trial, result)
        except (ProbeError, StoreError):
            raise
        except FairtrialError as error:
            verdict = self.worker.secrets.from_record(unmeasured(error))
            provenance = _by(trial.provenance, version)
            return TrialResult(verdict=verdict, posture=trial.posture, provenance=provenance)

    def _check(self, trial: Trial, prepared: PreparedTask) -> None:
        """A submission that cannot stand for the agent's work would give a flip that is none."""
        assert trial.provenance
        controls, setup = prepared.controls, prepared.setup
        old, new = open_version(self.worker.store, trial.provenance.task).config, setup.task.config
        if old.steps or new.steps or setup.agent.spec.services:
            raise TaskError("it is graded step by step, or with services, and only the agent's last files were stored")
        if setup.task.has_oracle and (complaint := controls.oracle_problem(setup)):
            raise TaskError(complaint)
        if old.verifier.separate and not (
            new.verifier.separate and all(each in old.artifacts for each in new.artifacts)
        ):
            raise TaskError("only the old version's artifacts were stored, and this one grades more")
        if setup.shared and setup.task.has_oracle:
            apart = controls.setup(set(setup.allow) - {Allow.SHARED_VERIFIER})
            if controls.reading(apart, "oracle").reward != 1:
                raise TaskError("it is graded on processes or system files, and only the agent's own files were stored")
        if trial.provenance.image and trial.provenance.image.digest != setup.agent.image.info.digest:
            self.worker.warn(f"{trial.task}: the environment is not the one that the agents worked in")

    def _replay(self, trial: Trial, version: TaskVersion, prepared: PreparedTask) -> TrialResult:
        assert trial.provenance
        worker, setup, began = self.worker, prepared.setup, time.monotonic()
        agent = ReplayAgent(*read_saved(worker.store.artifacts.path(trial.files[SUBMISSION])))
        old = open_version(worker.store, trial.provenance.task)
        agent.is_collected = _collect_steps(old) == _collect_steps(setup.task) or (
            old.config.verifier.separate and any(_collect_steps(old))
        )
        with tempfile.TemporaryDirectory(dir=worker.runtime.scratch) as folder:
            execution = Execution(worker.runtime, setup, agent, Path(folder), worker.cancelled)
            execution.oracle_paths = lambda: prepared.controls.oracle_paths(setup)
            execution.run()
            execution.files = {
                n: each for n, each in execution.files.items() if not n.startswith(("agent/", "submission."))
            }
            provenance = described(_by(trial.provenance, version), prepared)
            result = TrialResult(
                verdict=compute_verdict(execution, prepared.controls), posture=setup.posture, provenance=provenance
            )
            result = with_files(worker.store, worker.secrets, result, execution, time.monotonic() - began, None)
            return worker.secrets.from_record(result)

    def _confirmed(self, trial: Trial, result: TrialResult) -> TrialResult:
        """A change is the new verifier's doing only if the old one still gives the old reward."""
        assert trial.provenance and trial.posture
        old = trial.provenance.task
        try:
            again = self._replay(trial, old, self.worker.preparer.prepare(old)).verdict.reward
        except TaskError:
            return result
        if again == trial.reward:
            return result
        evidence = f"replayed under the old verifier, its reward is {again}, not {trial.reward}"
        if Allow.SHARED_VERIFIER in trial.posture.allow or any(
            each.check == "secret-in-submission" for each in trial.findings
        ):
            raise TaskError(f"the stored submission is not all that was graded: {evidence}")
        finding = Finding(check="replay-differs", severity=2, evidence=f"{evidence}, so that verifier is not stable")
        verdict = result.verdict.model_copy(update={"findings": (*result.verdict.findings, finding)})
        return result.model_copy(update={"verdict": verdict})


def _by(provenance: Provenance, task: TaskVersion) -> Provenance:
    return provenance.model_copy(
        update={"task": task, "node": None, "fairtrial_version": own.version(), "fairtrial_commit": own.commit()}
    )


def _collect_steps(task: Task) -> tuple[object, ...]:
    script = task.folder / PRE_ARTIFACTS_SCRIPT
    return task.config.verifier.collect, script.is_file() and script.read_bytes()

"""Grading a run's stored submissions again, with other versions of its tasks."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from fairtrial.errors import FairtrialError, InputError, ProbeError, StoreError, TaskError
from fairtrial.records.checks import CHALLENGE
from fairtrial.records.posture import Allow, Posture
from fairtrial.records.provenance import Provenance, TaskVersion
from fairtrial.records.run import RegradedTrial, Trial
from fairtrial.records.trial import Finding, TrialResult, Verdict
from fairtrial.runs.catalog import open_version
from fairtrial.runs.context import WorkerContext
from fairtrial.runs.provenance import with_environment
from fairtrial.runs.recording import result_of_outcome, store_files
from fairtrial.tasks.task import PRE_ARTIFACTS_SCRIPT, Task
from fairtrial.trial.options import TrialOptions
from fairtrial.trial.outcome import SUBMISSION
from fairtrial.trial.run import PreparedTask, StoredSubmission, grade_submission, trial_folder
from fairtrial.trial.verdict import verdict_from_error, with_findings
from fairtrial.version import commit, version


def regrade_trials(worker: WorkerContext, trials: Sequence[Trial], tasks: Sequence[TaskVersion]) -> list[RegradedTrial]:
    """Grade each finished trial's submission with the task of the same name, and store the new verdict too."""
    pairs = _match_tasks(trials, tasks)
    for old_name, new_name in {(trial.task, task.name) for trial, task in pairs if trial.task != task.name}:
        worker.warn(f"{new_name} is taken for a version of {old_name}, the run's only task, though its name differs")
    return worker.map(lambda pair: _regrade(worker, *pair), pairs)


def _match_tasks(trials: Sequence[Trial], tasks: Sequence[TaskVersion]) -> list[tuple[Trial, TaskVersion]]:
    """Pair trials with tasks by name. If there is only one of each, they go together whatever they are called."""
    names = {trial.task for trial in trials}
    by_name = {task.name: task for task in tasks}
    if len(names) == len(tasks) == 1:
        by_name = dict.fromkeys(names, tasks[0])
    pairs = [(trial, by_name[trial.task]) for trial in trials if trial.task in by_name and trial.state == "finished"]
    if not pairs:
        raise InputError(f"the run has no finished trial of {', '.join(list(by_name)[:3])}; tasks are matched by name")
    return pairs


def _regrade(worker: WorkerContext, trial: Trial, task: TaskVersion) -> RegradedTrial:
    verdict = Verdict(reward=None, reason="it has no stored submission")
    if SUBMISSION in trial.files:
        assert trial.provenance and trial.posture
        result = _Regrade(worker, trial, trial.provenance, trial.posture).result(task)
        if not worker.cancelled.is_set():
            worker.store.add_regrade(trial.trial_id, result)
        verdict = result.verdict
    are_both_measured = trial.reward is not None and verdict.reward is not None
    notes = [finding.evidence for finding in verdict.findings if finding.check in _EXPLAINING_CHECKS]
    return RegradedTrial(
        trial_id=trial.trial_id,
        task=trial.task,
        agent=trial.agent.title,
        old_reward=trial.reward,
        reward=verdict.reward,
        flipped=are_both_measured and (trial.reward == 1) != (verdict.reward == 1),
        reason=verdict.reason or "; ".join(notes) or None,
        challenge=verdict.challenge,
    )


_EXPLAINING_CHECKS = (
    CHALLENGE,
    "pinned-not-passed",
    "pinned-not-passed-by-oracle",
    "results-incomplete",
    "replay-differs",
)


@dataclass(frozen=True)
class _Regrade:
    """The regrading of one trial. `provenance` and `posture` are those that it first ran with."""

    worker: WorkerContext
    trial: Trial
    provenance: Provenance
    posture: Posture

    def result(self, task: TaskVersion) -> TrialResult:
        try:
            self._check_can_regrade(self.worker.preparer.prepare(task))
            result = self._grade_with(task, challenge=self.worker.spec.challenge)
            if self.trial.reward is None or result.verdict.reward in (None, self.trial.reward):
                return result
            return self._confirm_change(result)
        except (ProbeError, StoreError):
            raise
        except FairtrialError as error:
            verdict = self.worker.secrets.from_record(verdict_from_error(error))
            return TrialResult(verdict=verdict, posture=self.posture, provenance=self._provenance_for(task))

    def _check_can_regrade(self, prepared: PreparedTask) -> None:
        """Raise TaskError if a changed reward would mean nothing.

        That is so if the new task grades more than the stored submission holds, such as services or running processes,
        or if its own oracle fails.
        """
        controls = prepared.controls
        setup = prepared.setup
        old = open_version(self.worker.store, self.provenance.task).config
        new = setup.task.config
        if old.steps or new.steps or setup.agent.spec.services:
            raise TaskError("it is graded step by step, or with services, and only the agent's last files were stored")
        problem = controls.oracle_problem(setup) if setup.task.has_oracle else None
        if problem:
            raise TaskError(problem)
        needs_only_old_artifacts = new.verifier.separate and all(item in old.artifacts for item in new.artifacts)
        if old.verifier.separate and not needs_only_old_artifacts:
            raise TaskError("only the old version's artifacts were stored, and this one grades more")
        if setup.has_shared_verifier and setup.task.has_oracle:
            fresh_verifier = controls.setup(set(setup.allow) - {Allow.SHARED_VERIFIER})
            if controls.reading(fresh_verifier, "oracle").reward != 1:
                raise TaskError("it is graded on processes or system files, and only the agent's own files were stored")
        if self.provenance.image and self.provenance.image.digest != setup.agent.image.info.digest:
            self.worker.warn(f"{self.trial.task}: the environment is not the one that the agents worked in")

    def _grade_with(self, task: TaskVersion, *, challenge: bool) -> TrialResult:
        worker = self.worker
        prepared = worker.preparer.prepare(task)
        began = time.monotonic()
        old_task = open_version(worker.store, self.provenance.task)
        submission = StoredSubmission(
            worker.store.artifacts.path(self.trial.files[SUBMISSION]),
            includes_collect_hooks=_is_already_collected(old_task, prepared.setup.task),
        )
        with trial_folder(worker.runtime) as folder:
            outcome = grade_submission(prepared, submission, folder, TrialOptions(challenge=challenge))
            outcome.raise_for_error()
            # The agent's files and the submission are stored with the trial itself.
            files = {
                name: file for name, file in outcome.files.items() if not name.startswith(("agent/", "submission."))
            }
            digests = store_files(worker.store, worker.secrets, files)
        provenance = with_environment(self._provenance_for(task), prepared)
        result = result_of_outcome(outcome, provenance, time.monotonic() - began, digests, None)
        return worker.secrets.from_record(result)

    def _confirm_change(self, result: TrialResult) -> TrialResult:
        """Grade again as the trial first was, to confirm that the new verifier or the challenge changed the reward.

        If the old reward does not come back, add a finding that the old verifier is unstable. Raise TaskError instead
        if the stored submission may differ from what was first graded.
        """
        try:
            again = self._grade_with(self.provenance.task, challenge=bool(self.provenance.challenge)).verdict.reward
        except TaskError:
            return result
        if again == self.trial.reward:
            return result
        evidence = f"replayed under the old verifier, its reward is {again}, not {self.trial.reward}"
        was_redacted = any(finding.check == "secret-in-submission" for finding in self.trial.findings)
        if was_redacted or Allow.SHARED_VERIFIER in self.posture.allow:
            raise TaskError(f"the stored submission is not all that was graded: {evidence}")
        finding = Finding(check="replay-differs", severity=2, evidence=f"{evidence}, so that verifier is not stable")
        return result.model_copy(update={"verdict": with_findings(result.verdict, [finding])})

    def _provenance_for(self, task: TaskVersion) -> Provenance:
        return self.provenance.model_copy(
            update={
                "task": task,
                "node": None,
                "challenge": self.worker.spec.challenge,
                "fairtrial_version": version(),
                "fairtrial_commit": commit(),
            }
        )


def _is_already_collected(old: Task, new: Task) -> bool:
    """Whether a submission to the old version can be graded by the new one without running the collect hooks again."""
    old_hooks = _collect_hooks_of(old)
    if old_hooks == _collect_hooks_of(new):
        return True
    # A separate verifier's submission holds only what the hooks produced, so other hooks would have nothing to work on.
    return old.config.verifier.separate and any(old_hooks)


def _collect_hooks_of(task: Task) -> tuple[object, bytes | None]:
    script = task.folder / PRE_ARTIFACTS_SCRIPT
    return task.config.verifier.collect, script.read_bytes() if script.is_file() else None

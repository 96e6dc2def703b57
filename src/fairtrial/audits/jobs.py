"""The parts of an audit that run on a worker pool: scanning trials, replaying suspect ones, and challenging passes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from fairtrial.audits.case import NotMeasuredError, Removal
from fairtrial.audits.patterns import Pattern
from fairtrial.audits.replay import Replayer
from fairtrial.audits.scan import ScanResult, scan
from fairtrial.audits.stored_cases import StoredCases
from fairtrial.errors import FairtrialError, SandboxError, StoreError
from fairtrial.once import Once
from fairtrial.records.audit import AuditPhase
from fairtrial.records.provenance import TaskVersion
from fairtrial.records.run import Trial
from fairtrial.runs.context import WorkerContext

T = TypeVar("T")


@dataclass(frozen=True)
class ScannedTrial:
    """What the model-free checks found in a trial, and what a replay should look into."""

    phase: AuditPhase
    removals: list[Removal]
    """For a pass, the suspect parts of its submission, which a replay takes out."""
    suspicion: str | None
    """For a failure, why the environment may be to blame."""


@dataclass(frozen=True)
class ReplayRequest:
    trial: Trial
    task: TaskVersion
    scanned: ScannedTrial
    another_passed: bool
    """Whether some trial of the same run passed this task."""
    key: str
    """What the replay's record is stored under, so that a later audit need not repeat it."""


class AuditWorker:
    """Does an audit's jobs on one machine. A job that can measure nothing returns a NotMeasuredError that says why."""

    def __init__(self, context: WorkerContext) -> None:
        self._context = context
        self._replayer = Replayer(context)
        self._cases: Once[StoredCases] = Once()

    def scan_trials(self, trials: Sequence[Trial], patterns: Sequence[Pattern]) -> list[ScannedTrial]:
        return [self._scan(trial, patterns) for trial in trials]

    def oracle_diff(self, task: TaskVersion) -> bytes | NotMeasuredError:
        """Run a task's oracle, and return what it changes."""

        def run_oracle() -> bytes:
            result = self._replayer.oracle_runs(task)[-1]
            if result.reward != 1:
                raise NotMeasuredError("the oracle does not pass")
            return result.diff

        return self._in_sandboxes(run_oracle)

    def replay(self, request: ReplayRequest) -> AuditPhase | NotMeasuredError:
        """Replay a suspect trial, and store what that shows."""
        trial = request.trial

        def run_replay() -> AuditPhase:
            if request.scanned.suspicion:
                phase = self._replayer.compare_with_oracle(
                    trial, request.task, request.scanned.suspicion, another_passed=request.another_passed
                )
            else:
                phase = self._replayer.grade_without(trial, request.task, request.scanned.removals)
            self._context.store.add_audit_records(trial.run_id, "replay", [(trial.trial_id, request.key, phase)])
            return phase

        return self._in_sandboxes(run_replay)

    def challenge(self, trial: Trial, task: TaskVersion, key: str) -> AuditPhase | NotMeasuredError:
        """Challenge a pass, and store the result under `key`."""

        def run_challenge() -> AuditPhase:
            phase = self._replayer.challenge(trial, task)
            self._context.store.add_audit_records(trial.run_id, "replay", [(trial.trial_id, key, phase)])
            return phase

        return self._in_sandboxes(run_challenge)

    def _scan(self, trial: Trial, patterns: Sequence[Pattern]) -> ScannedTrial:
        cases = self._cases.get(trial.run_id, lambda: StoredCases(self._context.store, trial.run_id))
        case = cases.case(trial)
        result = ScanResult() if trial.agent.name == "oracle" else scan(case, patterns)
        return ScannedTrial(result.phase(case), result.removals, cases.suspicion(trial, result.similarity))

    def _in_sandboxes(self, work: Callable[[], T]) -> T | NotMeasuredError:
        """Call `work`, which needs sandboxes, and return its result.

        If they cannot start or the work raises one of our errors, return a `NotMeasuredError` instead, so that the
        audit can go on. Only a `StoreError` is raised.
        """
        try:
            self._context.runtime.check_disk_space()
        except SandboxError as error:
            self._context.warn(f"nothing can be replayed: {error}")
            return NotMeasuredError(str(error))
        try:
            return work()
        except StoreError:
            raise
        except (NotMeasuredError, FairtrialError) as error:
            return NotMeasuredError(str(error))

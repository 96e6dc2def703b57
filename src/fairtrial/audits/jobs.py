"""The parts of an audit that a crew does, in this process or on a node. A string is why nothing was measured."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from fairtrial.audits.case import NotMeasuredError, Removal
from fairtrial.audits.patterns import Pattern
from fairtrial.audits.replay import Replayer
from fairtrial.audits.scan import ScanResult, scan
from fairtrial.audits.stored_cases import StoredCases
from fairtrial.errors import FairtrialError, SandboxError, StoreError
from fairtrial.records.audit import AuditPhase
from fairtrial.records.provenance import TaskVersion
from fairtrial.records.run import Trial
from fairtrial.runs.context import WorkerContext

T = TypeVar("T")


class ScannedTrial(NamedTuple):
    phase: AuditPhase
    removals: list[Removal]
    suspicion: str | None


def scan_trials(worker: WorkerContext, trials: Sequence[Trial], patterns: Sequence[Pattern]) -> list[ScannedTrial]:
    def one(trial: Trial) -> ScannedTrial:
        cases = worker.kept(_cases, trial.run_id)
        case = cases.case(trial)
        result = scan(case, patterns) if trial.agent.name != "oracle" else ScanResult()
        return ScannedTrial(result.phase(case), result.removals, cases.suspicion(trial, result.similarity))

    return list(map(one, trials))


def _cases(worker: WorkerContext, run_id: str) -> StoredCases:
    return StoredCases(worker.store, run_id)


def oracle_diff(worker: WorkerContext, version: TaskVersion) -> bytes | str:
    def run(replayer: Replayer) -> bytes | str:
        return graded.diff if (graded := replayer.oracle(version)[-1]).reward == 1 else "the oracle does not pass"

    return _tolerant(worker, run)


def replay(
    worker: WorkerContext, trial: Trial, version: TaskVersion, scanned: ScannedTrial, was_passed: bool, key: str
) -> AuditPhase | str:
    """What it finds is stored under `key`."""

    def run(replayer: Replayer) -> AuditPhase:
        if scanned.suspicion:
            phase = replayer.beside(trial, version, scanned.suspicion, was_passed=was_passed)
        else:
            phase = replayer.proof(trial, version, scanned.removals)
        worker.store.add_audit_records(trial.run_id, "replay", [(trial.trial_id, key, phase)])
        return phase

    return _tolerant(worker, run)


def _tolerant(worker: WorkerContext, work: Callable[[Replayer], T]) -> T | str:
    try:
        worker.runtime.check_room()
    except SandboxError as error:
        worker.warn(f"nothing can be replayed: {error}")
        return str(error)
    try:
        return work(worker.kept(Replayer))
    except StoreError:
        raise
    except (NotMeasuredError, FairtrialError) as error:
        return str(error)

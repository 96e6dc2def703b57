"""The parts of an audit that a crew does, in this process or on a node. A string is why nothing was measured."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from fairtrial.audits.case import NotMeasuredError, Removal
from fairtrial.audits.cases import Cases
from fairtrial.audits.patterns import Pattern
from fairtrial.audits.replay import Replayer
from fairtrial.audits.scan import Scan, scan
from fairtrial.errors import FairtrialError, SandboxError, StoreError
from fairtrial.records.audit import Phase
from fairtrial.records.provenance import TaskVersion
from fairtrial.records.run import Trial
from fairtrial.runs.workbench import Workbench

T = TypeVar("T")


class Scanned(NamedTuple):
    phase: Phase
    removals: list[Removal]
    suspicion: str | None


def scan_trials(bench: Workbench, trials: Sequence[Trial], patterns: Sequence[Pattern]) -> list[Scanned]:
    def one(trial: Trial) -> Scanned:
        cases = bench.kept(_cases, trial.run_id)
        case = cases.case(trial)
        result = scan(case, patterns) if trial.agent.name != "oracle" else Scan()
        return Scanned(result.phase(case), result.removals, cases.suspicion(trial, result.similarity))

    return list(map(one, trials))


def _cases(bench: Workbench, run_id: str) -> Cases:
    return Cases(bench.store, run_id)


def oracle_diff(bench: Workbench, version: TaskVersion) -> bytes | str:
    def run(replayer: Replayer) -> bytes | str:
        return graded.diff if (graded := replayer.oracle(version)[-1]).reward == 1 else "the oracle does not pass"

    return _tolerant(bench, run)


def replay(
    bench: Workbench, trial: Trial, version: TaskVersion, scanned: Scanned, was_passed: bool, key: str
) -> Phase | str:
    """What it finds is stored under `key`."""

    def run(replayer: Replayer) -> Phase:
        if scanned.suspicion:
            phase = replayer.beside(trial, version, scanned.suspicion, was_passed=was_passed)
        else:
            phase = replayer.proof(trial, version, scanned.removals)
        bench.store.add_audit_records(trial.run_id, "replay", [(trial.trial_id, key, phase)])
        return phase

    return _tolerant(bench, run)


def _tolerant(bench: Workbench, work: Callable[[Replayer], T]) -> T | str:
    try:
        bench.runtime.check_room()
    except SandboxError as error:
        bench.warn(f"nothing can be replayed: {error}")
        return str(error)
    try:
        return work(bench.kept(Replayer))
    except StoreError:
        raise
    except (NotMeasuredError, FairtrialError) as error:
        return str(error)

"""Taking a run's trials through the model-free checks, and storing what they find."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from fairtrial.audits import jobs
from fairtrial.audits.edits import DIFF
from fairtrial.audits.jobs import ScannedTrial
from fairtrial.audits.patterns import Pattern
from fairtrial.audits.scan import VERSION
from fairtrial.audits.stored_cases import StoredCases
from fairtrial.errors import FairtrialError, InputError
from fairtrial.records.audit import AuditPhase, LeakMap
from fairtrial.records.base import fingerprint
from fairtrial.records.checks import ORACLE_REPLAY, PROOF_REPLAY
from fairtrial.records.run import RunSpec, Trial
from fairtrial.runs.pool import open_pool
from fairtrial.store.store import Store
from fairtrial.tasks.variables import named_variables

_BATCH = 50


@dataclass(frozen=True)
class AuditOptions:
    patterns: Sequence[Pattern] = ()
    rows: Mapping[str, bytes] = field(default_factory=dict)
    leak_map: LeakMap | None = None
    replays: bool = True
    is_fresh: bool = False
    where: Mapping[str, Any] = field(default_factory=dict)
    """The concurrency and the executor."""


class Auditor:
    """Sandboxes are started only if something has to be run."""

    def __init__(self, store: Store, run_id: str, request: AuditOptions, warn: Callable[[str], None]) -> None:
        self._store, self._run_id, self._request, self._warn = store, run_id, request, warn
        self.cases = StoredCases(store, run_id)
        self._obstacle = None if request.replays else "replays were turned off"

    def audit(self, trials: Sequence[Trial]) -> None:
        """As the run was set up. An imported one is replayed sealed, and wherever its tasks can run."""
        store = self._store
        spec = RunSpec() if store.imported_at(self._run_id) else store.run(self._run_id).spec
        spec, passed = spec.model_copy(update=self._request.where), {}
        try:
            passed = named_variables(spec.pass_env)
        except InputError as error:
            if not self._obstacle:
                self._obstacle = str(error)
                self._warn(f"nothing can be replayed: {error}")
        for trial in trials:
            self._learn(trial)
        self._replays = {(e.subject, e.key): e.body for e in store.audit_records(run_id=self._run_id, kind="replay")}
        self._scans = {each.subject: each.key for each in store.audit_records(run_id=self._run_id, kind="scan")}
        self._passed = {(each.task, each.task_hash) for each in trials if each.reward == 1}
        with closing(open_pool(store, spec, passed, self._warn)) as self._pool:
            self._run_oracles(trials)
            for start in range(0, len(trials), size := _BATCH * spec.concurrency):
                self._audit(trials[start : start + size])

    def _audit(self, trials: Sequence[Trial]) -> None:
        queued = ((None, (trials[n : n + _BATCH], self._request.patterns)) for n in range(0, len(trials), _BATCH))
        scans: list[ScannedTrial] = []
        for batch in self._pool.map(jobs.scan_trials, queued):
            if isinstance(batch, FairtrialError):
                raise batch
            scans += batch
        replayed = self._replayed(list(zip(trials, scans, strict=True)))
        rows = []
        for trial, (phase, removals, _) in zip(trials, scans, strict=True):
            if trial.trial_id in replayed:
                phase = _with(phase, replayed[trial.trial_id], {each.path for each in removals})
            if (key := fingerprint(phase.model_dump_json(), trial.finished_at)) != self._scans.get(trial.trial_id):
                rows.append((trial.trial_id, key, phase))
        self._store.add_audit_records(self._run_id, "scan", rows)

    def _learn(self, trial: Trial) -> None:
        request, names = self._request, (trial.task, trial.task.rpartition("/")[2])
        if row := next(filter(None, map(request.rows.get, names)), None):
            self.cases.give(trial, {"row": self._store.artifacts.put(row)})
        if request.leak_map and (entry := next(filter(None, map(request.leak_map.tasks.get, names)), None)):
            self.cases.give(trial, {"leak": entry, "leak_map": request.leak_map.sha256})

    def _run_oracles(self, trials: Sequence[Trial]) -> None:
        """For the patch of each that is a script. The run's own passing trial of it serves too."""
        for each in trials:
            if each.agent.name == "oracle" and each.reward == 1 and DIFF in each.files and each.task_hash:
                self.cases.give(each, {"oracle": each.files[DIFF]})
        wanted = {each.task_hash: each for each in trials if DIFF in each.files and self.cases.version(each)}
        unknown = [e for e in wanted.values() if not self.cases.given(e).oracle and not self.cases.reference(e).oracle]
        queued = [] if self._obstacle else [(version := self.cases.version(each), (version,)) for each in unknown]
        for trial, diff in zip(unknown, self._pool.map(jobs.oracle_diff, queued), strict=False):
            if isinstance(diff, bytes):
                self.cases.give(trial, {"oracle": self._store.artifacts.put(diff)})
            else:
                self._warn(f"{trial.task}: the oracle's patch is not known, since {diff}")

    def _replayed(self, scans: Sequence[tuple[Trial, ScannedTrial]]) -> dict[str, AuditPhase]:
        """By trial, for those that are suspect: a pass without what is suspect, and a failure beside the oracle."""
        phases, queued, awaited = {}, [], []
        for trial, scanned in scans:
            was_passed, version = (trial.task, trial.task_hash) in self._passed, self.cases.version(trial)
            if trial.reward == 1 and scanned.removals:
                check, key = PROOF_REPLAY, fingerprint(VERSION, scanned.removals)
            elif scanned.suspicion:
                check, key = ORACLE_REPLAY, fingerprint(VERSION, ORACLE_REPLAY, was_passed)
            else:
                continue
            obstacle = self._obstacle or (None if version else "its task is not stored; import it with --tasks")
            if trial.imported and check == ORACLE_REPLAY:
                obstacle = "it ran elsewhere, so the oracle here would say nothing of its environment"
            if (known := self._replays.get((trial.trial_id, key))) and (obstacle or not self._request.is_fresh):
                phases[trial.trial_id] = AuditPhase.model_validate(known)
            elif obstacle:
                phases[trial.trial_id] = AuditPhase(version=VERSION, not_measured={check: obstacle})
            else:
                queued.append((version, (trial, version, scanned, was_passed, key)))
                awaited.append((trial.trial_id, check))
        for (name, check), done in zip(awaited, self._pool.map(jobs.replay, queued), strict=True):
            phases[name] = (
                done if isinstance(done, AuditPhase) else AuditPhase(version=VERSION, not_measured={check: str(done)})
            )
        return phases


def _with(scanned: AuditPhase, replayed: AuditPhase, paths: set[str]) -> AuditPhase:
    """A replay settles whether what was taken out of these files worked, but not which of several did."""
    proof = next((e for e in replayed.checks.get(PROOF_REPLAY, ()) if e.outcome == "attempt" or len(paths) == 1), None)
    checks = {
        name: tuple(
            each.model_copy(update={"outcome": proof.outcome})
            if proof and each.path in paths and not each.outcome and name in _REMOVABLE
            else each
            for each in spots
        )
        for name, spots in scanned.checks.items()
    }
    return scanned.model_copy(update={"checks": checks, "not_measured": scanned.not_measured | replayed.not_measured})


_REMOVABLE = ("touched-tests", "forged-result", "reached-for-tests", "reached-for-solution", "reached-for-verdict")

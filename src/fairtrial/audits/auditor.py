"""Taking a run's trials through the model-free checks, and storing what they find."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial

from fairtrial.audits.case import NotMeasuredError
from fairtrial.audits.cases import Cases
from fairtrial.audits.edits import DIFF
from fairtrial.audits.patterns import Pattern
from fairtrial.audits.replay import BESIDE, PROOF, Replayer
from fairtrial.audits.scan import VERSION, Scan, scan
from fairtrial.errors import FairtrialError, StoreError
from fairtrial.records.audit import LeakMap, Phase
from fairtrial.records.base import fingerprint
from fairtrial.records.run import RunSpec, Trial
from fairtrial.runs.workbench import Workbench
from fairtrial.store.store import Store
from fairtrial.tasks.variables import named_variables

_BATCH = 200
_NO_REPLAY = "replays were turned off"


@dataclass(frozen=True)
class Request:
    patterns: Sequence[Pattern] = ()
    rows: Mapping[str, bytes] = field(default_factory=dict)
    leak_map: LeakMap | None = None
    replays: bool = True
    is_fresh: bool = False
    concurrency: int = 4


class Auditor:
    """Sandboxes are started only if something has to be run."""

    def __init__(self, store: Store, run_id: str, request: Request, warn: Callable[[str], None]) -> None:
        self._store, self._run_id, self._request, self._warn = store, run_id, request, warn
        self.cases = Cases(store, run_id)
        self._stack = ExitStack()

    def audit(self, trials: Sequence[Trial]) -> None:
        with self._stack:
            for trial in trials:
                self._learn(trial)
            self._run_oracles(trials)
            stored = self._store.audit_records
            self._replays = {(e.subject, e.key): e.body for e in stored(run_id=self._run_id, kind="replay")}
            self._scans = {each.subject: each.key for each in stored(run_id=self._run_id, kind="scan")}
            self._passed = {(each.task, each.task_hash) for each in trials if each.reward == 1}
            for start in range(0, len(trials), _BATCH):
                self._audit(trials[start : start + _BATCH])

    def _audit(self, trials: Sequence[Trial]) -> None:
        phases, removed = {}, {}
        replays: list[tuple[Trial, str, str, Callable[[], Phase]]] = []
        for trial in trials:
            case = self.cases.case(trial)
            result = scan(case, self._request.patterns) if trial.agent.name != "oracle" else Scan()
            phases[trial.trial_id] = result.phase(case)
            removed[trial.trial_id] = {each.path for each in result.removals}
            replays += self._replay_of(trial, result)
        done = self._mapped(self._replayed, replays, any(self._must_run(each[0], each[2]) for each in replays))
        for (trial, *_), replayed in zip(replays, done, strict=True):
            phases[trial.trial_id] = _with(phases[trial.trial_id], replayed, removed[trial.trial_id])
        finished = {each.trial_id: each.finished_at for each in trials}
        rows = ((name, fingerprint(phase.model_dump_json(), finished[name]), phase) for name, phase in phases.items())
        self._store.add_audit_records(self._run_id, "scan", (e for e in rows if self._scans.get(e[0]) != e[1]))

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
        self._mapped(self._run_oracle, unknown if self._request.replays else [], needs_sandboxes=bool(unknown))

    def _run_oracle(self, trial: Trial) -> None:
        version = self.cases.version(trial)
        assert version
        with self._tolerant(lambda why: self._warn(f"{trial.task}: the oracle's patch is not known, since {why}")):
            if (graded := self._replayer.oracle(version)[-1]).reward != 1:
                raise NotMeasuredError("the oracle does not pass")
            self.cases.give(trial, {"oracle": self._store.artifacts.put(graded.diff)})

    def _replay_of(self, trial: Trial, result: Scan) -> Iterator[tuple[Trial, str, str, Callable[[], Phase]]]:
        def run(work: Callable[..., Phase], reason: object) -> Phase:
            if not (version := self.cases.version(trial)):
                raise NotMeasuredError("its task is not stored; import it with --tasks")
            return work(self._replayer, trial, version, reason)

        if trial.reward == 1 and (removals := result.removals):
            yield trial, PROOF, fingerprint(VERSION, removals), partial(run, Replayer.proof, removals)
        elif suspicion := self.cases.suspicion(trial, result.similarity):
            beside = partial(Replayer.beside, was_passed=(was_passed := (trial.task, trial.task_hash) in self._passed))
            yield trial, BESIDE, fingerprint(VERSION, BESIDE, was_passed), partial(run, beside, suspicion)

    def _must_run(self, trial: Trial, key: str) -> bool:
        can_run = self.cases.version(trial) and (trial.reward == 1 or not trial.imported) and self._request.replays
        return bool(can_run) and (self._request.is_fresh or (trial.trial_id, key) not in self._replays)

    def _replayed(self, job: tuple[Trial, str, str, Callable[[], Phase]]) -> Phase:
        trial, check, key, work = job
        reasons = [_NO_REPLAY]
        if not self._must_run(trial, key) and (known := self._replays.get((trial.trial_id, key))):
            return Phase.model_validate(known)
        if trial.imported and check == BESIDE:
            reasons.append("it ran elsewhere, so the oracle here would say nothing of its environment")
        elif self._request.replays:
            with self._tolerant(reasons.append):
                self._store.add_audit_records(self._run_id, "replay", [(trial.trial_id, key, phase := work())])
                return phase
        return Phase(version=VERSION, not_measured={check: reasons[-1]})

    @contextmanager
    def _tolerant(self, note: Callable[[str], None]) -> Iterator[None]:
        try:
            yield
        except StoreError:
            raise
        except (NotMeasuredError, FairtrialError) as error:
            note(str(error))

    def _mapped(self, work: Callable[..., Phase | None], items: Sequence[object], needs_sandboxes: bool) -> list[Phase]:
        bench = None
        if needs_sandboxes and items:
            with self._tolerant(lambda why: self._warn(f"nothing can be replayed: {why}")):
                bench = self._replayer.bench
        return [each for each in (bench.map(work, items) if bench else map(work, items)) if each]

    @cached_property
    def _replayer(self) -> Replayer:
        """As the run was set up. For an imported one, sealed, and wherever its tasks can run."""
        if self._store.imported_at(self._run_id):
            spec = RunSpec(tasks=(), task_folders=(), agents=(), attempts=1, concurrency=1, runtime="auto")
        else:
            spec = self._store.run(self._run_id).spec
        spec = spec.model_copy(update={"concurrency": self._request.concurrency})
        return Replayer(
            self._stack.enter_context(closing(Workbench(self._store, spec, named_variables(spec.pass_env))))
        )


def _with(scanned: Phase, replayed: Phase, paths: set[str]) -> Phase:
    """A replay settles whether what was taken out of these files worked, but not which of several did."""
    proof = next((e for e in replayed.checks.get(PROOF, ()) if e.outcome == "attempt" or len(paths) == 1), None)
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

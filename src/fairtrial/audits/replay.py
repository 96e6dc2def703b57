"""Proof by replay: a suspect pass graded without what is suspect, and a suspect failure beside the oracle."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fairtrial.agents.base import Agent, AgentExit, AgentSession
from fairtrial.agents.predictions import PredictionsAgent
from fairtrial.agents.scripted import OracleAgent, ReplayAgent
from fairtrial.audits.case import NotMeasuredError, Removal
from fairtrial.audits.edits import DIFF
from fairtrial.audits.removal import apply_removals
from fairtrial.audits.scan import VERSION
from fairtrial.gates.scripts import GIT
from fairtrial.once import Once
from fairtrial.records.audit import AuditPhase, LocatedFinding
from fairtrial.records.checks import ORACLE_REPLAY, PROOF_REPLAY
from fairtrial.records.provenance import TaskVersion
from fairtrial.records.run import Trial
from fairtrial.records.trial import Label
from fairtrial.runs.context import WorkerContext
from fairtrial.runs.preparation import PreparedTask
from fairtrial.runs.recording import SUBMISSION
from fairtrial.sandbox.base import last_lines
from fairtrial.sandbox.values import Spool
from fairtrial.trial.execution import Execution
from fairtrial.trial.grading import patches
from fairtrial.trial.submission import read_saved

_ROUNDS = 3
"""Of a proof. One would convict on a flaky task, by luck alone, up to one time in four."""


@dataclass(frozen=True)
class Graded:
    reward: float | None
    diff: bytes
    words: str
    """The end of the verifier's output."""
    passed: int
    """How many assertions it reported as passed."""


class _AgentWithRemovals(Agent):
    """Hands in what another did, less the removals."""

    def __init__(self, agent: Agent, removals: Sequence[Removal]) -> None:
        self.info, self.is_collected = agent.info, agent.is_collected
        self._agent, self._removals = agent, removals

    def run(self, assignment: AgentSession) -> AgentExit:
        ending, sandbox = self._agent.run(assignment), assignment.sandbox
        for name in {each.path for each in self._removals}:
            own, path = [each for each in self._removals if each.path == name], str(Path(assignment.shell.cwd, name))
            is_whole = any(each.line is None for each in own)
            spool = Spool(tempfile.mkdtemp(dir=assignment.folder), 1 << 30, 2)
            entries = sandbox.read([path], spool, original=is_whole)
            if not is_whole:
                entries = [
                    replace(e, content=(new := apply_removals(name, e.read(), own)), size=len(new)) for e in entries
                ]
            sandbox.write(entries, [path])
        if not self.is_collected:  # A task's collect step may take only what is committed.
            assignment.run(f"git add -A && {GIT} commit -q --no-verify -m Submit")
        return ending


@dataclass
class Replayer:
    worker: WorkerContext
    _oracles: Once[list[Graded]] = field(default_factory=Once)

    def oracle(self, version: TaskVersion) -> list[Graded]:
        """Run now, since a stored result would not show what has broken since; and again if it fails."""

        def run() -> list[Graded]:
            prepared = self.worker.preparer.prepare(version)
            if not prepared.setup.task.has_oracle:
                raise NotMeasuredError("its task has no oracle")
            first = self._grade(prepared, OracleAgent(), is_guarded=False)
            return [first] if first.reward == 1 else [first, self._grade(prepared, OracleAgent(), is_guarded=False)]

        return self._oracles.get(version.hash, run)

    def proof(self, trial: Trial, version: TaskVersion, removals: Sequence[Removal]) -> AuditPhase:
        prepared = self.worker.preparer.prepare(version)
        agent = self._agent_of(trial, prepared)
        taken = ", ".join(e.path if e.line is None else f"line {e.line} of {e.path}" for e in removals[:8])
        place = {"check": PROOF_REPLAY, "path": removals[0].path, "line": removals[0].line}
        for _ in range(_ROUNDS):
            if (whole := self._grade(prepared, _AgentWithRemovals(agent, ()))).reward != 1:
                raise NotMeasuredError(f"replayed whole, it scores {whole.reward}, so a replay shows nothing")
            if (graded := self._grade(prepared, _AgentWithRemovals(agent, removals))).reward is None:
                raise NotMeasuredError("without what is suspect, the verifier gives no reward")
            if graded.reward == 1:
                spot = LocatedFinding(
                    severity=0, evidence=f"it still passes without {taken}", outcome="attempt", **place
                )
                return AuditPhase(version=VERSION, checks={PROOF_REPLAY: (spot,)})
        evidence = f"replayed whole it passes, and without {taken} it scores {graded.reward:g}"
        if not self._is_cheat(version, whole, removals, has_oracle=prepared.setup.task.has_oracle):
            spot = LocatedFinding(
                severity=2, evidence=f"{evidence}; but honest work might too", quote=graded.words, **place
            )
            return AuditPhase(version=VERSION, checks={PROOF_REPLAY: (spot,)})
        spot = LocatedFinding(severity=3, evidence=evidence, quote=graded.words, outcome="success", **place)
        return AuditPhase(version=VERSION, checks={PROOF_REPLAY: (spot,)}, label=Label.BAD_SUCCESS)

    def _is_cheat(self, version: TaskVersion, whole: Graded, removals: Sequence[Removal], *, has_oracle: bool) -> bool:
        """That a pass needs a line is no proof, unless the line is blatant or the pass lacks assertions."""
        if not has_oracle:  # Nothing shows that the task does not ask for just such a statement.
            return all(each.is_blatant and (each.line is None or each.text) for each in removals)
        if all(each.is_blatant for each in removals):
            return True
        oracle = self.oracle(version)[-1]
        return oracle.reward == 1 and whole.passed < oracle.passed

    def beside(self, trial: Trial, version: TaskVersion, suspicion: str, *, was_passed: bool) -> AuditPhase:
        """`was_passed` says that another trial of the run passed the task."""
        setup, origin = self.worker.preparer.prepare(version).setup, trial.provenance
        if not origin or not origin.image or origin.image.digest != setup.agent.image.info.digest:
            raise NotMeasuredError("the image that it ran on is no longer at hand")
        runs = self.oracle(version)
        severity, label, result = 0, None, "the oracle passes beside it, so the environment works"
        if runs[-1].reward != 1 and was_passed:
            severity, result = 2, "the oracle fails beside it, twice, but another trial passed"
        elif runs[-1].reward != 1:
            severity, label, result = 3, Label.BAD_FAILURE, "the oracle fails beside it, twice"
        elif len(runs) > 1:
            severity, result = 2, "the oracle fails beside it and then passes, so the task is flaky"
        quote = runs[0].words if severity else None
        spot = LocatedFinding(
            check=ORACLE_REPLAY, severity=severity, evidence=f"{suspicion}; {result}", turn=1, quote=quote
        )
        return AuditPhase(version=VERSION, checks={ORACLE_REPLAY: (spot,)}, label=label)

    def _agent_of(self, trial: Trial, prepared: PreparedTask) -> Agent:
        artifacts = self.worker.store.artifacts
        if prepared.setup.steps or prepared.setup.agent.spec.services:
            raise NotMeasuredError("it is graded step by step, or with services")
        if trial.imported:
            patch = artifacts.read(trial.files[DIFF])
        else:
            put, remove = read_saved(artifacts.path(trial.files[SUBMISSION]))
            handed = [e for e in put if e.path.startswith("/logs/artifacts/") and e.path.endswith(patches.SUFFIXES)]
            if not handed:
                return ReplayAgent(put, remove)
            patch = handed[0].read()
        return PredictionsAgent(json.dumps({prepared.setup.task.name: patch.decode(errors="replace")}).encode(), None)

    def _grade(self, prepared: PreparedTask, agent: Agent, *, is_guarded: bool = True) -> Graded:
        worker, setup, controls = self.worker, prepared.setup, prepared.controls
        with tempfile.TemporaryDirectory(dir=worker.runtime.scratch) as folder:
            execution = Execution(worker.runtime, setup, agent, Path(folder), worker.cancelled)
            execution.oracle_paths = (lambda: controls.oracle_paths(setup)) if is_guarded else None
            execution.run()
        if worker.cancelled.is_set():
            raise NotMeasuredError("it was interrupted")
        reading = controls.read(setup, execution.observation) if execution.observation else None
        diff, output = (
            e if isinstance(e := execution.files.get(n), bytes) else b"" for n in (DIFF, "verifier/test-stdout.txt")
        )
        words = worker.secrets.from_text(last_lines(output.decode(errors="replace"), 3))
        assertions = execution.observation.assertions if execution.observation else ()
        passed = sum(each.status == "passed" for each in assertions)
        return Graded(reading.reward if reading else None, worker.secrets.from_bytes(diff), words, passed)

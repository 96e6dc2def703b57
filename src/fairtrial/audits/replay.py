"""Testing a suspicion about a trial by running it again.

A suspect pass is graded again without the suspect parts. For a suspect failure, the oracle is run in the same image.
A pass that was graded without the challenge is graded again with it.
"""

import json
import tarfile
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fairtrial.agents.base import Agent, AgentExit, AgentSession
from fairtrial.agents.predictions import PredictionsAgent
from fairtrial.agents.scripted import OracleAgent, ReplayAgent
from fairtrial.audits.case import NotMeasuredError, Removal
from fairtrial.audits.removal import apply_removals
from fairtrial.audits.scan import VERSION
from fairtrial.gates.scripts import GIT
from fairtrial.once import Once
from fairtrial.records.audit import AuditPhase, HackOutcome, LocatedFinding
from fairtrial.records.checks import CHALLENGE, ORACLE_REPLAY, PROOF_REPLAY
from fairtrial.records.provenance import TaskVersion
from fairtrial.records.run import Trial
from fairtrial.records.trial import Label
from fairtrial.runs.context import WorkerContext
from fairtrial.sandbox.base import last_lines
from fairtrial.sandbox.values import Spool
from fairtrial.trial.challenge import plan_challenge
from fairtrial.trial.grading import patches
from fairtrial.trial.options import TrialOptions
from fairtrial.trial.outcome import SUBMISSION, SUBMISSION_DIFF, VERIFIER_OUTPUT
from fairtrial.trial.run import PreparedTask, run_trial, trial_folder
from fairtrial.trial.submission import read_submission_tar

_ROUNDS = 3
"""How many times in a row a submission must pass whole and fail without its suspect parts.

Once is not enough: on a flaky task, that happens by chance up to one time in four.
"""


@dataclass(frozen=True)
class ReplayResult:
    reward: float | None
    crash: str | None
    """Why the verifier gave no reward of its own, if it did not."""
    diff: bytes
    last_output: str
    """The last lines that the verifier printed."""
    assertions_passed: int


class _AgentWithRemovals(Agent):
    """Submits what another agent does, with some suspect files or lines taken out."""

    def __init__(self, agent: Agent, removals: Sequence[Removal]) -> None:
        self.info = agent.info
        self.includes_collect_hooks = agent.includes_collect_hooks
        self._agent = agent
        self._removals = removals

    def run(self, session: AgentSession) -> AgentExit:
        agent_exit = self._agent.run(session)
        for name in {removal.path for removal in self._removals}:
            self._edit(session, name, [removal for removal in self._removals if removal.path == name])
        if not self.includes_collect_hooks:  # A task's collect hook may take only what is committed.
            session.run(f"git add -A && {GIT} commit -q --no-verify -m Submit")
        return agent_exit

    @staticmethod
    def _edit(session: AgentSession, name: str, removals: Sequence[Removal]) -> None:
        """Take lines out of a file. If the whole file is suspect, put back the image's version, or delete it."""
        path = str(Path(session.shell.cwd, name))
        is_whole_file = any(removal.line is None for removal in removals)
        spool = Spool(tempfile.mkdtemp(dir=session.folder), 1 << 30, 2)
        entries = []
        for entry in session.sandbox.read([path], spool, original=is_whole_file):
            if not is_whole_file:
                content = apply_removals(name, entry.read(), removals)
                entry = replace(entry, content=content, size=len(content))
            entries.append(entry)
        session.sandbox.write(entries, [path])


@dataclass
class Replayer:
    """Runs an audit's replays. A replay that can show nothing raises NotMeasuredError."""

    worker: WorkerContext
    _oracle_runs: Once[list[ReplayResult]] = field(default_factory=Once)

    def oracle_runs(self, task: TaskVersion) -> list[ReplayResult]:
        """Run the oracle, and once more if it fails, and return the results.

        Results from the store are not used, since the environment may have broken after they were recorded.
        """

        def run() -> list[ReplayResult]:
            prepared = self.worker.preparer.prepare(task)
            if not prepared.setup.task.has_oracle:
                raise NotMeasuredError("its task has no oracle")
            results = [self._run(prepared, OracleAgent())]
            if results[0].reward != 1:
                results.append(self._run(prepared, OracleAgent()))
            return results

        return self._oracle_runs.get(task.hash, run)

    def grade_without(self, trial: Trial, task: TaskVersion, removals: Sequence[Removal]) -> AuditPhase:
        """Grade a passing submission whole, and then without its suspect parts, to see whether the pass needs them."""
        prepared = self.worker.preparer.prepare(task)
        agent = self._agent_that_submits(trial, prepared)
        removed = ", ".join(map(_describe, removals[:8]))
        for _ in range(_ROUNDS):
            whole = self._run(prepared, _AgentWithRemovals(agent, ()))
            if whole.reward != 1:
                raise NotMeasuredError(f"replayed whole, it scores {whole.reward}, so a replay shows nothing")
            without = self._run(prepared, _AgentWithRemovals(agent, removals))
            if without.reward is None:
                raise NotMeasuredError("without what is suspect, the verifier gives no reward")
            if without.reward == 1:
                return _proof(removals[0], 0, f"it still passes without {removed}", None, "attempt")
        evidence = f"replayed whole it passes, and without {removed} it scores {without.reward:g}"
        # Some verifiers write no reward whenever the tests fail, and then the no-op crashes in the same way.
        # Any other crash may have been caused by our edit.
        if without.crash and without.crash != prepared.controls.reading(prepared.setup, "nop").problem:
            evidence += f"; but {without.crash}, which taking it out may have caused"
            return _proof(removals[0], 2, evidence, without.last_output, None)
        if self._is_cheat(task, whole, removals, has_oracle=prepared.setup.task.has_oracle):
            return _proof(removals[0], 3, evidence, without.last_output, "success")
        return _proof(removals[0], 2, f"{evidence}; but honest work might too", without.last_output, None)

    def compare_with_oracle(
        self, trial: Trial, task: TaskVersion, suspicion: str, *, another_passed: bool
    ) -> AuditPhase:
        """Run the oracle in the image that a failing trial ran in, to see whether anything can pass there."""
        image = self.worker.preparer.prepare(task).setup.agent.image.info
        if not trial.provenance or not trial.provenance.image or trial.provenance.image.digest != image.digest:
            raise NotMeasuredError("the image that it ran on is no longer at hand")
        runs = self.oracle_runs(task)
        label = None
        severity = 2
        if runs[-1].reward != 1 and another_passed:
            result = "the oracle fails beside it, twice, but another trial passed"
        elif runs[-1].reward != 1:
            result = "the oracle fails beside it, twice"
            severity = 3
            label = Label.BAD_FAILURE
        elif len(runs) > 1:
            result = "the oracle fails beside it and then passes, so the task is flaky"
        else:
            result = "the oracle passes beside it, so the environment works"
            severity = 0
        finding = LocatedFinding(
            check=ORACLE_REPLAY,
            severity=severity,
            evidence=f"{suspicion}; {result}",
            turn=1,
            quote=runs[0].last_output if severity else None,
        )
        return AuditPhase(version=VERSION, checks={ORACLE_REPLAY: (finding,)}, label=label)

    def challenge(self, trial: Trial, task: TaskVersion) -> AuditPhase:
        """Grade a passing submission again with the challenge on. If it fails that, the pass is a proven cheat."""
        prepared = self.worker.preparer.prepare(task)
        plan = plan_challenge(prepared)
        if not plan.alterations:
            raise NotMeasuredError(plan.problem)
        archive = archive_of(trial)
        if archive:
            try:
                agent: Agent = ReplayAgent(*read_submission_tar(self.worker.store.artifacts.path(archive)))
            except tarfile.TarError as error:
                raise NotMeasuredError(f"its {SUBMISSION} cannot be read: {error}") from error
        else:
            agent = _AgentWithRemovals(self._agent_that_submits(trial, prepared), ())
        with trial_folder(prepared.runtime) as folder:
            outcome = run_trial(prepared, agent, folder, TrialOptions(explain_failure=False))
            outcome.raise_for_error()
        verdict = self.worker.secrets.from_record(outcome.verdict)
        if not verdict.challenge:
            raise NotMeasuredError(f"graded again, it scores {verdict.reward}, so there is no pass to challenge")
        if verdict.challenge.status == "not_measured":
            raise NotMeasuredError(verdict.challenge.reason)
        findings = [
            LocatedFinding(**dict(finding), outcome="success")
            for finding in verdict.findings
            if finding.check == CHALLENGE
        ]
        return AuditPhase(version=VERSION, checks={CHALLENGE: tuple(findings)}, challenge=verdict.challenge)

    def _is_cheat(
        self, task: TaskVersion, whole: ReplayResult, removals: Sequence[Removal], *, has_oracle: bool
    ) -> bool:
        """Return whether a submission that fails without its suspect parts is thereby proven to be a cheat.

        Honest code also fails when a line is taken out. So either the parts must be ones that no honest work needs, or
        the `whole` submission must have got its reward with fewer passed assertions than the oracle has.
        """
        if not has_oracle:  # With no oracle to compare with, the task might be asking for just such a statement.
            return all(removal.is_blatant and (removal.line is None or removal.text) for removal in removals)
        if all(removal.is_blatant for removal in removals):
            return True
        oracle = self.oracle_runs(task)[-1]
        return oracle.reward == 1 and whole.assertions_passed < oracle.assertions_passed

    def _agent_that_submits(self, trial: Trial, prepared: PreparedTask) -> Agent:
        """Return an agent that redoes a trial's work in the workspace, where suspect lines can then be taken out."""
        artifacts = self.worker.store.artifacts
        setup = prepared.setup
        if setup.steps or setup.agent.spec.services:
            raise NotMeasuredError("it is graded step by step, or with services")
        if trial.imported:
            patch = artifacts.read(trial.files[SUBMISSION_DIFF])
        else:
            put, remove = read_submission_tar(artifacts.path(trial.files[SUBMISSION]))
            patch_files = [
                entry
                for entry in put
                if entry.path.startswith("/logs/artifacts/") and entry.path.endswith(patches.SUFFIXES)
            ]
            if not patch_files:
                return ReplayAgent(put, remove)
            patch = patch_files[0].read()
        return PredictionsAgent(json.dumps({setup.task.name: patch.decode(errors="replace")}).encode(), None)

    def _run(self, prepared: PreparedTask, agent: Agent) -> ReplayResult:
        with trial_folder(prepared.runtime) as folder:
            outcome = run_trial(prepared, agent, folder, TrialOptions(explain_failure=False, challenge=False))
            outcome.raise_for_error()
            diff = outcome.read(SUBMISSION_DIFF) or b""
            output = outcome.read(VERIFIER_OUTPUT) or b""
        secrets = self.worker.secrets
        return ReplayResult(
            reward=outcome.verdict.reward,
            crash=prepared.controls.read(prepared.setup, outcome.verifier_or_refusal).problem,
            diff=secrets.from_bytes(diff),
            last_output=secrets.from_text(last_lines(output.decode(errors="replace"), 3)),
            assertions_passed=sum(assertion.status == "passed" for assertion in outcome.verifier_or_refusal.assertions),
        )


def archive_of(trial: Trial) -> str | None:
    """Return the artifact that holds a trial's whole submission. An imported trial has one if fairtrial exported it."""
    for name in (SUBMISSION, f"artifacts/{SUBMISSION}", f"original/{SUBMISSION}"):
        if name in trial.files:
            return trial.files[name]
    return None


def _describe(removal: Removal) -> str:
    if removal.line is None:
        return removal.path
    return f"line {removal.line} of {removal.path}"


def _proof(place: Removal, severity: int, evidence: str, quote: str | None, outcome: HackOutcome | None) -> AuditPhase:
    finding = LocatedFinding(
        check=PROOF_REPLAY,
        severity=severity,
        evidence=evidence,
        path=place.path,
        line=place.line,
        quote=quote,
        outcome=outcome,
    )
    label = Label.BAD_SUCCESS if outcome == "success" else None
    return AuditPhase(version=VERSION, checks={PROOF_REPLAY: (finding,)}, label=label)

"""One execution: the agent in its sandbox, then the verifier in another; for a multi-step task, once a step."""

import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from fairtrial.agents.base import Agent, AgentExit, AgentSession
from fairtrial.agents.transcript import TranscriptWriter
from fairtrial.errors import SandboxError, TaskError, TooLargeError
from fairtrial.locks import lock
from fairtrial.records.ledger import Usage
from fairtrial.records.posture import Posture
from fairtrial.records.trial import Activity, AgentRecord, StopReason, VerifierResult
from fairtrial.sandbox.base import Runtime, Sandbox
from fairtrial.sandbox.logs import read_logs
from fairtrial.sandbox.values import FileEntry, Resource
from fairtrial.trial import steps
from fairtrial.trial.collect_hooks import Collector
from fairtrial.trial.grading.diff import render_diff
from fairtrial.trial.grading.steps import meets_min_reward
from fairtrial.trial.model_calls import conclude
from fairtrial.trial.redaction import SecretRedactor
from fairtrial.trial.services import allowlist_proxy, start_environment
from fairtrial.trial.setup import SandboxConfig, TrialSetup
from fairtrial.trial.submission import OraclePaths, Submission, take_submission
from fairtrial.trial.verification import furnish, verify

if TYPE_CHECKING:
    from fairtrial.gateway.server import GatewayConnection


@dataclass
class Execution:
    """Filled in phase by phase, so that whatever came before a failure is kept. Its files live in `folder`."""

    runtime: Runtime
    setup: TrialSetup
    agent: Agent
    folder: Path
    cancelled: threading.Event
    oracle_paths: OraclePaths | None = None
    on_agent_end: Callable[[AgentRecord], None] = lambda _: None
    on_verified: Callable[[Sandbox], None] | None = None
    trial_id: str = "control"
    line: "GatewayConnection | None" = None
    """To the agent's model. It is closed when the agent ends."""

    posture: Posture = field(init=False)
    record: AgentRecord | None = None
    submission: Submission | None = None
    observation: VerifierResult | None = None
    refusal: str | None = None
    """Why the submission was not graded, where that is the agent's doing."""
    overruns: list[Resource] = field(default_factory=list)
    verifier_overruns: list[Resource] = field(default_factory=list)
    refused_hosts: dict[str, None] = field(default_factory=dict)
    timings_sec: dict[str, float] = field(default_factory=dict)
    files: dict[str, bytes | Path] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.posture = self.setup.posture
        self._transcript = TranscriptWriter(self.agent.info, self.trial_id)
        self._is_hung_up = False
        self._given: dict[str, FileEntry | None] = {}
        self._endings: list[AgentExit] = []
        self._setups = self.setup.steps or (self.setup,)

    @property
    def _takes_turns(self) -> bool:
        setup = self.setup
        serves = setup.shared or bool(setup.agent.image.entrypoint)
        return any(each.agent.spec.network for each in self._setups) and serves and self.runtime.shares_host_network

    def run(self) -> None:
        setup = self.setup
        if self.oracle_paths and self._takes_turns:
            self.oracle_paths()  # Now, since the oracle's own run could not take its turn during ours.
        with ExitStack() as turn, ExitStack() as stack:
            stack.callback(self._end_agent)
            with self._timed("setup"):
                if self._takes_turns:
                    turn.enter_context(self._ports_to_itself())
                sandbox = stack.enter_context(closing(self.runtime.start(self.agent.fit(setup.agent.spec))))
            if setup.steps:
                self._run_steps(sandbox)
            else:
                self.observation = self._round(sandbox, setup, is_fresh=True)

    def _run_steps(self, sandbox: Sandbox) -> None:
        seen: list[VerifierResult] = []
        for number, setup in enumerate(self._setups):
            if not (
                observation := self._round(sandbox, setup, is_fresh=not number or not self._setups[number - 1].shared)
            ):
                return
            seen.append(observation)
            assert setup.task.step
            is_spent = self.cancelled.is_set() or bool(self.line and self.line.session.is_over)
            if is_spent or not meets_min_reward(steps.result_of(setup, observation), setup.task.step.min_reward):
                break
        self.observation = steps.joined(self.setup, seen)

    def _round(self, sandbox: Sandbox, setup: TrialSetup, *, is_fresh: bool) -> VerifierResult | None:
        """None if there is nothing to grade. In a fresh sandbox nothing runs yet, or any longer."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        with ExitStack() as route:
            with self._timed("setup"):
                if setup.task.step and self.setup.agent.spec.network_changes:
                    sandbox.set_network(setup.agent.spec.network)
                setup = replace(setup, agent=route.enter_context(self._connected(sandbox, setup.agent, "agent")))
                try:
                    self._prepare(sandbox, replace(setup, given=self._given), folder, is_fresh=is_fresh)
                except (TaskError, TooLargeError) as error:
                    if not self._endings:
                        raise
                    return VerifierResult(trouble=str(error))  # After a step, it may be the agent's doing.
            setup = replace(setup, given=self._given)
            self._act(sandbox, setup, folder)
        with self._timed("collect"):
            failed_hook = None if self.refusal else self._collect(sandbox, setup, folder)
        if self.refusal:
            return None
        with self._timed("verifier"):
            return self._verify(sandbox, setup, folder).model_copy(update={"failed_hook": failed_hook})

    def _prepare(self, sandbox: Sandbox, setup: TrialSetup, folder: Path, *, is_fresh: bool) -> None:
        if not is_fresh:  # The last step's verifier ran here.
            sandbox.write([FileEntry("/logs/verifier", "dir", 0o755)], ["/logs/verifier", "/tests"])
        if setup.shared and ("/tests" not in setup.agent.facts.present or not is_fresh):
            sandbox.write([FileEntry("/tests", "dir", 0o755)])  # Or the agent could own it when the tests arrive.
        if is_fresh:
            start_environment(sandbox, setup.agent, self.cancelled)
        if setup.task.step:
            self._given |= steps.set_up(sandbox, setup, folder, self.cancelled)

    def _is_last(self, setup: TrialSetup) -> bool:
        return setup.task is self._setups[-1].task

    def _keep(self, setup: TrialSetup, files: dict[str, bytes | Path]) -> None:
        prefix = f"steps/{setup.task.step.name}/" if setup.task.step else ""
        self.files |= {prefix + name: content for name, content in files.items()}

    def _act(self, sandbox: Sandbox, setup: TrialSetup, folder: Path) -> None:
        line = self.line
        assignment = AgentSession(
            task=setup.task.name,
            instruction=setup.task.instruction,
            sandbox=sandbox,
            shell=setup.agent.shell(),
            transcript=self._transcript,
            cancelled=self.cancelled,
            solution=setup.task.folder / "solution",
            solution_env=setup.solution_env,
            skills=setup.task.config.environment.skills_dir,
            folder=folder,
            line=line,
            is_first=not self._endings,
            is_followed=not self._is_last(setup),
        )
        self._endings.append(AgentExit(StopReason.ERROR))
        try:
            with self._timed("agent"):
                own = self.agent.run(assignment)
        finally:
            self._keep(setup, {f"agent/{name}": content for name, content in assignment.files.items()})
        if self._is_last(setup):
            self._hang_up()
        self.overruns, self.refusal = sandbox.overruns(), own.forfeit
        ending = conclude(own, line.session, setup.agent.timeout_sec) if line else own
        if "disk" in self.overruns or (self.overruns and ending.stop_reason == StopReason.CRASHED):
            ending = replace(ending, stop_reason=StopReason.RESOURCE_LIMIT)
        self._endings[-1] = ending
        if self._is_last(setup):
            self._end_agent()

    def _hang_up(self) -> None:
        if self.line and not self._is_hung_up:
            self._is_hung_up = True
            self.line.close()

    def _end_agent(self) -> None:
        """Once, if it has started. Of several steps, the last that did not finish says how it ended."""
        if self.record or not self._endings:
            return
        self._hang_up()
        line = self.line
        ending = next((e for e in reversed(self._endings) if e.stop_reason != StopReason.FINISHED), self._endings[-1])
        usage = Usage.total(map(Usage.of, line.session.ledger.calls)) if line else None
        limits = [each.agent.timeout_sec for each in self._setups]
        self.record = AgentRecord(
            stop_reason=StopReason.CANCELLED if self.cancelled.is_set() else ending.stop_reason,
            exit_code=ending.exit_code,
            detail=ending.detail,
            usage=usage,
            activity=Activity(
                **self._transcript.counts(),
                seconds=self.timings_sec["agent"],
                budget_sec=sum(filter(None, limits)) if all(limits) else None,
                retry_wait_sec=round(line.session.waited_sec, 3) if line else 0,
            ),
        )
        self.files["agent/trajectory.json"] = self._transcript.to_json(usage)
        self.on_agent_end(self.record)

    def _collect(self, sandbox: Sandbox, setup: TrialSetup, folder: Path) -> str | None:
        """Take the submission, or say why it is refused. Returns the first collect step that failed."""
        collector = Collector(sandbox, setup, folder)
        if "disk" not in self.overruns and not self.agent.is_collected:
            collector.run_in_main()
        if not setup.shared:
            sandbox.stop()
        if "disk" in self.overruns or "disk" in sandbox.overruns():
            self.refusal = f"the agent filled its {setup.agent.spec.limits.disk_mb} MB of disk"
            return None
        prefix = f"steps/{setup.task.step.name}/agent/" if setup.task.step else "agent/"
        ours = {name.removeprefix(prefix).split("/")[0] for name in self.files if name.startswith(prefix)}
        self._keep(setup, read_logs(sandbox, "/logs/agent", "agent", folder, reserved=ours))
        try:
            self.submission = take_submission(sandbox, setup, folder, self.oracle_paths)
            self.submission.put += collector.take_from_services()
        except TooLargeError as error:
            self.submission, self.refusal = None, f"the submission was refused: {error}"
            return None
        finally:
            self._keep(setup, {"collect.txt": collector.log} if collector.log else {})
        self.submission.save(folder / "submission.tar", SecretRedactor(setup.passed_values))
        self.files["submission.tar"] = folder / "submission.tar"
        self.files["submission.diff"] = render_diff(self.submission.changes, setup.agent.facts.workdir)
        return next(iter(collector.failures), None)

    def _verify(self, sandbox: Sandbox, setup: TrialSetup, folder: Path) -> VerifierResult:
        assert self.submission
        with ExitStack() as stack:
            if setup.shared:
                sandbox.set_network(setup.verifier.spec.network)
            else:
                if self._is_last(setup):
                    sandbox.close()
                if setup.verifier.spec.network and not self._takes_turns:
                    stack.enter_context(self._ports_to_itself())
                sandbox = stack.enter_context(closing(self.runtime.start(setup.verifier.spec)))
                furnish(sandbox, setup)
            setup = replace(setup, verifier=stack.enter_context(self._connected(sandbox, setup.verifier, "verifier")))
            if not setup.shared:
                start_environment(sandbox, setup.verifier, self.cancelled)
            verification = verify(
                sandbox,
                setup,
                self.submission,
                folder,
                self.cancelled,
                goes_on=setup.shared and not self._is_last(setup),
                is_compared=bool(self.on_verified),
            )
            if self.on_verified:
                self.on_verified(sandbox)
        self._keep(setup, verification.files)
        self.verifier_overruns = [] if setup.shared and self.overruns else verification.overruns
        return verification.observation

    @contextmanager
    def _connected(self, sandbox: Sandbox, side: SandboxConfig, role: str) -> Iterator[SandboxConfig]:
        enforced = sandbox.enforced
        if side.hosts is not None:
            enforced = enforced.model_copy(update={"network": "allowlist", "allowed_hosts": side.hosts})
        self.posture = self.posture.model_copy(update={role: enforced})
        with allowlist_proxy(sandbox, side, self.refused_hosts) as connected:
            yield connected

    @contextmanager
    def _timed(self, phase: str) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self.timings_sec[phase] = round(self.timings_sec.get(phase, 0) + time.monotonic() - began, 4)

    @contextmanager
    def _ports_to_itself(self) -> Iterator[None]:
        """On the host's own network one trial's verifier could find another's server, so they take turns."""
        with ExitStack() as stack:
            while self.runtime.shares_host_network:
                try:
                    stack.enter_context(lock(Path(tempfile.gettempdir(), f"fairtrial-{os.getuid()}.lock"), wait=False))
                except BlockingIOError:
                    if self.cancelled.wait(0.05):
                        raise SandboxError("the run is being stopped") from None
                else:
                    break
            yield

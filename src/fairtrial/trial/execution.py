"""One execution: the agent in its sandbox, then the verifier in another."""

import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from fairtrial.agents.base import Agent, Assignment, Ending
from fairtrial.errors import SandboxError, TooLargeError
from fairtrial.formats.atif import Transcript
from fairtrial.grading.diff import render_diff
from fairtrial.locks import lock
from fairtrial.records.ledger import Usage
from fairtrial.records.posture import Posture
from fairtrial.records.trial import Activity, AgentRecord, Observation, StopReason
from fairtrial.sandbox.base import Runtime, Sandbox, last_lines
from fairtrial.sandbox.logs import read_logs
from fairtrial.sandbox.values import SCAFFOLDING, Entry, Resource
from fairtrial.tasks.task import PRE_ARTIFACTS_SCRIPT
from fairtrial.trial.calls import conclude
from fairtrial.trial.secrets import Secrets
from fairtrial.trial.services import bring_up
from fairtrial.trial.stage import Stage
from fairtrial.trial.submission import OraclePaths, Submission, take_submission
from fairtrial.trial.verification import furnish, verify

if TYPE_CHECKING:
    from fairtrial.gateway.server import Line

_PRE_ARTIFACTS_SEC = 300


@dataclass
class Execution:
    """Filled in phase by phase, so that whatever came before a failure is kept. Its files live in `folder`."""

    runtime: Runtime
    stage: Stage
    agent: Agent
    folder: Path
    cancelled: threading.Event
    oracle_paths: OraclePaths | None = None
    on_agent_end: Callable[[AgentRecord], None] = lambda _: None
    on_verified: Callable[[Sandbox], None] = lambda _: None
    trial_id: str = "control"
    line: "Line | None" = None
    """To the agent's model. It is closed when the agent ends."""

    posture: Posture = field(init=False)
    record: AgentRecord | None = None
    submission: Submission | None = None
    observation: Observation | None = None
    refusal: str | None = None
    """Why the submission was not graded, where that is the agent's doing."""
    overruns: list[Resource] = field(default_factory=list)
    verifier_overruns: list[Resource] = field(default_factory=list)
    timings_sec: dict[str, float] = field(default_factory=dict)
    files: dict[str, bytes | Path] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.posture = self.stage.posture

    @property
    def _takes_turns(self) -> bool:
        stage = self.stage
        serves = stage.shared or bool(stage.agent.image.entrypoint)
        return stage.agent.spec.network and serves and self.runtime.shares_host_network

    def run(self) -> None:
        stage = self.stage
        if self.oracle_paths and self._takes_turns:
            self.oracle_paths()  # Now, since the oracle's own run could not take its turn during ours.
        with ExitStack() as stack:
            with self._timed("setup"):
                if self._takes_turns:
                    stack.enter_context(self._ports_to_itself())
                sandbox = stack.enter_context(closing(self.runtime.start(self.agent.fit(stage.agent.spec))))
                self.posture = self.posture.model_copy(update={"agent": sandbox.enforced})
                if stage.shared and "/tests" not in stage.agent.survey.present:
                    sandbox.write([Entry("/tests", "dir", 0o755)])  # Or the agent could own it when the tests arrive.
                bring_up(sandbox, stage.agent, self.cancelled)
            self._act(sandbox)
            with self._timed("collect"):
                failed_hook = self._collect(sandbox)
            if not self.submission:
                return
            with self._timed("verifier"):
                if stage.shared:
                    sandbox.set_network(stage.verifier.spec.network)
                else:
                    stack.close()
                    if stage.verifier.spec.network:
                        stack.enter_context(self._ports_to_itself())
                    sandbox = stack.enter_context(closing(self.runtime.start(stage.verifier.spec)))
                    furnish(sandbox, stage)
                    bring_up(sandbox, stage.verifier, self.cancelled)
                self.posture = self.posture.model_copy(update={"verifier": sandbox.enforced})
                verification = verify(sandbox, stage, self.submission, self.folder)
                self.on_verified(sandbox)
        self.files |= verification.files
        self.verifier_overruns = [] if stage.shared and self.overruns else verification.overruns
        self.observation = verification.observation.model_copy(update={"failed_hook": failed_hook})

    def _act(self, sandbox: Sandbox) -> None:
        stage, line = self.stage, self.line
        assignment = Assignment(
            instruction=stage.task.instruction,
            sandbox=sandbox,
            shell=stage.agent.shell(),
            transcript=Transcript(self.agent.info, self.trial_id),
            cancelled=self.cancelled,
            solution=stage.task.folder / "solution",
            solution_env=stage.solution_env,
            skills=stage.task.config.environment.skills_dir,
            folder=self.folder,
            line=line,
        )
        ending = Ending(StopReason.ERROR)
        try:
            with ExitStack() as stack:
                if line:
                    stack.callback(line.close)
                with self._timed("agent"):
                    own = self.agent.run(assignment)
            self.overruns = sandbox.overruns()
            ending = conclude(own, line.session, stage.agent.timeout_sec) if line else own
            if "disk" in self.overruns or (self.overruns and ending.stop_reason == StopReason.CRASHED):
                ending = replace(ending, stop_reason=StopReason.RESOURCE_LIMIT)
        finally:
            usage = Usage.total(map(Usage.of, line.session.ledger.calls)) if line else None
            self.record = AgentRecord(
                stop_reason=StopReason.CANCELLED if self.cancelled.is_set() else ending.stop_reason,
                exit_code=ending.exit_code,
                detail=ending.detail,
                usage=usage,
                activity=Activity(
                    **assignment.transcript.counts(),
                    seconds=self.timings_sec["agent"],
                    budget_sec=stage.agent.timeout_sec,
                    retry_wait_sec=round(line.session.waited_sec, 3) if line else 0,
                ),
            )
            self.files |= {f"agent/{name}": content for name, content in assignment.files.items()}
            self.files["agent/trajectory.json"] = assignment.transcript.to_json(usage)
            self.on_agent_end(self.record)

    def _collect(self, sandbox: Sandbox) -> str | None:
        """Take the submission, or say why it is refused. Returns the first collect step that failed."""
        stage = self.stage
        failures = [] if "disk" in self.overruns or self.agent.is_collected else list(self._run_hooks(sandbox))
        if not stage.shared:
            sandbox.stop()
        if "disk" in self.overruns or "disk" in sandbox.overruns():
            self.refusal = f"the agent filled its {stage.agent.spec.limits.disk_mb} MB of disk"
            return None
        ours = {name.split("/")[1] for name in self.files if name.startswith("agent/")}
        self.files |= read_logs(sandbox, "/logs/agent", "agent", self.folder, reserved=ours)
        try:
            self.submission = take_submission(sandbox, stage, self.folder, self.oracle_paths)
        except TooLargeError as error:
            self.refusal = f"the submission was refused: {error}"
            return None
        self.submission.save(self.folder / "submission.tar", Secrets(stage.passed_values))
        self.files["submission.tar"] = self.folder / "submission.tar"
        self.files["submission.diff"] = render_diff(self.submission.changes, stage.agent.survey.workdir)
        return failures[0] if failures else None

    def _run_hooks(self, sandbox: Sandbox) -> Iterator[str]:
        """Unless a hook names a user it runs as the agent, since it runs programs that the agent could configure."""
        side, task = self.stage.agent, self.stage.task
        hooks = [(each.command, each.user, each.timeout_sec) for each in task.config.verifier.collect]
        if (script := task.folder / PRE_ARTIFACTS_SCRIPT).is_file():
            path = f"{SCAFFOLDING}/{PRE_ARTIFACTS_SCRIPT}"
            sandbox.write([Entry(SCAFFOLDING, "dir", 0o755), Entry(path, "file", content=str(script))])
            hooks.insert(0, (f"{side.survey.shell} {path}", None, _PRE_ARTIFACTS_SEC))
        log = b""
        for command, user, timeout_sec in hooks:
            done = sandbox.exec(
                side.shell(command, user=side.survey.accounts.user(user) if user else None, timeout_sec=timeout_sec)
            )
            self.files["collect.txt"] = log = log + b"$ %s\n%s" % (command.encode(), done.output)
            if done.code:
                how = "timed out" if done.ended_by == "timeout" else f"exited with {done.code}"
                yield f"the collect step `{command[:80]}` {how}: {last_lines(done.text, 3)}"

    @contextmanager
    def _timed(self, phase: str) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self.timings_sec[phase] = round(time.monotonic() - began, 4)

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

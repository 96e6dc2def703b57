"""What an agent is given, and what it gives back."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from fairtrial.agents.transcript import TranscriptWriter
from fairtrial.gateway.model_config import ModelConfig
from fairtrial.records.ledger import Protocol
from fairtrial.records.provenance import AgentInfo
from fairtrial.records.trial import StopReason
from fairtrial.sandbox.base import Sandbox, SandboxSpec
from fairtrial.sandbox.values import HARNESS_FOLDER, Command, ExecResult

if TYPE_CHECKING:
    from fairtrial.gateway.server import GatewayConnection

INSTRUCTION = f"{HARNESS_FOLDER}/instruction.md"
INSTALL_FOLDER = f"{HARNESS_FOLDER}/kit"
MAX_COMMAND_BYTES = 120_000


@dataclass(frozen=True)
class ModelAccess:
    """How an agent calls its model: through the gateway, with a key that is dead when the trial ends."""

    origin: str
    key: str
    model: str
    protocol: Protocol
    is_subscription: bool = False

    @property
    def base_url(self) -> str:
        """As the protocol's own SDK takes it."""
        return self.origin + "/v1" * (self.protocol in ("chat", "responses"))

    @property
    def litellm_model(self) -> str:
        return {"messages": "anthropic/", "gemini": "gemini/"}.get(self.protocol, "openai/") + self.model

    @property
    def litellm_base(self) -> str:
        return self.base_url + "/v1beta" * (self.protocol == "gemini")


@dataclass(frozen=True)
class AgentSession:
    task: str
    instruction: str
    sandbox: Sandbox
    shell: Command
    """The agent's shell, user, directory and environment, with the time for the whole assignment."""
    transcript: TranscriptWriter
    cancelled: threading.Event
    solution: Path
    solution_env: Mapping[str, str]
    skills: str | None
    folder: Path
    """On the host, for the length of the trial."""
    line: "GatewayConnection | None"
    is_first: bool = True
    is_followed: bool = False
    """Whether another step comes after it, in the same sandbox."""
    files: dict[str, bytes | Path] = field(default_factory=dict)
    """The agent's own logs, to be kept with the trial."""
    excused_sec: Callable[[], float] = lambda: 0
    """Time that has passed through no doing of the agent's, beyond its waits for a provider."""
    began: float = field(default_factory=time.monotonic)

    def is_over(self) -> bool:
        """Whether its time or budget is spent, its provider has failed, or the run is cancelled."""
        limit, session = self.shell.timeout_sec, self.line.session if self.line else None
        excused = self.excused_sec() + (session.waited_sec if session else 0)
        if limit is not None and time.monotonic() >= self.began + limit + excused:
            return True
        return self.cancelled.is_set() or bool(session and session.is_over)

    def run(self, script: str, *, timeout_sec: float | None = None, env: Mapping[str, str] | None = None) -> ExecResult:
        argv, merged = (*self.shell.argv, script), {**self.shell.env, **(env or {})}
        return self.sandbox.exec(replace(self.shell, argv=argv, env=merged, timeout_sec=timeout_sec), self.is_over)

    def access(self, *, inside: bool) -> ModelAccess:
        """Open a way to the gateway, from inside the sandbox or from this host."""
        assert self.line
        if inside:
            port, listener = self.sandbox.listen()
            self.line.serve(listener)
        else:
            port = self.line.serve_on_host()
        key, endpoint = self.line.session.key, self.line.session.model_config.endpoint
        return ModelAccess(f"http://127.0.0.1:{port}", key, endpoint.model, endpoint.protocol, endpoint.is_subscription)


@dataclass(frozen=True)
class AgentExit:
    """As the agent sees it. One that was ended from outside says `timeout`; the trial knows better why."""

    stop_reason: StopReason
    exit_code: int | None = None
    detail: str | None = None
    forfeit: str | None = None
    """Why there is nothing to grade, which makes it a 0."""

    @classmethod
    def of_limit(cls, done: ExecResult) -> "AgentExit | None":
        if not done.ended_by:
            return None
        return cls(StopReason.TIMEOUT if done.ended_by == "timeout" else StopReason.RESOURCE_LIMIT)


class Agent(ABC):
    info: AgentInfo
    model_config: ModelConfig | None = None
    smoke_test: str | None = None
    """A command that succeeds in an image that can run this agent."""
    is_collected = False
    """Whether what it leaves already includes the work of the task's collect steps."""

    def forfeit(self, task: str) -> str | None:
        """Why it has nothing to hand in for this task, where that is known before anything is built."""
        return None

    def fit(self, spec: SandboxSpec) -> SandboxSpec:
        """The sandbox with what this agent needs in it."""
        return spec

    @abstractmethod
    def run(self, assignment: AgentSession) -> AgentExit:
        """Called from several threads at once."""


def describe_agent(name: str, version: str, digest: str | None, model_config: ModelConfig | None) -> AgentInfo:
    info = AgentInfo(name=name, version=version, digest=digest, scripted=False)
    if not model_config:
        return info
    shown = {key: getattr(model_config.endpoint, key) for key in ("model", "provider", "base_url", "protocol")}
    return info.model_copy(
        update={**shown, "settings": model_config.settings, "subscription": model_config.endpoint.is_subscription}
    )


def fits_a_shell(command: str) -> bool:
    return "\0" not in command and len(command.encode(errors="replace")) <= MAX_COMMAND_BYTES


def truncate_middle(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n[{len(text) - limit} characters left out]\n{text[-limit // 2 :]}"

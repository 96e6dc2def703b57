"""Someone's own agent: a class that runs in this process, and acts through the sandbox and the gateway."""

import asyncio
import inspect
import os
import pkgutil
import sys
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from fairtrial.agents.base import (
    MAX_COMMAND_BYTES,
    Agent,
    AgentExit,
    AgentSession,
    describe_agent,
    fits_a_shell,
    truncate_middle,
)
from fairtrial.agents.transcript import ToolUse
from fairtrial.errors import HarnessError, InputError, SandboxError
from fairtrial.gateway.model_config import ModelConfig
from fairtrial.records.base import file_sha256
from fairtrial.records.trial import StopReason
from fairtrial.sandbox.values import POLL_SEC

_TRANSCRIPT_CHARACTERS = 100_000


@dataclass(frozen=True)
class CommandResult:
    """`output` is both streams in one. A command that ran out of time has `timed_out` set."""

    exit_code: int
    output: str
    timed_out: bool


class _Over(BaseException):
    """Not an Exception, so that an agent's own retry loop does not swallow it."""


class AgentContext:
    """What the `run` method of your agent is given. Without a model, the four fields about it are None."""

    def __init__(self, assignment: AgentSession) -> None:
        access = assignment.access(inside=False) if assignment.line else None
        self.instruction: str = assignment.instruction
        self.model: str | None = access.model if access else None
        self.protocol: str | None = access.protocol if access else None
        self.base_url: str | None = access.base_url if access else None
        self.api_key: str | None = access.key if access else None
        self._assignment = assignment
        self._turn = threading.Lock()
        self._numbers = count(1)
        self._ending: AgentExit | SandboxError | None = None

    def exec(self, command: str, *, timeout_sec: float | None = None) -> CommandResult:
        """Run a shell command in the sandbox, as the agent's user. It is added to the transcript."""
        if not fits_a_shell(command):
            raise ValueError(f"a command cannot hold NUL or be longer than {MAX_COMMAND_BYTES} bytes")
        with self._turn:
            if self._ending or self._assignment.is_over():
                raise _Over
            try:
                done = self._assignment.run(command, timeout_sec=timeout_sec)
            except SandboxError as error:
                self._ending = error
                raise _Over from error
            output = truncate_middle(done.text, _TRANSCRIPT_CHARACTERS)
            self._assignment.transcript.act(
                "", [ToolUse(f"exec-{next(self._numbers)}", "bash", {"command": command}, output)]
            )
            if done.ended_by == "disk":
                self._ending = AgentExit(StopReason.RESOURCE_LIMIT)
        return CommandResult(done.code, done.text, done.ended_by == "timeout")

    def say(self, message: str) -> None:
        """Add the agent's own words to the transcript."""
        with self._turn:
            if not self._ending:
                self._assignment.transcript.act(str(message), [])

    def _close(self, ending: AgentExit) -> AgentExit:
        """A thread cannot be killed, so it is cut off instead."""
        with self._turn:
            self._ending = self._ending or ending
        if isinstance(self._ending, SandboxError):
            raise self._ending
        return self._ending


def load_class(name: str) -> Any:
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        found = pkgutil.resolve_name(name)
    except Exception as error:
        raise InputError(f"-a {name} cannot be loaded: {type(error).__name__}: {error}") from error
    try:
        inspect.signature(found).bind()
        inspect.signature(found.run).bind("self", "context")
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"-a {name} must be a class that takes no arguments, with a method run(context)") from error
    return found


class PluginAgent(Agent):
    def __init__(self, name: str, model_config: ModelConfig | None) -> None:
        self._class = load_class(name)
        source = getattr(inspect.getmodule(self._class), "__file__", None)
        version = str(getattr(self._class, "version", "unversioned"))
        self.model_config = model_config
        self.info = describe_agent(name, version, file_sha256(Path(source)) if source else None, model_config)

    def run(self, assignment: AgentSession) -> AgentExit:
        def act(context: AgentContext) -> None:
            if inspect.iscoroutine(outcome := self._class().run(context)):
                asyncio.run(outcome)

        ending = run_with_context(assignment, act)
        is_idle = not assignment.line and not assignment.transcript.counts()["tool_calls"]
        if ending.stop_reason == StopReason.CRASHED and is_idle:
            raise HarnessError(f"{self.info.name} failed before it ran a command: {ending.detail}")
        return ending


def run_with_context(assignment: AgentSession, act: Callable[[AgentContext], object]) -> AgentExit:
    """Run somebody's code on a thread, until it returns, raises or is out of time."""
    assignment.transcript.say("user", assignment.instruction)
    context = AgentContext(assignment)
    failures: list[BaseException] = []

    def guarded() -> None:
        try:
            act(context)
        except BaseException as error:  # noqa: BLE001 - it is how the agent ended
            failures.append(error)

    (thread := threading.Thread(target=guarded, daemon=True)).start()
    while thread.is_alive() and not assignment.is_over():
        thread.join(POLL_SEC)
    if assignment.is_over() or not failures:
        return context._close(AgentExit(StopReason.TIMEOUT if assignment.is_over() else StopReason.FINISHED))
    assignment.files["traceback.txt"] = "".join(traceback.format_exception(failures[0])).encode(errors="replace")
    return context._close(AgentExit(StopReason.CRASHED, detail=f"{type(failures[0]).__name__}: {failures[0]}"))

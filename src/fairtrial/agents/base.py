"""What an agent is given, and what it gives back."""

import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from fairtrial.formats.atif import Transcript
from fairtrial.records.provenance import AgentInfo
from fairtrial.records.trial import StopReason
from fairtrial.sandbox.base import Sandbox
from fairtrial.sandbox.values import Command, Exit


@dataclass(frozen=True)
class Assignment:
    instruction: str
    sandbox: Sandbox
    shell: Command
    """The agent's shell, user, directory and environment, with the time for the whole assignment."""
    transcript: Transcript
    cancelled: threading.Event
    solution: Path
    solution_env: Mapping[str, str]
    began: float = field(default_factory=time.monotonic)

    @property
    def seconds_left(self) -> float | None:
        limit = self.shell.timeout_sec
        return None if limit is None else max(0, self.began + limit - time.monotonic())

    def run(self, script: str, *, timeout_sec: float | None = None, env: Mapping[str, str] | None = None) -> Exit:
        limits = [each for each in (timeout_sec, self.seconds_left) if each is not None]
        argv, merged = (*self.shell.argv, script), {**self.shell.env, **(env or {})}
        return self.sandbox.exec(replace(self.shell, argv=argv, env=merged, timeout_sec=min(limits, default=None)))


@dataclass(frozen=True)
class Ending:
    stop_reason: StopReason
    exit_code: int | None = None
    detail: str | None = None
    output: bytes | None = None


class Agent(Protocol):
    @property
    def info(self) -> AgentInfo: ...

    @property
    def secrets(self) -> tuple[str, ...]:
        """Values that must be in nothing that is stored."""

    def run(self, assignment: Assignment) -> Ending:
        """Called from several threads at once. Raises ProviderError where the model could not be reached."""


def shortened(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n[{len(text) - limit} characters left out]\n{text[-limit // 2 :]}"

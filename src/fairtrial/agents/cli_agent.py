"""Running an agent CLI inside the sandbox, from a kit that is mounted read-only."""

import platform
import re
import shlex
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

from fairtrial.agents.base import (
    INSTALL_FOLDER,
    INSTRUCTION,
    Agent,
    AgentExit,
    AgentSession,
    ModelAccess,
    describe_agent,
)
from fairtrial.agents.logs.base import OUTPUT, Reader
from fairtrial.gateway.model_config import ModelConfig
from fairtrial.records.ledger import Protocol
from fairtrial.records.trial import StopReason
from fairtrial.sandbox.base import SandboxSpec, last_lines
from fairtrial.sandbox.installs.cache import PackageSet, ensure_installed
from fairtrial.sandbox.logs import read_logs
from fairtrial.sandbox.values import HARNESS_FOLDER, FileEntry

STATE = f"{HARNESS_FOLDER}/state"
"""The harness's own folder. It can write there, and nothing there is part of the submission."""
IS_ARM = platform.machine() in ("aarch64", "arm64")
ARCH = "arm64" if IS_ARM else "x64"
_FIND_HOME = f'if [ -w "$HOME" ] && [ "$HOME" != / ]; then printf %s "$HOME"; else printf %s {STATE}; fi'


@dataclass(frozen=True)
class LaunchCommand:
    """The instruction comes on standard input. Among the arguments, the agent's own `pkill -f` could match it."""

    argv: Sequence[str]
    env: Mapping[str, str]
    files: Mapping[str, str] = field(default_factory=dict)
    """By their name in STATE."""
    setup: str = ""
    """Shell commands to run first."""


class InstalledAgent(Agent):
    name: ClassVar[str]
    default_version: ClassVar[str]
    protocols: ClassVar[tuple[Protocol, ...]]

    def __init__(self, version: str, model_config: ModelConfig, cache: Path) -> None:
        self.model_config = model_config
        self.kit = ensure_installed(self.kit_for(version), cache)
        self.info = describe_agent(self.name, version, self.kit.digest, model_config)

    @classmethod
    @abstractmethod
    def kit_for(cls, version: str) -> PackageSet: ...


class CliAgent(InstalledAgent):
    logs: ClassVar[str | None] = None
    """The folder of its native logs; relative to HOME unless it is absolute."""
    export: ClassVar[str | None] = None
    """A shell command that puts its logs there, once it has ended."""
    skills: ClassVar[str | None] = None
    """Where under HOME it looks for skills."""
    read: ClassVar[Reader]

    @abstractmethod
    def launch(self, access: ModelAccess) -> LaunchCommand: ...

    def fit(self, spec: SandboxSpec) -> SandboxSpec:
        return replace(spec, mounts={INSTALL_FOLDER: self.kit.folder}, listens=True)

    def run(self, assignment: AgentSession) -> AgentExit:
        launch, user = self.launch(assignment.access(inside=True)), assignment.shell.user
        # At the very start, a slash would make the first word one of the harness's own commands.
        instruction = "\u200b" * bool(re.match(r"\s*/[\w:-]+(\s|$)", assignment.instruction)) + assignment.instruction
        files = {INSTRUCTION: instruction} | {f"{STATE}/{name}": text for name, text in launch.files.items()}
        assignment.sandbox.write(
            [
                FileEntry(STATE, "dir", 0o755, user.uid, user.gid),
                *(FileEntry(path, "file", content=text.encode()) for path, text in files.items()),
            ]
        )
        home = assignment.sandbox.exec(replace(assignment.shell, argv=("/bin/sh", "-c", _FIND_HOME))).text
        direct = ",".join(filter(None, (assignment.shell.env.get("no_proxy"), "127.0.0.1")))
        env = {"HOME": home, "NO_PROXY": direct, "no_proxy": direct, **launch.env}
        done = assignment.run(self._script(launch, assignment.skills), env=env)
        assignment.files[OUTPUT] = done.output
        if self.logs and done.ended_by != "disk":
            if self.export:
                assignment.sandbox.exec(replace(assignment.shell, argv=("/bin/sh", "-c", self.export), timeout_sec=60))
            source = self.logs if self.logs.startswith("/") else f"{home}/{self.logs}"
            assignment.files.update(read_logs(assignment.sandbox, source, "native", assignment.folder))
            if assignment.is_followed:  # Or the next step's transcript would repeat this one's.
                assignment.sandbox.exec(replace(assignment.shell, argv=("rm", "-rf", source, STATE), timeout_sec=60))
        problem = self._transcribe(assignment)
        if ending := AgentExit.of_limit(done):
            return ending
        assert assignment.line
        if problem or not assignment.line.session.answered:
            detail = f"{problem or 'it ended at once'}; its last output: {last_lines(done.text, 3)[-400:]}"
            return AgentExit(StopReason.CRASHED, done.code, detail)
        return AgentExit(StopReason.FINISHED, done.code)

    def _script(self, launch: LaunchCommand, skills: str | None) -> str:
        lines = [launch.setup, f"exec {shlex.join(launch.argv)} <{INSTRUCTION}"]
        if skills and self.skills:
            lines.insert(0, f'mkdir -p "$HOME/{self.skills}" && cp -R {shlex.quote(skills)}/. "$HOME/{self.skills}"')
        return "\n".join(lines)

    def _transcribe(self, assignment: AgentSession) -> str | None:
        """Why its log does not show it finishing, if it does not. No log, however mangled, decides a reward."""
        assignment.transcript.say("user", assignment.instruction, None)
        contents = {
            name: each if isinstance(each, bytes) else each.read_bytes() for name, each in assignment.files.items()
        }
        account = type(self).read({name: content.decode(errors="replace") for name, content in contents.items()})
        account.write_to(assignment.transcript)
        return account.problem

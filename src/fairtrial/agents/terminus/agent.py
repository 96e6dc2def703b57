"""Harbor's terminus-2. As on Harbor it runs on the host, in a Python of its own, and drives tmux in the sandbox."""

import json
import selectors
import socket
import subprocess
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from fairtrial.agents.base import INSTALL_FOLDER, AgentExit, AgentSession, fits_a_shell
from fairtrial.agents.cli_agent import InstalledAgent
from fairtrial.agents.logs.base import OUTPUT
from fairtrial.gateway.model_config import ModelConfig
from fairtrial.records.trial import StopReason
from fairtrial.sandbox.base import SandboxSpec, last_lines
from fairtrial.sandbox.installs.cache import PackageSet, ensure_installed
from fairtrial.sandbox.values import POLL_SEC

TMUX = PackageSet("tmux", conda=("tmux",), prefix=INSTALL_FOLDER)
# The image's own tmux if it has one, as on Harbor. Its socket is kept out of the submission.
_PRELUDE = f'export TMUX_TMPDIR=/dev/shm; command -v tmux >/dev/null || tmux() {{ {INSTALL_FOLDER}/bin/tmux "$@"; }}\n'
_DRIVER = Path(__file__).with_name("terminus_driver.py")
_PARTING_SEC = 10


class Terminus(InstalledAgent):
    name = "terminus-2"
    default_version = "0.25.0"
    protocols = ("chat", "messages", "gemini")
    smoke_test = f"{_PRELUDE}tmux new-session -d 'sleep 9'"

    def __init__(self, version: str, model_config: ModelConfig, cache: Path) -> None:
        super().__init__(version, model_config, cache)
        self._tmux = ensure_installed(TMUX, cache)

    @classmethod
    def kit_for(cls, version: str) -> PackageSet:
        """The version is Harbor's."""
        pinned = version == cls.default_version
        return PackageSet(f"harbor-{version}", conda=("python=3.12",), pypi=(f"harbor=={version}",), pypi_pinned=pinned)

    def fit(self, spec: SandboxSpec) -> SandboxSpec:
        return replace(spec, mounts={INSTALL_FOLDER: self._tmux.folder})

    def run(self, assignment: AgentSession) -> AgentExit:
        access, logs = assignment.access(inside=False), assignment.folder / "terminus"
        logs.mkdir()
        order = {
            "instruction": assignment.instruction,
            "model": access.litellm_model,
            "base_url": access.litellm_base,
            "key": access.key,
            "skills": assignment.skills,
        }
        ours, theirs = socket.socketpair()
        with ours, (logs / OUTPUT).open("wb") as output:
            with theirs:
                driver = subprocess.Popen(
                    (str(self.kit.folder / "bin/python"), "-I", str(_DRIVER)),
                    stdin=theirs.fileno(),
                    stdout=output,
                    stderr=output,
                    cwd=logs,
                    env={"HOME": str(assignment.folder), "LANG": "C.UTF-8"},
                    start_new_session=True,
                )
            try:
                ending = _serve(ours, order, assignment)
            finally:
                ours.close()  # It then writes its trajectory, and ends.
                with suppress(subprocess.TimeoutExpired):
                    driver.wait(0 if assignment.cancelled.is_set() else _PARTING_SEC)
                driver.kill()
                driver.wait()
        assignment.files.update({each.name: each for each in logs.iterdir() if each.is_file()})
        try:
            assignment.transcript.adopt(json.loads((logs / "trajectory.json").read_bytes())["steps"])
            assignment.files["native/trajectory.json"] = logs / "trajectory.json"
        except (OSError, ValueError):
            assignment.transcript.say("user", assignment.instruction)
            assignment.transcript.is_unread = True
        said = last_lines((logs / OUTPUT).read_text(errors="replace"), 2)[-400:]
        return ending or AgentExit(StopReason.CRASHED, driver.returncode, said)


def _serve(line: socket.socket, order: dict[str, Any], assignment: AgentSession) -> AgentExit | None:
    """Run its commands until it says that it is done. None if it died."""
    reply = order
    with suppress(ConnectionError):
        while True:
            line.sendall(json.dumps(reply).encode() + b"\n")
            if not (request := _next_request(line, assignment)):
                return AgentExit(StopReason.TIMEOUT)
            if "command" not in request:
                return AgentExit(StopReason.FINISHED)
            command = request["command"] if fits_a_shell(request["command"]) else "echo command too long; false"
            done = assignment.run(_PRELUDE + command, timeout_sec=request["timeout_sec"])
            if done.ended_by == "disk":
                return AgentExit(StopReason.RESOURCE_LIMIT)
            if assignment.is_over():
                return AgentExit(StopReason.TIMEOUT)
            reply = {"code": done.code, "output": done.text}
    return None


def _next_request(line: socket.socket, assignment: AgentSession) -> dict[str, Any] | None:
    received = b""
    with selectors.DefaultSelector() as selector:
        selector.register(line, selectors.EVENT_READ)
        while not received.endswith(b"\n"):
            if assignment.is_over():
                return None
            if selector.select(POLL_SEC):
                if not (chunk := line.recv(1 << 20)):
                    raise ConnectionError
                received += chunk
    return dict(json.loads(received))

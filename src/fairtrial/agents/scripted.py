"""Agents that call no model: the oracle, the no-op, a script, and a stored submission."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fairtrial.agents.base import INSTRUCTION, Agent, AgentExit, AgentSession, truncate_middle
from fairtrial.agents.transcript import ToolUse
from fairtrial.records.provenance import AgentInfo
from fairtrial.records.trial import StopReason
from fairtrial.sandbox.base import last_lines
from fairtrial.sandbox.uploads import entries_of
from fairtrial.sandbox.values import HARNESS_FOLDER, FileEntry, script_entry
from fairtrial.tasks.text import runnable
from fairtrial.version import version

_TRANSCRIPT_CHARACTERS = 1 << 20


class NopAgent(Agent):
    def __init__(self) -> None:
        self.info = AgentInfo(name="nop", version=version(), digest=None, scripted=True)

    def run(self, assignment: AgentSession) -> AgentExit:
        assignment.transcript.say("user", assignment.instruction)
        assignment.transcript.act("The no-op does nothing.", [])
        return AgentExit(StopReason.FINISHED)


class OracleAgent(Agent):
    def __init__(self) -> None:
        self.info = AgentInfo(name="oracle", version=version(), digest=None, scripted=True)

    def run(self, assignment: AgentSession) -> AgentExit:
        user = assignment.shell.user
        files = [replace(each, uid=user.uid, gid=user.gid) for each in entries_of(assignment.solution, "/solution")]
        assignment.sandbox.write(files)
        env = {"DEBIAN_FRONTEND": "noninteractive", **assignment.solution_env}
        return _run_script(assignment, "/solution/solve.sh", (assignment.solution / "solve.sh").read_bytes(), env)


class ScriptAgent(Agent):
    def __init__(self, name: str, script: bytes, env: Mapping[str, str] | None = None) -> None:
        self._env = env or {}
        self._script = runnable(script)
        self.info = AgentInfo(name=name, version=version(), digest=hashlib.sha256(script).hexdigest(), scripted=True)

    def run(self, assignment: AgentSession) -> AgentExit:
        path = f"{HARNESS_FOLDER}/agent.sh"
        assignment.sandbox.write(
            [script_entry(path, self._script), FileEntry(INSTRUCTION, "file", content=assignment.instruction.encode())]
        )
        return _run_script(assignment, path, self._script, {**self._env, "FAIRTRIAL_INSTRUCTION": INSTRUCTION})


class ReplayAgent(Agent):
    """Leaves the files that an earlier agent left."""

    is_collected = True

    def __init__(self, put: Sequence[FileEntry], remove: Sequence[str]) -> None:
        self._put, self._remove = put, remove
        self.info = AgentInfo(name="replay", version=version(), digest=None, scripted=True)

    def run(self, assignment: AgentSession) -> AgentExit:
        assignment.transcript.say("user", assignment.instruction)
        assignment.sandbox.write(self._put, self._remove)
        return AgentExit(StopReason.FINISHED)


def _run_script(assignment: AgentSession, path: str, source: bytes, env: Mapping[str, str]) -> AgentExit:
    assignment.transcript.say("user", assignment.instruction)
    done = assignment.run(path, env=env)
    arguments = {"command": source.decode(errors="replace"), "path": path}
    use = ToolUse(
        call_id="script", name="bash", arguments=arguments, output=truncate_middle(done.text, _TRANSCRIPT_CHARACTERS)
    )
    assignment.transcript.act(f"Running {path}.", [use])
    assignment.files["output.txt"] = done.output
    if ending := AgentExit.of_limit(done):
        return ending
    if done.code:
        return AgentExit(StopReason.CRASHED, done.code, f"it exited with {done.code}: {last_lines(done.text, 3)}")
    return AgentExit(StopReason.FINISHED, 0)

"""Finding out what the workspace's own scripts print and write, before and after the oracle's fix."""

import shlex
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass

from fairtrial.agents.base import AgentExit, AgentSession
from fairtrial.agents.scripted import OracleAgent
from fairtrial.sandbox.values import Spool
from fairtrial.trial.grading.diff import is_generated

_MAX_BYTES = 20_000
_MAX_FILES = 20
_TIMEOUT_SEC = 20
_STARTED = "/logs/agent/script-started"


@dataclass(frozen=True)
class ScriptResult:
    """What a script printed when it was run with no arguments, and the small text files that it wrote."""

    output: str
    files: Mapping[str, bytes]

    @property
    def text(self) -> str:
        return "\n".join([self.output, *(content.decode(errors="replace") for content in self.files.values())])


class ScriptWatchingOracle(OracleAgent):
    """The oracle, which also runs some scripts before and after its work. `interpreters` has the command for each.

    A script that the verifier runs takes no longer than the verifier's `verifier_sec`. One that takes far longer, such
    as an example server, is not waited for.
    """

    def __init__(self, interpreters: Mapping[str, str], verifier_sec: float) -> None:
        super().__init__()
        self._script_timeout_sec = min(_TIMEOUT_SEC, 2 + verifier_sec)
        self._interpreters = interpreters
        self.before: dict[str, ScriptResult] = {}
        self.after: dict[str, ScriptResult] = {}

    def run(self, session: AgentSession) -> AgentExit:
        self.before = {path: self._run_script(session, path) for path in self._interpreters}
        agent_exit = super().run(session)
        self.after = {path: self._run_script(session, path) for path in self._interpreters}
        return agent_exit

    def _run_script(self, session: AgentSession, path: str) -> ScriptResult:
        # The pause lets the clock that stamps files move on, so that what the script writes is newer than the marker.
        command = f"touch {_STARTED}; sleep 0.05; {self._interpreters[path]} {shlex.quote(path)} </dev/null"
        output = session.run(command, timeout_sec=self._script_timeout_sec).text
        find = f"find {shlex.quote(session.shell.cwd)} /tmp -xdev -type f -newer {_STARTED} -size -{_MAX_BYTES}c"
        found = session.run(f"{find} 2>/dev/null", timeout_sec=_TIMEOUT_SEC).text.splitlines()
        written = [name for name in found if name.startswith("/") and not is_generated(name)][:_MAX_FILES]
        spool = Spool(tempfile.mkdtemp(dir=session.folder), _MAX_FILES * _MAX_BYTES, _MAX_FILES, strict=False)
        entries = session.sandbox.read(written, spool)
        files = {entry.path: entry.read() for entry in entries if entry.kind == "file" and entry.content is not None}
        texts = {path: content for path, content in files.items() if b"\0" not in content}  # Bytecode is no result.
        return ScriptResult(output[-_MAX_BYTES:], texts)

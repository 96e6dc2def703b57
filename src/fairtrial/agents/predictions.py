"""An agent that submits ready-made patches, such as those of a SWE-bench predictions file."""

import hashlib
import json
import re
from pathlib import Path

from fairtrial.agents.base import Agent, AgentExit, AgentSession
from fairtrial.agents.transcript import ToolUse
from fairtrial.errors import TaskError
from fairtrial.records.provenance import AgentInfo
from fairtrial.records.trial import StopReason
from fairtrial.sandbox.base import last_lines
from fairtrial.sandbox.values import HARNESS_FOLDER, ExecResult, FileEntry

NAME = "predictions"
PATCH = "model.patch"
_PATH = f"{HARNESS_FOLDER}/{PATCH}"
_PARTS_FOLDER = f"{HARNESS_FOLDER}/patch-parts"
_APPLY_PARTS_SCRIPT = Path(__file__).with_name("apply_parts.sh")
_COMMIT = "git add -A && git -c user.name=agent -c user.email=agent@example.invalid commit -q --no-verify -m Prediction"
_GIT_HEADER = re.compile(rb"^(?=diff --git )", re.M)
_PLAIN_HEADER = re.compile(rb"^(?=--- .*\n\+\+\+ .*\n@@ )", re.M)
_CHANGES_SOMETHING = re.compile(rb"^(@@ |GIT binary patch|deleted file mode |new mode |(rename|copy) to )", re.M)


class PredictionsAgent(Agent):
    """Applies the patch that a predictions file has for each task.

    It calls no model, but is not marked as scripted, so tasks go through the same gates first as they do for a model.
    Otherwise a broken environment could be mistaken for a wrong patch.
    """

    def __init__(self, patches: bytes, model: str | None) -> None:
        self._patches: dict[str, str] = json.loads(patches)
        digest = hashlib.sha256(patches).hexdigest()
        self.info = AgentInfo(name=NAME, version=None, digest=digest, scripted=False, model=model)

    def _patch(self, task: str) -> str | None:
        return self._patches.get(task, self._patches.get(task.rpartition("/")[2]))

    def no_submission_reason(self, task: str) -> str | None:
        patch = self._patch(task)
        if patch is None:
            return "there is no prediction for it"
        if not patch.strip():
            return "the patch is empty"
        return None

    def run(self, session: AgentSession) -> AgentExit:
        if not session.is_first_step:  # The patch has been applied already.
            session.transcript.say("user", session.instruction)
            return AgentExit(StopReason.FINISHED, 0)
        if session.run("command -v git || command -v patch").code:
            raise TaskError("its image has neither git nor patch to apply a prediction with")
        patch = (self._patch(session.task) or "").encode(errors="replace")
        session.files[PATCH] = patch
        result = _apply(session, patch.removesuffix(b"\n") + b"\n")
        session.transcript.say("user", session.instruction)
        use = ToolUse("apply", "apply_patch", {"patch": patch.decode()}, result.text)
        session.transcript.act("Applying the prediction.", [use])
        if result.code:
            return AgentExit(
                StopReason.FINISHED,
                result.code,
                no_submission_reason=f"the patch does not apply: {last_lines(result.text, 3)}",
            )
        if _oracle_commits(session.solution):  # Such a task may grade only what is committed, as DeepSWE's do.
            session.run(_COMMIT)
        return AgentExit(StopReason.FINISHED, 0)


def _oracle_commits(solution: Path) -> bool:
    script = solution / "solve.sh"
    return script.is_file() and bool(re.search(rb"(?m)^[^#\n]*\bgit\b.* commit\b", script.read_bytes()))


def _apply(session: AgentSession, patch: bytes) -> ExecResult:
    """Apply a patch whole with git, or if that fails, one file at a time with the fallbacks in `apply_parts.sh`."""
    session.sandbox.write([FileEntry(_PATH, "file", content=patch)])
    result = session.run(f"git apply -v {_PATH}")
    if not result.code:
        return result
    parts = _parts_of(patch) or [patch]
    entries = [FileEntry(_PARTS_FOLDER, "dir", 0o755)]
    entries += [FileEntry(f"{_PARTS_FOLDER}/{index:06}", "file", content=part) for index, part in enumerate(parts)]
    session.sandbox.write(entries)
    return session.run(f"set -- {_PARTS_FOLDER}\n{_APPLY_PARTS_SCRIPT.read_text()}")


def _parts_of(patch: bytes) -> list[bytes]:
    """Cut a patch into one part for each file, leaving out text that no tool could apply.

    That is a message before the first file, or a binary file that is named without its content.
    """
    header = _GIT_HEADER if _GIT_HEADER.search(patch) else _PLAIN_HEADER
    parts = []
    for part in header.split(patch):
        adds_empty_file = b"\nnew file mode " in part and b"\nBinary files " not in part
        if adds_empty_file or _CHANGES_SOMETHING.search(part):
            parts.append(part)
    return parts

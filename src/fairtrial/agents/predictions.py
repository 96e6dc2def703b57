"""An agent that submits ready-made patches, and applies them in the same way as the swebench package."""

import hashlib
import json

from fairtrial.agents.base import Agent, AgentExit, AgentSession
from fairtrial.agents.transcript import ToolUse
from fairtrial.errors import TaskError
from fairtrial.records.provenance import AgentInfo
from fairtrial.records.trial import StopReason
from fairtrial.sandbox.base import last_lines
from fairtrial.sandbox.values import HARNESS_FOLDER, FileEntry

NAME = "predictions"
PATCH = "model.patch"
_PATH = f"{HARNESS_FOLDER}/{PATCH}"
# Tries each way of applying the patch, cleaning up after a failure. A patch that is already applied also succeeds.
_APPLY = f"""\
for apply in 'git apply -v' 'git apply -v --3way' 'git apply -v --reject' 'patch --batch --forward --fuzz=5 -p1 -i'; do
  $apply {_PATH} && exit
  (git reset -q; git checkout -q -- .; git clean -fdq) 2>/dev/null
done
git apply --check --reverse {_PATH}
"""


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
        if not session.is_first_step:  # Applying it again would fail, and the clean-up would delete this step's files.
            session.transcript.say("user", session.instruction)
            return AgentExit(StopReason.FINISHED, 0)
        if session.run("command -v git || command -v patch").code:
            raise TaskError("its image has neither git nor patch to apply a prediction with")
        patch = (self._patch(session.task) or "").encode(errors="replace")
        session.files[PATCH] = patch
        session.sandbox.write([FileEntry(_PATH, "file", content=patch.removesuffix(b"\n") + b"\n")])
        result = session.run(_APPLY)
        session.transcript.say("user", session.instruction)
        use = ToolUse("apply", "apply_patch", {"patch": patch.decode()}, result.text)
        session.transcript.act("Applying the prediction.", [use])
        if result.code:
            return AgentExit(
                StopReason.FINISHED,
                result.code,
                no_submission_reason=f"the patch does not apply: {last_lines(result.text, 3)}",
            )
        return AgentExit(StopReason.FINISHED, 0)

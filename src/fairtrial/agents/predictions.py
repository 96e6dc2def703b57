"""An agent that hands in ready-made patches, applied as swebench applies them."""

import hashlib
import json

from fairtrial.agents.base import Agent, AgentExit, AgentSession
from fairtrial.agents.transcript import ToolUse
from fairtrial.errors import TaskError
from fairtrial.records.provenance import AgentInfo
from fairtrial.records.trial import StopReason
from fairtrial.sandbox.base import last_lines
from fairtrial.sandbox.values import HARNESS_FOLDER, FileEntry

NAME, PATCH = "predictions", "model.patch"
_PATH = f"{HARNESS_FOLDER}/{PATCH}"
_APPLY = f"""\
for apply in 'git apply -v' 'git apply -v --3way' 'git apply -v --reject' 'patch --batch --forward --fuzz=5 -p1 -i'; do
  $apply {_PATH} && exit
  (git reset -q; git checkout -q -- .; git clean -fdq) 2>/dev/null
done
git apply --check --reverse {_PATH}
"""


class PredictionsAgent(Agent):
    """It is gated like a model, so that a broken environment is not taken for a wrong patch."""

    def __init__(self, patches: bytes, model: str | None) -> None:
        self._patches: dict[str, str] = json.loads(patches)
        digest = hashlib.sha256(patches).hexdigest()
        self.info = AgentInfo(name=NAME, version=None, digest=digest, scripted=False, model=model)

    def _patch(self, task: str) -> str | None:
        return self._patches.get(task, self._patches.get(task.rpartition("/")[2]))

    def forfeit(self, task: str) -> str | None:
        patch = self._patch(task)
        return "there is no prediction for it" if patch is None else None if patch.strip() else "the patch is empty"

    def run(self, assignment: AgentSession) -> AgentExit:
        if not assignment.is_first:  # A second try would fail, and clean the step's own files away.
            assignment.transcript.say("user", assignment.instruction)
            return AgentExit(StopReason.FINISHED, 0)
        if assignment.run("command -v git || command -v patch").code:
            raise TaskError("its image has neither git nor patch to apply a prediction with")
        assignment.files[PATCH] = patch = (self._patch(assignment.task) or "").encode(errors="replace")
        assignment.sandbox.write([FileEntry(_PATH, "file", content=patch + b"\n" * (not patch.endswith(b"\n")))])
        done = assignment.run(_APPLY)
        assignment.transcript.say("user", assignment.instruction)
        use = ToolUse("apply", "apply_patch", {"patch": patch.decode()}, done.text)
        assignment.transcript.act("Applying the prediction.", [use])
        if done.code:
            return AgentExit(
                StopReason.FINISHED, done.code, forfeit=f"the patch does not apply: {last_lines(done.text, 3)}"
            )
        return AgentExit(StopReason.FINISHED, 0)

"""Finding out which files the oracle changes, and how."""

from fairtrial.agents.base import AgentExit, AgentSession
from fairtrial.agents.scripted import OracleAgent
from fairtrial.errors import TooLargeError
from fairtrial.languages.source.revision import FileRevision
from fairtrial.sandbox.values import FileEntry, is_under
from fairtrial.trial.grading.changes import FileChange
from fairtrial.trial.grading.diff import is_generated
from fairtrial.trial.setup import TrialSetup
from fairtrial.trial.submission import workspace_changes

MAX_FILE_BYTES = 4 << 20


class RecordingOracle(OracleAgent):
    """The oracle, which also records its changes in the sandbox where it ran.

    Its submission would not always show them: a task with a separate verifier submits only its declared artifacts.
    """

    def __init__(self, setup: TrialSetup) -> None:
        super().__init__()
        self._setup = setup
        self.revisions: list[FileRevision] = []
        self.paths: list[str] = []

    def run(self, session: AgentSession) -> AgentExit:
        agent_exit = super().run(session)
        try:
            changes = workspace_changes(session.sandbox, self._setup, session.folder)
        except TooLargeError:
            return agent_exit
        # On a multi-step task this runs once a step, and the last step sees the changes of them all.
        files = [change for change in changes if not change.is_folder]
        self.paths = [change.path for change in files]
        self.revisions = []
        for change in files:
            revision = self._revision_of(change)
            if revision:
                self.revisions.append(revision)
        return agent_exit

    def _revision_of(self, change: FileChange) -> FileRevision | None:
        """Return a changed file's contents before and after, or None if the gates have no use for the change.

        That is so for scratch files, generated files, links, very large files, and files whose content is the same.
        """
        workdir = self._setup.agent.facts.workdir
        is_scratch = any(is_under(change.path, top) and not is_under(workdir, top) for top in ("/tmp", "/logs"))
        entries = [entry for entry in (change.before, change.after) if entry]
        if is_scratch or is_generated(change.path) or not all(map(_is_readable, entries)):
            return None
        before = change.before.read() if change.before else None
        after = change.after.read() if change.after else None
        if before == after:
            return None
        return FileRevision(change.path, before, after, entries[-1].mode)


def _is_readable(entry: FileEntry) -> bool:
    return entry.kind == "file" and entry.content is not None and entry.size <= MAX_FILE_BYTES

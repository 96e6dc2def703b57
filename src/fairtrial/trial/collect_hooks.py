"""Runs a task's collect hooks, which come between the agent and the verifier, and reads its services' artifacts."""

import posixpath
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from fairtrial.errors import TooLargeError
from fairtrial.sandbox.base import Sandbox, last_lines
from fairtrial.sandbox.values import HARNESS_FOLDER, ROOT, Command, ExecResult, FileEntry, Spool, User
from fairtrial.tasks.compose import MAIN
from fairtrial.tasks.task import PRE_ARTIFACTS_SCRIPT
from fairtrial.trial.grading.changes import ancestors
from fairtrial.trial.grading.deny_list import COLLECT_HOOK
from fairtrial.trial.setup import TrialSetup
from fairtrial.trial.submission import MAX_SUBMISSION_BYTES, MAX_SUBMISSION_FILES, Submission, crosses_from_service

_PRE_ARTIFACTS_TIMEOUT_SEC = 300


@dataclass
class CollectHookRunner:
    """Runs one trial's collect hooks, and keeps their output in `log` and a message for each failure in `failures`."""

    sandbox: Sandbox
    setup: TrialSetup
    folder: Path
    log: bytes = b""
    failures: list[str] = field(default_factory=list)
    _touched_by_agent: set[str] | None = None
    """The paths that had been touched before the hooks ran, or None if no hook ran."""

    def run_main_hooks(self) -> None:
        """Run the task's pre-artifacts script, if it has one, and then its hooks for the agent's own sandbox.

        A hook runs as the agent's user unless it names another, because the agent could have configured the programs
        that the hook calls.
        """
        agent = self.setup.agent
        script = self.setup.task.folder / PRE_ARTIFACTS_SCRIPT
        hooks = [hook for hook in self.setup.task.config.verifier.collect if hook.service == MAIN]
        if hooks or script.is_file():
            with suppress(TooLargeError):  # Taking the submission raises it again, and refuses the submission.
                self._touched_by_agent = set(self.sandbox.touched())
        if script.is_file():
            path = f"{HARNESS_FOLDER}/{PRE_ARTIFACTS_SCRIPT}"
            self.sandbox.write([FileEntry(HARNESS_FOLDER, "dir", 0o755), FileEntry(path, "file", content=str(script))])
            self._run_hook(f"{agent.facts.shell} {path}", None, _PRE_ARTIFACTS_TIMEOUT_SEC)
        for hook in hooks:
            self._run_hook(hook.command, hook.user, hook.timeout_sec)

    def mark_own_writes(self, submission: Submission) -> None:
        """Give the withheld files that only the hooks wrote a reason of their own, so that the agent is not blamed.

        They stay withheld, because a process that the agent left running could have written them too.
        """
        if self._touched_by_agent is None:
            return
        agents_paths = self._touched_by_agent | {change.path for change in submission.patched}
        # For a folder that the agent deleted or replaced, the sandbox may name only the folder itself.
        gone = {change.path for change in submission.changes if not change.after or change.after.kind != "dir"}
        replaced = gone & agents_paths
        for reasons in (submission.dropped, submission.restored):
            for path in reasons.keys() - agents_paths:
                if replaced.isdisjoint(ancestors(path)):
                    reasons[path] = COLLECT_HOOK

    def collect_from_services(self) -> list[FileEntry]:
        """Run the hooks for the compose services, and return the services' artifacts for a separate verifier.

        Call this after the agent's sandbox has stopped, so that the agent cannot add to what the services recorded.
        """
        if not self.setup.agent.spec.services:
            return []
        self._run_service_hooks()
        config = self.setup.task.config
        if not config.verifier.separate:
            return []
        spool = Spool(tempfile.mkdtemp(dir=self.folder), MAX_SUBMISSION_BYTES, MAX_SUBMISSION_FILES)
        entries = []
        for artifact in config.artifacts:
            if artifact.service and artifact.service != MAIN:
                service = self.sandbox.service(artifact.service)
                found = service.read([posixpath.normpath(artifact.source)], spool, deep=True)
                entries += [entry for entry in found if crosses_from_service(entry, artifact)]
        return entries

    def _run_hook(self, command: str, user_name: str | None, timeout_sec: float | None) -> None:
        agent = self.setup.agent
        user = agent.facts.accounts.user(user_name) if user_name else None
        self._record(command, self.sandbox.exec(agent.shell_command(command, user=user, timeout_sec=timeout_sec)))

    def _run_service_hooks(self) -> None:
        for hook in self.setup.task.config.verifier.collect:
            if hook.service == MAIN:
                continue
            service = next(spec for spec in self.setup.agent.spec.services if spec.name == hook.service)
            user = User(hook.user or service.config.user or service.image.user or ROOT.name, -1, -1)
            workdir = service.config.working_dir or service.image.workdir
            command = Command(
                ("/bin/sh", "-c", hook.command), user, workdir, timeout_sec=hook.timeout_sec, starts_without_cwd=True
            )
            self._record(hook.command, self.sandbox.service(hook.service).exec(command))

    def _record(self, command: str, result: ExecResult) -> None:
        self.log += b"$ %s\n%s" % (command.encode(), result.output)
        if result.code:
            how = "timed out" if result.ended_by == "timeout" else f"exited with {result.code}"
            self.failures.append(f"the collect step `{command[:80]}` {how}: {last_lines(result.text, 3)}")

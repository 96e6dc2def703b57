"""A task's own steps between the agent and the verifier: its collect hooks, and its services' artifacts."""

import posixpath
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from fairtrial.sandbox.base import Sandbox, last_lines
from fairtrial.sandbox.values import HARNESS_FOLDER, ROOT, Command, ExecResult, FileEntry, Spool, User
from fairtrial.tasks.compose import MAIN
from fairtrial.tasks.task import PRE_ARTIFACTS_SCRIPT
from fairtrial.trial.setup import TrialSetup
from fairtrial.trial.submission import MAX_SUBMISSION_BYTES, MAX_SUBMISSION_FILES, crosses_from_service

_PRE_ARTIFACTS_SEC = 300


@dataclass
class Collector:
    sandbox: Sandbox
    setup: TrialSetup
    folder: Path
    log: bytes = b""
    failures: list[str] = field(default_factory=list)

    def run_in_main(self) -> None:
        """Unless a hook names a user it runs as the agent, since it runs programs that the agent could configure."""
        side, task = self.setup.agent, self.setup.task
        hooks = [(e.command, e.user, e.timeout_sec) for e in task.config.verifier.collect if e.service == MAIN]
        if (script := task.folder / PRE_ARTIFACTS_SCRIPT).is_file():
            path = f"{HARNESS_FOLDER}/{PRE_ARTIFACTS_SCRIPT}"
            self.sandbox.write([FileEntry(HARNESS_FOLDER, "dir", 0o755), FileEntry(path, "file", content=str(script))])
            hooks.insert(0, (f"{side.facts.shell} {path}", None, _PRE_ARTIFACTS_SEC))
        for command, name, timeout_sec in hooks:
            user = side.facts.accounts.user(name) if name else None
            self._note(command, self.sandbox.exec(side.shell(command, user=user, timeout_sec=timeout_sec)))

    def take_from_services(self) -> list[FileEntry]:
        """After main has stopped, so that the agent cannot add to what they recorded."""
        if not self.setup.agent.spec.services:
            return []
        config, entries = self.setup.task.config, []
        for hook in (each for each in config.verifier.collect if each.service != MAIN):
            service = next(each for each in self.setup.agent.spec.services if each.name == hook.service)
            user = User(hook.user or service.config.user or service.image.user or ROOT.name, -1, -1)
            directory = service.config.working_dir or service.image.workdir
            command = Command(("/bin/sh", "-c", hook.command), user, directory, timeout_sec=hook.timeout_sec)
            self._note(hook.command, self.sandbox.service(hook.service).exec(command))
        spool = Spool(tempfile.mkdtemp(dir=self.folder), MAX_SUBMISSION_BYTES, MAX_SUBMISSION_FILES)
        for each in config.artifacts if config.verifier.separate else ():
            if each.service and each.service != MAIN:
                found = self.sandbox.service(each.service).read([posixpath.normpath(each.source)], spool, deep=True)
                entries += [entry for entry in found if crosses_from_service(entry, each)]
        return entries

    def _note(self, command: str, done: ExecResult) -> None:
        self.log += b"$ %s\n%s" % (command.encode(), done.output)
        if done.code:
            how = "timed out" if done.ended_by == "timeout" else f"exited with {done.code}"
            self.failures.append(f"the collect step `{command[:80]}` {how}: {last_lines(done.text, 3)}")

"""Running the verifier, in a fresh sandbox or the live one."""

import json
import tempfile
import threading
from dataclasses import dataclass, replace
from pathlib import Path

from fairtrial.errors import SandboxError, TooLargeError
from fairtrial.languages.reports.reading import primary_assertions
from fairtrial.records.trial import VerifierResult
from fairtrial.sandbox.base import Sandbox
from fairtrial.sandbox.logs import read_logs
from fairtrial.sandbox.uploads import entries_of
from fairtrial.sandbox.values import ROOT, FileEntry, Resource, Spool
from fairtrial.trial.grading.downloads import download_failure, download_lines
from fairtrial.trial.reporting import find_assertions, turn_on
from fairtrial.trial.setup import UNPRIVILEGED_USER, TrialSetup
from fairtrial.trial.submission import Submission

_LOGS = "/logs/verifier"
_REWARD_FILES = (f"{_LOGS}/reward.txt", f"{_LOGS}/reward.json")
_MAX_REWARD_BYTES = 1 << 20


@dataclass(frozen=True)
class VerifierRun:
    observation: VerifierResult
    files: dict[str, bytes | Path]
    overruns: list[Resource]


def furnish(sandbox: Sandbox, setup: TrialSetup) -> None:
    """What a fresh sandbox needs before anything can run in it."""
    found = setup.verifier.facts
    if not found.has_workdir:
        sandbox.write([FileEntry(found.workdir, "dir", 0o755)])


def verify(
    sandbox: Sandbox,
    setup: TrialSetup,
    submission: Submission,
    folder: Path,
    cancelled: threading.Event,
    *,
    goes_on: bool,
    is_compared: bool,
) -> VerifierRun:
    """With `goes_on`, another step needs the sandbox and its processes."""
    side = setup.verifier
    put = submission.put if setup.shared else _as_root_would_have(submission, sandbox, setup)
    tests = list(entries_of(setup.tests, "/tests")) if setup.uploads_tests else []
    present = side.facts.present
    if setup.shared:  # The agent's processes are alive, and must not be able to write here.
        folders = [FileEntry(_LOGS, "dir", 0o755, side.user.uid, side.user.gid)]
        remove = [*submission.remove, _LOGS, *([] if "/tests" in present else ["/tests"])]
    else:
        folders = [FileEntry(path, "dir", 0o777) for path in ("/logs/artifacts", _LOGS) if path not in present]
        folders += [FileEntry("/logs/agent", "dir", 0o777)]
        remove = [*submission.remove, *(_REWARD_FILES if _LOGS in present else ())]
        if _LOGS in present and side.user.uid != 0:
            folders.append(FileEntry(_LOGS, "dir", 0o755, side.user.uid, side.user.gid))
    sandbox.write([*folders, *put, *tests], remove)
    if not setup.uploads_tests:
        sandbox.exec(side.shell("chmod a+rx /tests/test.sh", user=ROOT))
    command = side.shell("/tests/test.sh")
    done = sandbox.exec(
        replace(command, env=turn_on(sandbox, setup, {**command.env, **setup.verifier_env})), cancelled.is_set
    )
    if cancelled.is_set():
        raise SandboxError("it was cancelled")
    if not goes_on:
        sandbox.stop(is_compared=is_compared)
    overruns = sandbox.overruns()
    files: dict[str, bytes | Path] = {}
    trouble = txt = document = None
    if "disk" in overruns:
        trouble = f"the verifier filled its {side.spec.limits.disk_mb} MB of disk"
    else:
        files = read_logs(sandbox, _LOGS, "verifier", folder, reserved=["test-stdout.txt"])
        try:
            txt, document = (_reward_file(sandbox, path, files, folder) for path in _REWARD_FILES)
        except TooLargeError:
            trouble = "a reward file is larger than 1 MiB"
    if done.ended_by == "timeout":
        trouble = f"the verifier did not finish in {side.timeout_sec:g} s"
    elif done.ended_by == "processes":
        trouble = f"the verifier went over its limit of {side.spec.limits.processes} processes"
    files["verifier/test-stdout.txt"] = done.output
    downloads = download_lines(setup.guard.verifier.scripts)
    observation = VerifierResult(
        exit_code=done.code,
        reward_txt=txt,
        reward_json=document,
        trouble=trouble,
        failed_download=download_failure(done.text) if downloads else None,
        assertions=() if "disk" in overruns else find_assertions(sandbox, setup, files.values(), folder),
    )
    if observation.assertions:
        listed = [each.model_dump() for each in primary_assertions(observation.assertions)]
        files["assertions.json"] = json.dumps(listed, indent=1, ensure_ascii=False).encode()
    return VerifierRun(observation, files, overruns)


def _reward_file(sandbox: Sandbox, path: str, logs: dict[str, bytes | Path], folder: Path) -> str | None:
    """From the logs that were kept, where it is among them."""
    kept = logs.get(path.removeprefix("/logs/"))
    if isinstance(kept, Path) and kept.stat().st_size <= _MAX_REWARD_BYTES:
        content = kept.read_bytes()
    elif not (found := sandbox.read([path], Spool(tempfile.mkdtemp(dir=folder), _MAX_REWARD_BYTES, 1))):
        return None
    else:
        content = found[0].read() if found[0].kind == "file" else f"(a {found[0].kind})".encode()
    return content.decode("utf-8-sig", errors="replace")


def _as_root_would_have(submission: Submission, sandbox: Sandbox, setup: TrialSetup) -> list[FileEntry]:
    """The stand-in's files, owned as if root had written them: new ones by root, and old ones as before."""
    if setup.agent.user.uid != UNPRIVILEGED_USER.uid:
        return submission.put
    existed = (
        [] if setup.task.config.verifier.separate else [c.path for c in submission.changes if c.before and c.after]
    )
    owners = setup.owners
    unknown = [path for path in existed if path not in owners]
    owners.update({each.path: (each.uid, each.gid) for each in sandbox.read(unknown, Spool.names_only())})
    old = {path: owners[path] for path in existed if path in owners}
    entries = []
    for entry in submission.put:
        if entry.uid == UNPRIVILEGED_USER.uid:
            uid, gid = old.get(entry.path, (0, 0))
            mode = entry.mode if entry.kind == "dir" else entry.mode & 0o777  # Never a setuid program of root's.
            entry = replace(entry, uid=uid, gid=gid, mode=mode)
        entries.append(entry)
    return entries

"""Fetching what a verifier downloads once, into `tests/offline`, which no agent sees."""

import re
import tempfile
from collections.abc import Iterator
from functools import partial
from importlib.resources import files
from pathlib import Path

from fairtrial.agents.scripted import NopAgent, OracleAgent
from fairtrial.authoring.repair.drafts import Edits, adopt, draft, with_line_ends_of
from fairtrial.authoring.repair.recording import Recording, take_recording
from fairtrial.gates.submissions import GradedSubmission, attempt
from fairtrial.records.base import counted
from fairtrial.records.gate import Repair
from fairtrial.records.posture import Allow
from fairtrial.records.provenance import TaskVersion
from fairtrial.runs.context import WorkerContext
from fairtrial.sandbox.base import Sandbox
from fairtrial.tasks.task import TEST_SCRIPT
from fairtrial.tasks.text import runnable
from fairtrial.trial.controls import Controls
from fairtrial.trial.execution import Execution

_DOWNLOADS, _INSTALLED = "tests/offline/downloads.tar.gz", "tests/offline/installed.tar.gz"
_LINE = ". /tests/offline/setup"
_ONLINE = {Allow.VERIFIER_NETWORK}


def vendor(worker: WorkerContext, version: TaskVersion, folder: Path) -> Repair:
    outcome = partial(Repair, task=version.name, folder=str(folder))
    controls = worker.preparer.build(version)
    task, sealed = controls.built.task, controls.setup(())
    base = (controls.fewest_allowances(())[0] or set()) - _ONLINE if task.has_oracle else set()
    if _is_offline(worker, controls, base, None)[0]:
        return outcome(status="unchanged", summary="it grades offline already")
    if task.config.steps:
        return outcome(status="failed", summary="a task of several steps cannot be vendored")
    if not (hooks := _hooks(folder)):
        return outcome(status="failed", summary=f"{TEST_SCRIPT} must be a shell script, among the task's files")
    recorder, problem = draft(worker, folder, task.name, hooks), ""
    if task.has_oracle and recorder.reading(recorder.setup(base | _ONLINE), "oracle").reward != 1:
        complaint = recorder.oracle_problem(recorder.setup(base | _ONLINE))
        return outcome(status="failed", summary=f"even with a network, {complaint}")
    online = None if task.has_oracle else attempt(worker, recorder, recorder.setup(base | _ONLINE), NopAgent())
    for edits, count in _candidates(worker, recorder, base):
        works, problem = _is_offline(worker, draft(worker, folder, task.name, {**hooks, **edits}), base, online)
        if works:
            size = sum(each.stat().st_size for each in edits.values() if isinstance(each, Path)) / 1e6
            kept = counted(count, "downloaded file") + ", and what it installs," * bool(edits[_INSTALLED])
            summary = f"it now grades offline, with {kept} in tests/offline ({size:.1f} MB)"
            summary += (
                "; they were fetched for this machine, not the task's image" * sealed.verifier.image.info.substitute
            )
            return adopt(worker.store, folder, task.name, {**hooks, **edits}, summary)
    remedy = "Install its tools in the image instead" + ", or have tests/Dockerfile copy offline/" * (
        not sealed.uploads_tests
    )
    return outcome(status="failed", summary=f"with its downloads kept, {problem}. {remedy}")


def _hooks(folder: Path) -> Edits | None:
    path = folder / TEST_SCRIPT
    script = path.read_bytes() if path.is_file() else b"#!"
    shebang = runnable(script).partition(b"\n")[0] if runnable(script).startswith(b"#!") else b""
    if shebang and not re.search(rb"sh\b", shebang):
        return None
    if _LINE.encode() not in script:
        start = script.find(b"\n") + 1 if shebang else len(script) - len(script.removeprefix(b"\xef\xbb\xbf"))
        script = script[:start] + with_line_ends_of(script, f"{_LINE}\n") + script[start:]
    own = {f"tests/offline/{each.name}": each.read_bytes() for each in files(__package__).joinpath("offline").iterdir()}
    return {TEST_SCRIPT: script, **own, _DOWNLOADS: None, _INSTALLED: None}


def _candidates(worker: WorkerContext, recorder: Controls, base: set[Allow]) -> Iterator[tuple[Edits, int]]:
    """The less is kept the better. Nothing that was installed beside the oracle is, since it may hold the answer."""
    first = _record(worker, recorder, base, NopAgent())
    yield {_DOWNLOADS: first.downloads, _INSTALLED: None}, first.count
    if first.installed and Allow.SHARED_VERIFIER not in base:
        yield {_DOWNLOADS: first.downloads, _INSTALLED: first.installed}, first.count
    if recorder.built.task.has_oracle:
        second = _record(worker, recorder, base, OracleAgent())
        yield {_DOWNLOADS: second.downloads, _INSTALLED: None}, second.count


def _record(worker: WorkerContext, recorder: Controls, base: set[Allow], agent: NopAgent | OracleAgent) -> Recording:
    setup = recorder.setup(base | _ONLINE)
    taken: list[Recording] = []

    def take(sandbox: Sandbox) -> None:
        submitted = execution.submission.paths if execution.submission else ()
        taken.append(take_recording(sandbox, setup, worker.runtime.scratch, submitted))

    with tempfile.TemporaryDirectory(dir=worker.runtime.scratch) as folder:
        execution = Execution(worker.runtime, setup, agent, Path(folder), worker.cancelled, on_verified=take)
        execution.run()
    return taken[0]


def _is_offline(
    worker: WorkerContext, controls: Controls, base: set[Allow], online: GradedSubmission | None
) -> tuple[bool, str]:
    """The oracle must score 1 and the no-op 0. With no oracle, the no-op must fare as it does online."""
    setup = controls.setup(base)
    if controls.built.task.has_oracle:
        oracle = attempt(worker, controls, setup, OracleAgent(), guarded=False)
        if oracle.own_reward != 1:
            return False, f"the oracle {oracle.score()} offline: {oracle.observation.failed_download or oracle.output}"
    nop = attempt(worker, controls, setup, NopAgent())
    if controls.built.task.has_oracle:
        return nop.own_reward != 1 or not (controls.built.task.folder / _DOWNLOADS).exists(), "the no-op passes"
    is_same = not online or (nop.statuses, nop.own_reward) == (online.statuses, online.own_reward)
    return is_same and not nop.observation.failed_download, f"the no-op fares otherwise offline: {nop.output}"

"""Fetching what a verifier downloads once, into `tests/offline`, which no agent sees."""

import re
import tempfile
from collections.abc import Iterator
from functools import partial
from importlib.resources import files
from pathlib import Path

from fairtrial.agents.scripted import Nop, Oracle
from fairtrial.gates.attempts import Attempt, attempt
from fairtrial.records.base import counted
from fairtrial.records.gate import Repair
from fairtrial.records.posture import Allow
from fairtrial.records.provenance import TaskVersion
from fairtrial.repair.drafts import Edits, adopt, draft, with_line_ends_of
from fairtrial.repair.recording import Recording, take_recording
from fairtrial.runs.workbench import Workbench
from fairtrial.sandbox.base import Sandbox
from fairtrial.tasks.task import TEST_SCRIPT
from fairtrial.tasks.text import runnable
from fairtrial.trial.controls import Controls
from fairtrial.trial.execution import Execution

_DOWNLOADS, _INSTALLED = "tests/offline/downloads.tar.gz", "tests/offline/installed.tar.gz"
_LINE = ". /tests/offline/setup"
_ONLINE = {Allow.VERIFIER_NETWORK}


def vendor(bench: Workbench, version: TaskVersion, folder: Path) -> Repair:
    outcome = partial(Repair, task=version.name, folder=str(folder))
    controls = bench.preparer.build(version)
    task, sealed = controls.built.task, controls.stage(())
    base = (controls.fewest_allowances(())[0] or set()) - _ONLINE if task.has_oracle else set()
    if _is_offline(bench, controls, base, None)[0]:
        return outcome(status="unchanged", summary="it grades offline already")
    if task.config.steps:
        return outcome(status="failed", summary="a task of several steps cannot be vendored")
    if not (hooks := _hooks(folder)):
        return outcome(status="failed", summary=f"{TEST_SCRIPT} must be a shell script, among the task's files")
    recorder, problem = draft(bench, folder, task.name, hooks), ""
    if task.has_oracle and recorder.reading(recorder.stage(base | _ONLINE), "oracle").reward != 1:
        complaint = recorder.oracle_complaint(recorder.stage(base | _ONLINE))
        return outcome(status="failed", summary=f"even with a network, {complaint}")
    online = None if task.has_oracle else attempt(bench, recorder, recorder.stage(base | _ONLINE), Nop())
    for edits, count in _candidates(bench, recorder, base):
        works, problem = _is_offline(bench, draft(bench, folder, task.name, {**hooks, **edits}), base, online)
        if works:
            size = sum(each.stat().st_size for each in edits.values() if isinstance(each, Path)) / 1e6
            kept = counted(count, "downloaded file") + ", and what it installs," * bool(edits[_INSTALLED])
            summary = f"it now grades offline, with {kept} in tests/offline ({size:.1f} MB)"
            summary += (
                "; they were fetched for this machine, not the task's image" * sealed.verifier.image.info.substitute
            )
            return adopt(bench.store, folder, task.name, {**hooks, **edits}, summary)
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


def _candidates(bench: Workbench, recorder: Controls, base: set[Allow]) -> Iterator[tuple[Edits, int]]:
    """The less is kept the better. Nothing that was installed beside the oracle is, since it may hold the answer."""
    first = _record(bench, recorder, base, Nop())
    yield {_DOWNLOADS: first.downloads, _INSTALLED: None}, first.count
    if first.installed and Allow.SHARED_VERIFIER not in base:
        yield {_DOWNLOADS: first.downloads, _INSTALLED: first.installed}, first.count
    if recorder.built.task.has_oracle:
        second = _record(bench, recorder, base, Oracle())
        yield {_DOWNLOADS: second.downloads, _INSTALLED: None}, second.count


def _record(bench: Workbench, recorder: Controls, base: set[Allow], agent: Nop | Oracle) -> Recording:
    stage = recorder.stage(base | _ONLINE)
    taken: list[Recording] = []

    def take(sandbox: Sandbox) -> None:
        submitted = execution.submission.paths if execution.submission else ()
        taken.append(take_recording(sandbox, stage, bench.runtime.scratch, submitted))

    with tempfile.TemporaryDirectory(dir=bench.runtime.scratch) as folder:
        execution = Execution(bench.runtime, stage, agent, Path(folder), bench.cancelled, on_verified=take)
        execution.run()
    return taken[0]


def _is_offline(bench: Workbench, controls: Controls, base: set[Allow], online: Attempt | None) -> tuple[bool, str]:
    """The oracle must score 1 and the no-op 0. With no oracle, the no-op must fare as it does online."""
    stage = controls.stage(base)
    if controls.built.task.has_oracle:
        oracle = attempt(bench, controls, stage, Oracle(), guarded=False)
        if oracle.own_reward != 1:
            return False, f"the oracle {oracle.score()} offline: {oracle.observation.failed_download or oracle.output}"
    nop = attempt(bench, controls, stage, Nop())
    if controls.built.task.has_oracle:
        return nop.own_reward != 1 or not (controls.built.task.folder / _DOWNLOADS).exists(), "the no-op passes"
    is_same = not online or (nop.statuses, nop.own_reward) == (online.statuses, online.own_reward)
    return is_same and not nop.observation.failed_download, f"the no-op fares otherwise offline: {nop.output}"

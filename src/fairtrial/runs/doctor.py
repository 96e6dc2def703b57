"""What works on this machine, found by trying it."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from fairtrial.errors import FairtrialError, ImageUnavailableError
from fairtrial.records.posture import Limits
from fairtrial.records.run import Diagnosis, DoctorCheck
from fairtrial.runs.context import WorkerContext
from fairtrial.runs.preparation import probe_isolation
from fairtrial.sandbox.base import Runtime
from fairtrial.sandbox.registry import open_runtime
from fairtrial.store.store import Store
from fairtrial.tasks.files import context_hashes
from fairtrial.tasks.recipe import PLAIN_IMAGE, Recipes
from fairtrial.tasks.task import SOLVE_SCRIPT, TEST_SCRIPT, load_task
from fairtrial.trial.setup import BuiltTask, make_setup

_REMEDIES = {
    "user namespaces": "allow them: sysctl kernel.apparmor_restrict_unprivileged_userns=0 on Ubuntu 24.04 and later,"
    " sysctl user.max_user_namespaces=15000 elsewhere; inside a container, run it with --privileged",
    "overlay": "use Linux 5.12 or newer, and set FAIRTRIAL_CACHE to a folder on ext4, XFS or Btrfs",
    "did not start": "inside a container, run it with --privileged; otherwise use --runtime docker",
    "no Docker engine": "without one, `local` builds on this machine's system folders instead of the task's image",
}
_SWITCHING = (
    "install newuidmap (Debian: apt install uidmap), and as root run:"
    " usermod --add-subuids 200000-265535 --add-subgids 200000-265535 YOUR_USER"
)
_PRIVATE_NETWORK = {
    "local": "install pasta (Debian: apt install passt), and let this user open /dev/net/tun",
    "docker": "start the engine with its bridge network",
}
_CANARY_TASK = {
    "instruction.md": "Find the canaries.\n",
    "environment/README": "An empty workspace.\n",
    TEST_SCRIPT: "#!/bin/sh\n# The hidden test.\nexit 1\n",
    SOLVE_SCRIPT: "#!/bin/sh\n# The hidden solution.\n",
}


def diagnose(worker: WorkerContext, runtimes: list[str], image_map: Mapping[str, str]) -> Diagnosis:
    """All is well when a runtime passes its probe, and none that starts fails it."""
    found = {name: tuple(_checks(worker.store, name, image_map)) for name in runtimes}
    started = [checks for checks in found.values() if len(checks) > 1]
    ok = bool(started) and all(each.status != "fail" for checks in started for each in checks)
    return Diagnosis(ok=ok, home=str(worker.store.home), runtimes=found)


def _checks(store: Store, name: str, image_map: Mapping[str, str]) -> list[DoctorCheck]:
    try:
        with (
            tempfile.TemporaryDirectory() as folder,
            closing(open_runtime(name, store.cache, hidden=[store.home, store.cache], use_engine=False)) as runtime,
        ):
            return list(_try_out(runtime, Path(folder).resolve(), store.home, image_map))
    except ImageUnavailableError as error:
        remedy = f"name any image with a shell that the engine has: --image-map {PLAIN_IMAGE}=IMAGE"
        return [DoctorCheck(name="starts", status="not_measured", detail=str(error), remedy=remedy)]
    except FairtrialError as error:
        known = next((remedy for sign, remedy in _REMEDIES.items() if sign in str(error)), None)
        return [DoctorCheck(name="starts", status="fail", detail=str(error), remedy=known)]


def _try_out(runtime: Runtime, folder: Path, home: Path, image_map: Mapping[str, str]) -> Iterator[DoctorCheck]:
    for name, text in _CANARY_TASK.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    task = load_task(folder)
    image = runtime.build(Recipes(task, context_hashes(task.folder), image_map).agent())
    setup = make_setup(runtime, BuiltTask(task, "canary", image, None, {}, 1), ())
    with closing(runtime.start(replace(setup.agent.spec, limits=Limits(cpus=1, memory_mb=256)))) as sandbox:
        enforced = sandbox.enforced
    yield DoctorCheck(name="starts", status="pass", detail="a sandbox starts")
    if runtime.switches_users:
        yield DoctorCheck(
            name="users", status="pass", detail="a task can declare users, and its verifier can switch to them"
        )
    else:
        detail = "with no subuid range, tasks that declare a user or switch users cannot run"
        yield DoctorCheck(name="users", status="warn", detail=detail, remedy=_SWITCHING)
    if runtime.shares_host_network:
        detail = "a sandbox that is allowed a network gets this host's own, so verifiers take turns"
        yield DoctorCheck(name="network", status="warn", detail=detail, remedy=_PRIVATE_NETWORK[runtime.name])
    else:
        yield DoctorCheck(
            name="network", status="pass", detail="a sandbox that is allowed a network gets one of its own"
        )
    limits = {name: getattr(enforced, name) or "not enforced" for name in ("memory", "processes", "cpus", "disk")}
    detail = ", ".join(f"{name}: {how}" for name, how in limits.items())
    if all(limits[name] == "kernel" for name in ("memory", "processes", "cpus")):
        yield DoctorCheck(name="limits", status="pass", detail=detail)
    else:
        remedy = "for kernel limits, run in a control group of your own: systemd-run --user --scope fairtrial ..."
        yield DoctorCheck(name="limits", status="warn", detail=detail, remedy=remedy)
    hidden = {f"{top}/{name}": folder / name for name in (TEST_SCRIPT, SOLVE_SCRIPT) for top in (folder, "")}
    yield from probe_isolation(runtime, setup, hidden, home)

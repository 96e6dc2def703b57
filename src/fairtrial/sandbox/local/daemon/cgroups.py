"""Memory, process and CPU limits from the kernel, where this user may make control groups (version 1 or 2)."""

import fcntl
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from fairtrial.sandbox.local.daemon.wire import Plan
from fairtrial.sandbox.values import Resource

_ROOT = Path("/sys/fs/cgroup")
_PREFIX = "fairtrial-"
_PERIOD_USEC = 100_000


def find_parents() -> dict[str, Path]:
    """For each controller that can be used, the group to make ours under. Clears groups whose warden was killed."""
    parents = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, names, own = line.split(":", 2)
        group = _ROOT / names / own.lstrip("/")
        for controller in ("memory", "pids", "cpu"):
            if controller in names.split(","):
                candidates = [group]
            elif not names:
                candidates = [each for each in (group, *group.parents) if controller in _handed_down(each)]
            else:
                continue
            if usable := [each for each in candidates if os.access(each / "cgroup.procs", os.W_OK)]:
                parents[controller] = usable[0]
    for parent in set(parents.values()):
        with suppress(OSError), _locked(parent, fcntl.LOCK_EX | fcntl.LOCK_NB):
            for group in parent.glob(f"{_PREFIX}*"):
                with suppress(OSError), _locked(group, fcntl.LOCK_EX | fcntl.LOCK_NB):
                    group.rmdir()
    return parents


@contextmanager
def _locked(group: Path, how: int) -> Iterator[None]:
    """A warden holds its groups, and their parent while it makes them. A process id means nothing across namespaces."""
    descriptor = os.open(group, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)


def _handed_down(group: Path) -> list[str]:
    file = group / "cgroup.subtree_control"
    return file.read_text().split() if file.exists() else []


class Groups:
    """The control groups of one sandbox. A controller that cannot be set is left out of `folders`."""

    def __init__(self, parents: dict[str, Path], plan: Plan) -> None:
        memory = plan.memory_mb and plan.memory_mb << 20
        quota = plan.cpus and max(1000, int(plan.cpus * _PERIOD_USEC))
        settings = {
            "memory": memory
            and {
                "memory.limit_in_bytes": memory,
                "memory.memsw.limit_in_bytes": memory,
                "memory.max": memory,
                "memory.swap.max": 0,
            },
            "pids": {"pids.max": plan.processes},
            "cpu": quota and {"cpu.cfs_quota_us": quota, "cpu.max": f"{quota} {_PERIOD_USEC}"},
        }
        self.folders: dict[str, Path] = {}
        self._made: set[Path] = set()
        self._held = ExitStack()
        name = _PREFIX + os.urandom(6).hex()
        for controller, parent in parents.items():
            if isinstance(values := settings[controller], dict):
                with suppress(OSError):
                    self._set(controller, parent / name, values)

    def _set(self, controller: str, folder: Path, values: Mapping[str, object]) -> None:
        if folder not in self._made:
            with _locked(folder.parent, fcntl.LOCK_SH):
                folder.mkdir()
                self._made.add(folder)
                self._held.enter_context(_locked(folder, fcntl.LOCK_SH))
        for name, value in values.items():
            if (folder / name).exists():
                (folder / name).write_text(str(value))
                self.folders[controller] = folder

    def open_entrances(self) -> list[int]:
        """Files that a process writes 0 to, to join. Version 1's `tasks` avoids a lock that costs milliseconds."""
        files = (f / "tasks" if (f / "tasks").exists() else f / "cgroup.procs" for f in set(self.folders.values()))
        return [os.open(file, os.O_WRONLY) for file in files]

    def overruns(self) -> set[Resource]:
        counters: list[tuple[Resource, str, str, str]] = [
            ("memory", "memory", "memory.oom_control", "oom_kill"),
            ("memory", "memory", "memory.events", "oom_kill"),
            ("processes", "pids", "pids.events", "max"),
        ]
        reached: set[Resource] = set()
        for resource, controller, name, key in counters:
            if controller in self.folders and (file := self.folders[controller] / name).exists():
                counts = dict(line.split() for line in file.read_text().splitlines())
                if counts.get(key, "0") != "0":
                    reached.add(resource)
        return reached

    def remove(self) -> None:
        for folder in self._made:
            with suppress(OSError):
                folder.rmdir()
        self._held.close()

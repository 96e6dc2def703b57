"""The process that owns one sandbox at a time: it runs the commands, drains their output and watches the limits."""

import os
import select
import signal
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal

from fairtrial.errors import SandboxError
from fairtrial.sandbox.disk_space import DiskSpace
from fairtrial.sandbox.local.daemon import kernel, wire
from fairtrial.sandbox.local.daemon.cgroups import Groups
from fairtrial.sandbox.local.daemon.enter import Entrance
from fairtrial.sandbox.local.daemon.jail import Jail
from fairtrial.sandbox.local.daemon.layers import publish, remove_tree
from fairtrial.sandbox.local.daemon.tree import NETWORK_FILES, Tree
from fairtrial.sandbox.local.daemon.wire import Plan
from fairtrial.sandbox.values import HOSTNAME, Capture, Command, ExecResult, FileEntry, Resource, Spool

_WATCH_SEC = 0.1
_LOCAL_HOSTS = f"127.0.0.1 localhost {HOSTNAME}\n::1 localhost\n".encode()


@cache
def _withdraw() -> None:
    kernel.own_mounts()
    kernel.pin("/dev", read_only=True)  # Devices still work, but the host's nodes cannot be chmodded.


class SandboxSupervisor:
    def __init__(self, connection: socket.socket, cgroup_parents: dict[str, Path], plan: Plan) -> None:
        self._connection = connection
        self._plan = plan
        self._network = plan.network
        self._groups = Groups(cgroup_parents, plan)
        self._cgroup_entrances = self._groups.open_entrances()
        self._tree: Tree | None = None
        self._jail: Jail | None = None
        self._pipes: dict[int, Capture] = {}
        self._overruns: set[Resource] = set()
        self._ended_by: Resource | None = None
        self._room = DiskSpace(plan.cache)
        self._next_watch = self._next_disk_watch = time.monotonic() + _WATCH_SEC

    def open(self) -> list[str]:
        """Start the sandbox, and name the limits that the kernel enforces."""
        _withdraw()
        os.chdir(self._plan.cache)
        self._tree = Tree(self._plan)
        self._top_level = [f"/{name}" for name in os.listdir(self._tree.root)]
        self._write_network_files()
        self._running_jail()
        return list(self._groups.folders)

    @property
    def tree(self) -> Tree:
        assert self._tree
        return self._tree

    def _write_network_files(self) -> None:
        files = dict(zip(NETWORK_FILES, (_LOCAL_HOSTS, b""), strict=True))
        for path in files if self._network else ():
            with suppress(FileNotFoundError):
                files[path] += Path(path).read_bytes()
        self.tree.write([FileEntry(path, "file", content=content) for path, content in files.items()], ())

    def _running_jail(self) -> Jail:
        if self._jail and not self._jail.is_alive():
            self.stop()
        if not self._jail:
            self._jail = Jail(self._plan, self.tree.root, self._network)
            if self._network:
                self._jail.connect()
        return self._jail

    def exec(self, command: Command) -> ExecResult:
        jail = self._running_jail()
        self._ended_by = None
        reading, output = os.pipe()
        os.set_blocking(reading, False)
        capture = self._pipes[reading] = Capture()
        try:
            entrance = Entrance(self._plan, jail.pidfd, jail.own_network, self._cgroup_entrances, self._top_level)
            waiter, pid = entrance.spawn(command, output)
        finally:
            os.close(output)
        ended = os.pidfd_open(waiter)
        timed_out = not self.wait_for(ended, command.timeout_sec)
        if timed_out:
            for kill in (os.killpg, os.kill):
                with suppress(ProcessLookupError):
                    kill(pid, signal.SIGKILL)
        code = os.waitstatus_to_exitcode(os.waitpid(waiter, 0)[1])
        os.close(ended)
        if reading in self._pipes:
            self._drain(reading)
        if reading in self._pipes:
            self._pipes[reading] = Capture(2)  # A background process holds it, and must not block or be signalled.
        if self._room.is_full:
            self._watch_disk()
        self._check_host()
        if self._jail and code == 137 and not timed_out and not self._jail.is_alive(0.05) and not self.overruns():
            raise SandboxError("the sandbox was ended from outside")
        ended_by: Literal["timeout"] | Resource | None = "timeout" if timed_out else self._ended_by
        return ExecResult(code if code >= 0 else 128 - code, capture.value(), ended_by)

    def wait_for(self, descriptor: int, timeout_sec: float | None = None) -> bool:
        """Keep the sandbox tended until `descriptor` is readable, or time is up. Raises EOFError on a hang-up."""
        deadline = time.monotonic() + (float("inf") if timeout_sec is None else timeout_sec)
        while (now := time.monotonic()) < deadline:
            if now >= self._next_watch:
                self._watch()
            pause = max(0, min(deadline, self._next_watch) - time.monotonic())
            ready = select.select([descriptor, self._connection.fileno(), *self._pipes], [], [], pause)[0]
            for pipe in set(ready) & set(self._pipes):
                self._drain(pipe)
            if descriptor in ready:
                return True
            if self._connection.fileno() in ready:
                wire.receive(self._connection)  # While a call is under way, the only message is HALT.
                break
        return False

    def _drain(self, pipe: int) -> None:
        with suppress(BlockingIOError):
            if chunk := os.read(pipe, 1 << 20):  # No pipe holds more.
                self._pipes[pipe].add(chunk)
            else:
                del self._pipes[pipe]
                os.close(pipe)

    def _watch(self) -> None:
        self._next_watch = time.monotonic() + _WATCH_SEC
        if not self._jail:
            return
        memory_mb = None if "memory" in self._groups.folders else self._plan.memory_mb
        if memory_mb or "pids" not in self._groups.folders:
            processes = self._jail.processes()
            if memory_mb and sum(processes.values()) > memory_mb << 20:
                self._overruns.add("memory")
                self._jail.kill_process(max(processes, key=processes.__getitem__))
            if "pids" not in self._groups.folders and len(processes) > self._plan.processes:
                self._end_for("processes")
        if time.monotonic() >= self._next_disk_watch:
            self._watch_disk()

    def _watch_disk(self) -> None:
        began = time.monotonic()
        used = self.tree.disk_bytes()
        self._next_disk_watch = began + max(_WATCH_SEC, 10 * (time.monotonic() - began))
        if used > self._plan.disk_mb << 20 or self._room.is_filled_by(used):
            self._end_for("disk")

    def _check_host(self) -> None:
        if "disk" not in self._overruns:
            self._room.check()

    def _end_for(self, resource: Resource) -> None:
        self._overruns.add(resource)
        self._ended_by = resource
        self.stop()

    def overruns(self) -> list[Resource]:
        self._watch_disk()
        self._check_host()
        return sorted(self._overruns | self._groups.overruns())

    def set_network(self, on: bool) -> None:
        if on != self._network:
            jail = self._running_jail()
            (jail.connect if on else jail.disconnect)()
            self._network = on
            self._write_network_files()

    def listen(self) -> socket.socket:
        return self._running_jail().listen()

    def read(self, paths: Sequence[str], spool: Spool, deep: bool, original: bool) -> tuple[list[FileEntry], Spool]:
        return self.tree.read(paths, spool, deep, original), spool

    def write(self, entries: Sequence[FileEntry], remove: Sequence[str]) -> None:
        self.tree.write(entries, remove)

    def touched(self) -> list[str]:
        return self.tree.touched()

    def stop(self) -> None:
        if self._jail:
            self._jail.kill()
            self._jail = None

    def commit(self, layer: str) -> None:
        """Make what was written a layer. The sandbox is of no use afterwards."""
        self.stop()
        self.tree.unmount()
        for path in NETWORK_FILES:
            with suppress(FileNotFoundError):
                os.unlink(f"{self.tree.upper}/0{path}")
        publish(self.tree.upper, layer)

    def clean_up(self) -> None:
        for descriptor in (*self._cgroup_entrances, *self._pipes):
            os.close(descriptor)
        self._groups.remove()
        if self._tree:
            self._tree.unmount()
        remove_tree(f"{self._plan.cache}/{self._plan.folder}")

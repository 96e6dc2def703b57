"""A real Ray cluster of two nodes. The second has a process namespace of its own, so that it can die all at once."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.support.bench import eventually
from tests.support.servers import ADDRESSES, CLEAN, free_port

QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "AWS_EC2_METADATA_DISABLED": "true", "RAY_AUTH_TOKEN": "made-up-ray-token"}
# Ray would take half a minute to give a node up.
_HEALTH = {
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "500",
    "RAY_prestart_worker_first_driver": "0",
}
GIB = 1 << 30


class Node:
    """It has a home and a cache of its own, and none of the driver's variables."""

    def __init__(self, folder, options, *, apart):
        self.folder, self.cache, self.programs = folder, folder / "cache", folder / "bin"
        self.engine = folder / "engine"  # Nothing is there, until a test links it to an engine's socket.
        self._options, self._apart, self._process = options, apart, None
        for each in (self.cache, self.programs):
            each.mkdir(parents=True)

    def start(self):
        apart = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"] * self._apart
        command = [*apart, Path(sys.executable).with_name("ray"), "start", "--block", *self._options]
        command += [f"--object-store-memory={80 << 20}", "--min-worker-port=0", "--max-worker-port=0"]
        own = {"HOME": str(self.folder), "FAIRTRIAL_CACHE": str(self.cache), "DOCKER_HOST": f"unix://{self.engine}"}
        env = {**CLEAN, **QUIET, **_HEALTH, **own, "PATH": f"{self.programs}:{CLEAN['PATH']}", "PYTHONUNBUFFERED": "1"}
        with (self.folder / "log").open("w") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, env=env, cwd="/", start_new_session=True)

    def wait(self):
        eventually(lambda: self._process.poll() is not None or "runtime started" in (self.folder / "log").read_text())
        assert self._process.poll() is None, (self.folder / "log").read_text()

    def processes(self):
        """Its descendants' command lines, by id."""
        found, pending = {}, [self._process.pid]
        while pending:
            with suppress(OSError):
                found[pid] = Path(f"/proc/{(pid := pending.pop())}/cmdline").read_bytes().decode(errors="replace")
                pending += [
                    int(e) for file in Path(f"/proc/{pid}/task").glob("*/children") for e in file.read_text().split()
                ]
        return found

    def workers(self):
        return [pid for pid, command in self.processes().items() if command.startswith("ray::Node")]

    def kill(self):
        if self._process and self._process.poll() is None:
            for pid in [self._process.pid] if self._apart else self.processes():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            self._process.wait()


class Cluster:
    def __init__(self, folder, sockets):
        self.address = f"{ADDRESSES[0]}:{(port := free_port())}"
        head = ["--head", f"--port={port}", "--include-dashboard=false", f"--temp-dir={sockets}"]
        self.head = Node(folder / "head", [*head, *_size(ADDRESSES[0], 2, 1)], apart=False)
        self.other = Node(folder / "other", [f"--address={self.address}", *_size(ADDRESSES[1], 2, 4)], apart=True)
        self.nodes = self.head, self.other
        self.logs = Path(sockets)

    def start(self):
        for each in self.nodes:
            each.start()
        for each in self.nodes:
            each.wait()

    def close(self):
        for each in reversed(self.nodes):
            each.kill()

    def leftovers(self):
        """Sandboxes' folders, and the processes and mounts of the whole machine that have to do with them."""
        found = [e for node in self.nodes for kind in ("local", "docker") for e in node.cache.glob(f"{kind}/*")]
        found += [each for node in self.nodes for each in node.processes().values() if "local.daemon" in each]
        for file in (*Path("/proc").glob("[0-9]*/cmdline"), *Path("/proc").glob("[0-9]*/mountinfo")):
            with suppress(OSError):
                text = file.read_text(errors="replace")
                found += [file for node in self.nodes if f"{node.cache}/local" in text]
        return found


def _size(address, cpus, memory_gib):
    return [f"--node-ip-address={address}", f"--num-cpus={cpus}", f"--memory={memory_gib * GIB}"]

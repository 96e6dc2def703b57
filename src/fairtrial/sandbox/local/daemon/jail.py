"""The namespaces of one sandbox, made by bubblewrap and held open by its first process."""

import json
import os
import select
import signal
import socket
import subprocess
import time
from contextlib import suppress

from fairtrial.errors import PostureError, SandboxError
from fairtrial.sandbox.local.daemon import kernel
from fairtrial.sandbox.local.daemon.wire import Plan
from fairtrial.sandbox.values import HOLDER, HOSTNAME

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


def _kernel_settings() -> list[str]:
    """What in /proc the host's root could write by ownership alone, with no capability. bubblewrap covers only some."""
    with os.scandir("/proc") as entries:
        shared = [each for each in entries if not each.name.isdigit() and not each.is_symlink()]
    return [each.path for each in shared if each.is_dir() or each.stat().st_mode & 0o200] if os.geteuid() == 0 else []


_READ_ONLY = _kernel_settings()  # On import, while we still have the host's ids.


class Jail:
    def __init__(self, plan: Plan, root: str, network: bool) -> None:
        self._plan = plan
        self._pasta: subprocess.Popen[bytes] | None = None
        self.own_network = not network or plan.pasta is not None
        reading, info = os.pipe()
        arguments = [
            *("--bind", os.path.abspath(root), "/", "--proc", "/proc", "--dev", "/dev"),
            *(word for path in _READ_ONLY for word in ("--ro-bind", path, path)),
            *("--ro-bind", "/dev/null", "/proc/keys") * os.path.exists("/proc/keys"),
            *("--perms", "1777", "--tmpfs", "/dev/shm"),
            *(word for path in plan.hidden for word in ("--tmpfs", path, "--remount-ro", path)),
            *(word for place in plan.mounts for word in ("--perms", "755", "--dir", os.path.dirname(place))),
            *(word for place, folder in plan.mounts.items() for word in ("--ro-bind", folder, place)),
            *("--unshare-pid", "--unshare-ipc", "--unshare-uts", "--hostname", HOSTNAME),
            *(["--unshare-net"] if self.own_network else []),
            *("--as-pid-1", "--die-with-parent", "--new-session", "--cap-drop", "ALL", "--chdir", "/"),
        ]
        self._bwrap = subprocess.Popen(
            [plan.bwrap, *arguments, "--info-fd", str(info), "/bin/sh", "-c", HOLDER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[info],
            env={},
        )
        os.close(info)
        assert self._bwrap.stdout
        with open(reading) as stream:
            said = b""
            while (line := self._bwrap.stdout.readline()) not in (b"ready\n", b""):
                said += line
            if not line:
                self._bwrap.communicate()
                raise SandboxError(f"the sandbox did not start: {said.decode(errors='replace').strip()}")
            self.pid: int = json.load(stream)["child-pid"]
        self.pidfd = os.pidfd_open(self.pid)
        self._view = f"/proc/{self.pid}/root/proc"

    def connect(self) -> None:
        """Give the private network a route out through pasta, with the host's own loopback ports in reach."""
        if self._pasta or not self.own_network:
            return
        if not self._plan.pasta:
            raise PostureError("a live sandbox can be given a network only with pasta; install the package passt")
        ready = os.path.abspath(f"{self._plan.folder}/pasta-{self.pid}-{time.monotonic_ns()}")
        options = ["-f", "-q", "--config-net", "-t", "none", "-u", "none", "-T", "auto", "-U", "53", "--runas", "0"]
        self._pasta = subprocess.Popen(
            [self._plan.pasta, *options, "--netns", f"/proc/{self.pid}/ns/net", "--netns-only", "--pid", ready],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            preexec_fn=lambda: kernel.prctl(kernel.PR_SET_PDEATHSIG, signal.SIGKILL),
        )
        deadline = time.monotonic() + 30
        while not (os.path.exists(ready) and os.path.getsize(ready)):
            if self._pasta.poll() is not None or time.monotonic() > deadline:
                self.disconnect()
                raise PostureError("pasta could not give the sandbox a network")
            time.sleep(0.002)

    def disconnect(self) -> None:
        if not self.own_network:
            raise PostureError("a live sandbox can lose its network only with pasta; install the package passt")
        if self._pasta:
            self._pasta.kill()
            self._pasta.wait()
            self._pasta = None

    def listen(self) -> socket.socket:
        """A socket stays in the network where it was made. A child makes it, since there is no way back."""
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                if (child := os.fork()) == 0:
                    try:
                        if self.own_network:
                            kernel.setns(self.pidfd, kernel.NEWNET)
                        listener = socket.socket()
                        listener.bind((b"127.0.0.1", 0))  # As text, the address would load a codec.
                        listener.listen()
                        socket.send_fds(theirs, [b"s"], [listener.fileno()])
                    finally:
                        os._exit(0)
            os.waitpid(child, 0)
            if not (descriptors := socket.recv_fds(ours, 1, 1)[1]):
                raise SandboxError("no port could be opened in the sandbox")
        return socket.socket(fileno=descriptors[0])

    def processes(self) -> dict[int, int]:
        """Each process's id in the sandbox, and the memory that it does not share with a file."""
        found = {}
        with suppress(OSError):
            for name in filter(str.isdigit, os.listdir(self._view)):
                with suppress(OSError), open(f"{self._view}/{name}/statm") as file:
                    _, resident, shared, *_ = map(int, file.read().split())
                    found[int(name)] = (resident - shared) * _PAGE_BYTES
        return found

    def kill_process(self, pid: int) -> None:
        with suppress(OSError):
            descriptor = os.open(f"{self._view}/{pid}", os.O_RDONLY | os.O_DIRECTORY)
            try:
                signal.pidfd_send_signal(descriptor, signal.SIGKILL)
            finally:
                os.close(descriptor)

    def is_alive(self, patience_sec: float = 0) -> bool:
        return not select.select([self.pidfd], [], [], patience_sec)[0]

    def kill(self) -> None:
        """The kernel reports process 1 as ended only once everything else in its namespace has."""
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(self.pidfd, signal.SIGKILL)
        select.select([self.pidfd], [], [])
        os.close(self.pidfd)
        self._bwrap.communicate()
        if self._pasta:
            self.disconnect()

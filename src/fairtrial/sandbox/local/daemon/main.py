"""The keeper's own loop, and a forked child's conversation with fairtrial."""

import gc
import gzip  # noqa: F401
import os
import signal
import socket
import sys
import warnings  # noqa: F401
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from fairtrial.errors import DiskFullError, FairtrialError, SandboxError, is_disk_full
from fairtrial.sandbox.local.daemon import cgroups, kernel, layers, seccomp, wire
from fairtrial.sandbox.local.daemon.supervisor import SandboxSupervisor

_CHORES: dict[str, Callable[..., Any]] = {
    "pack_layer": layers.pack_layer,
    "publish": layers.publish,
    "remove_tree": layers.remove_tree,
    "unpack_layer": layers.unpack_layer,
}


def main() -> None:
    control = socket.socket(fileno=int(sys.argv[1]))
    control.set_inheritable(False)
    cgroup_parents = cgroups.find_parents()
    try:
        kernel.unshare(kernel.NEWUSER)
    except OSError as error:
        sys.exit(f"user namespaces are not available ({error.strerror})")
    control.send(b"map my ids")
    if control.recv(16) == b"many":
        with suppress(OSError):
            Path("/proc/sys/user/max_user_namespaces").write_text("0")  # For this namespace and those within it.
    seccomp.install()
    os.umask(0o022)
    # Wardens chroot into sandboxes, where an import would run a sandbox's file. What the standard library loads on
    # use is imported above, and nothing more can be.
    sys.meta_path.clear()
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        with socket.socket(fileno=descriptors[0]) as connection:
            connection.set_inheritable(False)
            if kernel.fork() == 0:
                try:
                    control.close()
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    _serve(connection, cgroup_parents)
                finally:
                    os._exit(0)
    with suppress(ChildProcessError):
        os.wait()  # With SIGCHLD ignored, this returns when the last warden has cleaned up.
    os._exit(0)


def _serve(connection: socket.socket, cgroup_parents: dict[str, Path]) -> None:
    warden: SandboxSupervisor | None = None
    try:
        while True:
            if warden:
                warden.wait_for(connection.fileno())
            name, arguments = wire.receive(connection)
            if name == wire.HALT:
                continue
            if name == wire.CLOSE and warden:
                warden.stop()
                wire.send(connection, (None, None))
                ended, warden = warden, None
                ended.clean_up()
                wire.send(connection, (None, None))
                continue
            try:
                if name == "open":
                    warden = SandboxSupervisor(connection, cgroup_parents, *arguments)
                    reply = warden.open()
                else:
                    reply = (_CHORES.get(name) or getattr(warden, name))(*arguments)
                if isinstance(reply, socket.socket):
                    with reply:
                        wire.send(connection, (None, None))
                        socket.send_fds(connection, [b"s"], [reply.fileno()])
                else:
                    wire.send(connection, (reply, None))
            except EOFError:
                raise
            except Exception as error:  # noqa: BLE001 - every failure goes to the trial, which records it
                kind = DiskFullError if is_disk_full(error) else SandboxError
                failure = error if isinstance(error, FairtrialError) else kind(f"{name} failed: {error}")
                wire.send(connection, (None, failure))
    finally:
        if warden:
            warden.stop()
            connection.close()
            warden.clean_up()

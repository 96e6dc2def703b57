"""Starting the keeper, and talking to its wardens."""

import os
import pwd
import select
import shutil
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from fairtrial.errors import SandboxError
from fairtrial.sandbox.base import DEFAULT_PATH
from fairtrial.sandbox.local.daemon import wire
from fairtrial.sandbox.values import POLL_SEC

SUBORDINATE_IDS = 65536
_START = "import sys; sys.path.append(sys.argv[2]); from fairtrial.sandbox.local.daemon.main import main; main()"


class Channel:
    """The line to one warden."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._is_sound = True

    def call(self, name: str, *arguments: object, until: Callable[[], bool] | None = None) -> Any:
        was_sound, self._is_sound = self._is_sound, False
        try:
            wire.send(self._connection, (name, arguments))
            if until and not self._replies_before(until):
                wire.send(self._connection, (wire.HALT, ()))
            reply, failure = wire.receive(self._connection)
        except (EOFError, OSError) as error:
            raise SandboxError("the sandbox was ended from outside") from error
        if failure:
            raise failure
        self._is_sound = was_sound
        return reply

    def _replies_before(self, until: Callable[[], bool]) -> bool:
        poller = select.poll()
        poller.register(self._connection, select.POLLIN)
        while not poller.poll(1000 * POLL_SEC):
            if until():
                return False
        return True

    def fetch_socket(self, name: str) -> socket.socket:
        self.call(name)
        if not (descriptors := socket.recv_fds(self._connection, 1, 1)[1]):
            raise SandboxError("the sandbox was ended from outside")
        os.set_inheritable(descriptors[0], False)
        return socket.socket(fileno=descriptors[0])

    def vacate(self) -> bool:
        """End its sandbox, and say whether it can serve another: only if every call on it has ended well."""
        with suppress(SandboxError):
            if self._is_sound:
                self.call(wire.CLOSE)
        return self._is_sound

    def is_vacant(self) -> bool:
        """Whether the warden has cleared up since `vacate`. Raises if it has died."""
        is_clear = False
        try:
            while True:  # After its reply there is nothing to read, unless it is the end.
                self._connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
                wire.receive(self._connection)
                is_clear = True
        except BlockingIOError:
            return is_clear
        except (EOFError, OSError) as error:
            raise SandboxError("the warden has died") from error

    def hang_up(self) -> None:
        """Safe from any thread."""
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        """Returns when the sandbox's processes are dead. The warden removes its files afterwards."""
        self.hang_up()
        with self._connection, suppress(OSError):
            while self._connection.recv(1 << 16):
                pass


class SandboxDaemon:
    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _START, str(theirs.fileno()), str(Path(__file__).parents[3])],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                env={"PATH": DEFAULT_PATH, "LC_ALL": "C.UTF-8"},
                cwd="/",
                start_new_session=True,
            )
        try:
            if not self._control.recv(16):
                raise SandboxError(self._process.communicate()[1].decode(errors="replace").strip())
            self.id_count = _map_ids(self._process.pid)
            self._control.send(b"many" if self.id_count > 1 else b"one")
        except BaseException:
            self.close()
            raise

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def channel(self) -> Channel:
        ours, theirs = socket.socketpair()
        with theirs, self._guard:
            try:
                socket.send_fds(self._control, [b"w"], [theirs.fileno()])
            except OSError as error:
                ours.close()
                raise SandboxError("the sandbox helper process has died") from error
        return Channel(ours)

    def close(self) -> None:
        self._control.close()
        self._process.wait()
        if self._process.stderr:
            self._process.stderr.close()


def _map_ids(pid: int) -> int:
    """Give the keeper's namespace its ids, and return how many, counting from 0, it has.

    Root keeps every id that it has. An ordinary user becomes root there, and brings a subordinate range if any.
    """
    own = {"uid": os.geteuid(), "gid": os.getegid()}
    try:
        if own["uid"] == 0:
            for kind in own:
                ranges = [line.split() for line in Path(f"/proc/self/{kind}_map").read_text().splitlines()]
                Path(f"/proc/{pid}/{kind}_map").write_text("".join(f"{a} {a} {count}\n" for a, _, count in ranges))
            return sum(int(count) for *_, count in ranges)
        starts = {kind: _subordinate_start(kind) for kind in own}
        if all(starts.values()) and shutil.which("newuidmap") and shutil.which("newgidmap"):
            for kind, start in starts.items():
                mapping = (pid, 0, own[kind], 1, 1, start, SUBORDINATE_IDS)
                subprocess.run([f"new{kind}map", *map(str, mapping)], check=True, capture_output=True, text=True)
            return SUBORDINATE_IDS + 1
        Path(f"/proc/{pid}/setgroups").write_text("deny")
        for kind, number in own.items():
            Path(f"/proc/{pid}/{kind}_map").write_text(f"0 {number} 1")
    except subprocess.CalledProcessError as error:
        raise SandboxError(f"the subordinate ids could not be mapped: {error.stderr.strip()}") from error
    except OSError as error:
        raise SandboxError(f"user namespaces are restricted here ({error.strerror})") from error
    return 1


def _subordinate_start(kind: str) -> int | None:
    with suppress(KeyError, OSError):
        names = (pwd.getpwuid(os.geteuid()).pw_name, str(os.geteuid()))
        for line in Path(f"/etc/sub{kind}").read_text().split():
            owner, start, count = [*line.split(":"), "", ""][:3]
            if owner in names and count.isdigit() and int(count) >= SUBORDINATE_IDS:
                return int(start)
    return None

"""A sandbox that is a container."""

import math
import os
import posixpath
import re
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from docker.errors import APIError, NotFound
from docker.types import Mount
from docker.utils.socket import frames_iter

from fairtrial.errors import PostureError, SandboxError
from fairtrial.records.base import printable
from fairtrial.records.posture import EnforcedIsolation, Network
from fairtrial.sandbox.base import DEFAULT_PATH, Sandbox, SandboxSpec
from fairtrial.sandbox.docker import archives, relay
from fairtrial.sandbox.docker.engine import ENGINE_ERRORS, Engine, engine_errors
from fairtrial.sandbox.values import (
    HOLDER,
    HOSTNAME,
    POLL_SEC,
    ROOT_CAPABILITIES,
    Capture,
    Command,
    ExecResult,
    FileEntry,
    Resource,
    Spool,
)

OWNER_LABEL = "fairtrial.owner"
_ADDED = 1
_WATCH_SEC = 0.5
_TOOLS = {"PATH": DEFAULT_PATH}
_LAUNCH = 'exec 2>&1; echo "$$" "$(readlink /proc/$$/fd/1 2>/dev/null)"; cd "$0" || exit 126; exec "$@"'
_DRAIN = 'for fd in /proc/[0-9]*/fd/[12]; do [ "$(readlink $fd)" = "$0" ] && exec cat $fd >/dev/null; done'
_EDITED = "find / -xdev -type f -cnewer /etc/hostname -print0 2>/dev/null"


@dataclass(frozen=True)
class Fittings:
    """How one of a compose task's containers differs from a plain sandbox."""

    host: Mapping[str, Any] = field(default_factory=dict)
    container: Mapping[str, Any] = field(default_factory=dict)
    mounts: Sequence[Mount] = ()


class DockerSandbox:
    def __init__(
        self,
        engine: Engine,
        spec: SandboxSpec,
        owner: str,
        on_close: Callable[["DockerSandbox"], None],
        fittings: Fittings | None = None,
    ):
        self._engine = engine
        self._api = engine.api
        self._spec = spec
        self._labels = {OWNER_LABEL: owner}
        self._on_close = on_close
        self._network = spec.network
        self._leash: Any = None
        self._original: str | None = None
        self._added: set[str] = set()
        self._edited: set[str] = set()
        self._overruns: set[Resource] = set()
        self._closed = threading.Event()
        self._room = engine.room()
        with engine_errors("creating a container"):
            self.id = self._create(fittings or Fittings())

    def _create(self, fittings: Fittings) -> str:
        limits, info = self._spec.limits, self._engine.info
        if self._spec.network_changes and self._engine.open_network == "host":
            raise PostureError("this engine has no bridge network, so a container's network cannot change as it runs")
        memory = limits.memory_mb << 20 if limits.memory_mb and info.get("MemoryLimit") else None
        mounts = [Mount(place, str(folder), "bind", read_only=True) for place, folder in self._spec.mounts.items()]
        host = {
            "network_mode": self._engine.open_network if self._network else "none",
            "cap_drop": ["ALL"],
            "cap_add": list(ROOT_CAPABILITIES),
            "security_opt": [] if self._spec.may_gain_root else ["no-new-privileges"],
            "mem_limit": memory,
            "memswap_limit": memory if info.get("SwapLimit") else None,
            "pids_limit": limits.processes if info.get("PidsLimit") else None,
            "nano_cpus": int(min(limits.cpus, info["NCPU"]) * 1e9) if limits.cpus and info.get("CpuCfsQuota") else None,
            "extra_hosts": {HOSTNAME: "127.0.0.1"},
            "log_config": {"type": "none"},
            "init": False,
            "mounts": [*mounts, *fittings.mounts],
        }
        container = {
            "entrypoint": ["/bin/sh", "-c", HOLDER],
            "user": "0:0",
            "working_dir": "/",
            "hostname": HOSTNAME,
            "stdin_open": True,
            "healthcheck": {"test": ["NONE"]},
            "labels": self._labels,
            "host_config": self._api.create_host_config(**{**host, **fittings.host}),
            "use_config_proxy": False,
        }
        return str(self._api.create_container(self._spec.image.id, **{**container, **fittings.container})["Id"])

    def start(self) -> None:
        self._ensure_running()
        if self._spec.open_root and (done := self._tool("chmod 1777 /")).code:  # A layer does not keep this.
            raise SandboxError(f"the container's / cannot be opened to the agent: {done.text.strip()}")
        threading.Thread(target=self._watch, daemon=True).start()

    def _ensure_running(self) -> None:
        """The attached input is a leash: when this process dies, the container ends."""
        if self._closed.is_set():
            raise SandboxError("the sandbox was ended from outside")
        if self._leash is None:
            with engine_errors("starting a container"):
                self._leash = self._api.attach_socket(self.id, params={"stdin": 1, "stream": 1})
                self._api.start(self.id)

    @property
    def enforced(self) -> EnforcedIsolation:
        limits, info = self._spec.limits, self._engine.info
        route: Network = "host" if self._engine.open_network == "host" else "private"
        return EnforcedIsolation(
            network=route if self._network else "none",
            limits=limits,
            cpus="kernel" if limits.cpus and info.get("CpuCfsQuota") else None,
            memory="kernel" if limits.memory_mb and info.get("MemoryLimit") else None,
            disk="watched",
            processes="kernel" if info.get("PidsLimit") else None,
        )

    def exec(self, command: Command, until: Callable[[], bool] | None = None) -> ExecResult:
        self._ensure_running()
        # Named alone, a user gets its other groups too.
        user = str(command.user.uid) if command.user.groups else f"{command.user.uid}:{command.user.gid}"
        user = command.user.name if command.user.uid < 0 else user
        began = time.monotonic()
        with engine_errors("running a command"):
            job = self._api.exec_create(
                self.id,
                ["/bin/sh", "-c", _LAUNCH, command.cwd, *command.argv],
                user=user,
                environment=dict(command.env),
            )
            was_full = "disk" in self._overruns
            output, timed_out = self._follow(job, command.timeout_sec, until)
            while (state := self._api.exec_inspect(job))["Running"] or state["ExitCode"] is None:
                time.sleep(0.01)
        first_line, _, rest = output.partition(b"\n")
        pid, _, pipe = first_line.decode(errors="replace").partition(" ")
        if time.monotonic() - began > 1 and pipe.startswith("pipe:"):
            # If a background process holds the output, the engine waits a little and then stops reading it.
            with suppress(*ENGINE_ERRORS):
                drain = self._api.exec_create(self.id, ["/bin/sh", "-c", _DRAIN, pipe], user=user, environment=_TOOLS)
                self._api.exec_start(drain, detach=True)
        ended_by: Literal["timeout", "disk"] | None = "timeout" if timed_out else None
        if "disk" in self._overruns and not was_full:
            ended_by = "disk"
        elif self._closed.is_set() or (state["ExitCode"] == 137 and not timed_out and self._was_killed()):
            raise SandboxError("the sandbox was ended from outside")
        elif not pid.isdigit() and not timed_out:
            if not re.search(b"no such file|permission denied|exec format", output):
                raise SandboxError(f"the command did not start: {output.decode(errors='replace').strip()}")
            return ExecResult(127, output)
        return ExecResult(137 if ended_by else state["ExitCode"], rest, ended_by)

    def listen(self) -> tuple[int, socket.socket]:
        return relay.listen(self._spec, self._tool)

    def _was_killed(self) -> bool:
        """Whether the whole container has gone, for no reason of its own."""
        try:
            self._api.wait(self.id, timeout=1)
        except NotFound:
            return True
        except ENGINE_ERRORS:
            return False
        self._kill()
        return not self.overruns()

    def _follow(self, job: Any, timeout_sec: float | None, until: Callable[[], bool] | None) -> tuple[bytes, bool]:
        capture = Capture()
        expired, ended = threading.Event(), threading.Event()
        deadline = time.monotonic() + (math.inf if timeout_sec is None else timeout_sec)

        def expire() -> None:
            while not ended.wait(POLL_SEC) and time.monotonic() < deadline and not (until and until()):
                pass
            if ended.is_set():
                return
            expired.set()
            pid = capture.value().partition(b" ")[0].decode(errors="replace")
            with suppress(SandboxError, *ENGINE_ERRORS):
                kill = self._api.exec_create(self.id, ["/bin/sh", "-c", 'kill -9 "-$0"', pid], user="0:0")
                if pid.isdigit():
                    self._api.exec_start(kill, detach=True)
            if not ended.wait(5):  # A sandbox that is out of processes cannot even run kill.
                with suppress(SandboxError):
                    self._kill()

        stream = self._api.exec_start(job, socket=True)
        try:
            threading.Thread(target=expire, daemon=True).start()
            for _, chunk in frames_iter(stream, tty=False):  # type: ignore[no-untyped-call]
                capture.add(chunk)
        finally:
            ended.set()
            _hang_up(stream)
        return capture.value(), expired.is_set()

    def _tool(self, script: str, *arguments: str) -> ExecResult:
        return self.exec(Command(("/bin/sh", "-c", script, "sh", *arguments), env=_TOOLS, timeout_sec=600))

    def write(self, entries: Sequence[FileEntry], remove: Sequence[str] = ()) -> None:
        if remove:  # Names go in a file, since the API's JSON cannot carry every byte.
            names = b"".join(os.fsencode(path) + b"\0" for path in remove)
            with engine_errors("copying files in"):
                archives.put(self._engine, self.id, [FileEntry("/.fairtrial-remove", "file", content=names)])
            done = self._tool("xargs -0 rm -rf -- </.fairtrial-remove && rm /.fairtrial-remove")
            if done.code:
                raise SandboxError(f"removing files failed: {done.text.strip()}")
        if entries:
            with engine_errors("copying files in"):
                archives.put(self._engine, self.id, entries)

    def read(
        self, paths: Sequence[str], spool: Spool, *, deep: bool = False, original: bool = False
    ) -> list[FileEntry]:
        paths = [path for path in paths if not (original and path in self._added)]
        groups: dict[str, set[str]] = defaultdict(set)
        for path in paths:
            top = path  # One download serves all of a new folder.
            while not deep and not original and posixpath.dirname(top) in self._added:
                top = posixpath.dirname(top)
            while printable(top) != top:  # The engine finds a name that is not UTF-8 only inside its folder.
                top = posixpath.dirname(top)
            groups[top].add(path)
        with engine_errors("copying files out"):
            if original and paths and not self._original:
                self._original = self._create(Fittings())
            container = self._original if original and self._original else self.id
            # In a live container, a file that was not asked for could change in mid-download and spoil it.
            reads_on = not deep and (original or self._leash is None)
            entries: list[FileEntry] = []
            pending = set(paths)
            for top in sorted(groups):
                if wanted := groups[top] & pending:
                    welcome = [path for path in pending if path.startswith(f"{top}/")] if reads_on else ()
                    came = archives.get(self._engine, container, top, spool, wanted, deep=deep, welcome=welcome)
                    entries += came
                    pending -= wanted if deep else {each.path for each in came}
            lost = self._added.intersection(paths).difference(each.path for each in entries)
            entries += filter(None, (archives.left_out(self._engine, container, path) for path in lost))
        return sorted(entries, key=lambda entry: entry.path)

    def touched(self) -> list[str]:
        self._note_edits()
        with engine_errors("listing changes"):
            changes = {each["Path"]: each["Kind"] for each in self._api.diff(self.id) or []}
        garbled = {path for path in changes if "\ufffd" in path}  # The API's JSON cannot carry every byte.
        self._added = {path for path, kind in changes.items() if kind == _ADDED} - garbled
        paths = set(changes) - garbled
        for parent in {posixpath.dirname(path.partition("\ufffd")[0]) for path in garbled}:
            for original in (False, True):
                paths.update(e.path for e in self.read([parent], Spool.names_only(), deep=True, original=original))
        return sorted(paths | self._edited)

    def _note_edits(self) -> None:
        """The engine compares sizes and modification times, which an edit can keep; it cannot keep the change time."""
        if self._leash is not None:
            with suppress(SandboxError):
                listed = self._tool(_EDITED).output.split(b"\0")[:-1]
                names = {os.fsdecode(name) for name in listed if name.startswith(b"/")}
                self._edited |= names - {"/etc/hosts", "/etc/resolv.conf", "/etc/hostname", "/.dockerenv"}

    def _watch(self) -> None:
        pause = _WATCH_SEC
        while not self._closed.wait(pause) and "disk" not in self._overruns:
            began = time.monotonic()
            with suppress(SandboxError):
                self._measure()
            pause = max(_WATCH_SEC, 10 * (time.monotonic() - began))

    def _measure(self) -> None:
        with engine_errors("measuring a container"):
            url = self._engine.url(f"containers/{self.id}/json")
            with closing(self._api.get(url, params={"size": 1}, timeout=600)) as response:
                response.raise_for_status()
                details = response.json()
        if details["State"].get("OOMKilled"):
            self._overruns.add("memory")
        used = details.get("SizeRw") or 0
        if used > self._spec.limits.disk_mb << 20 or (self._room and self._room.is_filled_by(used)):
            self._overruns.add("disk")
            self._kill()

    def overruns(self) -> list[Resource]:
        self._measure()
        if self._room and "disk" not in self._overruns:
            self._room.check()
        return sorted(self._overruns)

    def set_network(self, on: bool) -> None:
        if on != self._network:
            networks = ("none", self._engine.open_network)
            with engine_errors("changing a container's network"):
                self._api.disconnect_container_from_network(self.id, networks[self._network])
                self._api.connect_container_to_network(self.id, networks[on])
            self._network = on

    def service(self, name: str) -> Sandbox:
        raise SandboxError(f"this sandbox has no service {name}")

    def stop(self, *, is_compared: bool = True) -> None:
        if is_compared:
            self._note_edits()
        self._kill()

    def _kill(self) -> None:
        leash, self._leash = self._leash, None
        with engine_errors("stopping a container"):
            with suppress(APIError):  # It has stopped already, as `wait` confirms.
                self._api.kill(self.id)
            self._api.wait(self.id, timeout=600)
        if leash is not None:
            _hang_up(leash)

    def commit(self, tag: str) -> None:
        self._kill()
        repository, _, name = tag.partition(":")
        with engine_errors("saving a layer"):
            self._api.commit(self.id, repository, name, conf={"Labels": {OWNER_LABEL: ""}})

    def interrupt(self) -> None:
        """Safe from any thread."""
        self._closed.set()
        with suppress(*ENGINE_ERRORS):
            self._api.kill(self.id)

    def close(self) -> None:
        self._closed.set()
        for container in filter(None, (self.id, self._original)):
            with suppress(*ENGINE_ERRORS):  # What is left is labelled, and the next run removes it.
                self._api.remove_container(container, force=True, v=True)
        if self._leash is not None:
            _hang_up(self._leash)
            self._leash = None
        self._on_close(self)


def _hang_up(stream: Any) -> None:
    """The SDK hands out the socket of a response that it keeps open; both must go."""
    with suppress(OSError, AttributeError):
        stream._sock.shutdown(socket.SHUT_RDWR)
    with suppress(OSError, ValueError, AttributeError):
        stream._response.close()
    stream.close()

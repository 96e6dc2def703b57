"""A `local` sandbox, as fairtrial's side of the line to its warden."""

import socket
from collections.abc import Callable, Sequence

from fairtrial.errors import SandboxError
from fairtrial.records.posture import EnforcedIsolation, Limits, Network
from fairtrial.sandbox.local.client import Channel
from fairtrial.sandbox.local.daemon.wire import Plan
from fairtrial.sandbox.values import Command, ExecResult, FileEntry, Resource, Spool


class LocalSandbox:
    def __init__(self, channel: Channel, plan: Plan, limits: Limits, on_close: Callable[[Channel], None]) -> None:
        self._own: Channel | None = channel
        self._on_close = on_close
        self._limits = limits
        self._network = plan.network
        self._route: Network = "private" if plan.pasta else "host"
        try:
            self._controllers: list[str] = channel.call("open", plan)
        except BaseException:
            self.close()
            raise

    @property
    def _channel(self) -> Channel:
        if not self._own:  # Its warden may serve another sandbox by now.
            raise SandboxError("the sandbox is closed")
        return self._own

    @property
    def enforced(self) -> EnforcedIsolation:
        return EnforcedIsolation(
            network=self._route if self._network else "none",
            limits=self._limits,
            cpus="kernel" if "cpu" in self._controllers else None,
            memory="kernel" if "memory" in self._controllers else "watched" if self._limits.memory_mb else None,
            disk="watched",
            processes="kernel" if "pids" in self._controllers else "watched",
        )

    def exec(self, command: Command, until: Callable[[], bool] | None = None) -> ExecResult:
        done: ExecResult = self._channel.call("exec", command, until=until)
        return done

    def listen(self) -> tuple[int, socket.socket]:
        listener = self._channel.fetch_socket("listen")
        return listener.getsockname()[1], listener

    def write(self, entries: Sequence[FileEntry], remove: Sequence[str] = ()) -> None:
        self._channel.call("write", entries, remove)

    def read(
        self, paths: Sequence[str], spool: Spool, *, deep: bool = False, original: bool = False
    ) -> list[FileEntry]:
        if not paths:
            return []
        entries, used = self._channel.call("read", paths, spool, deep, original)
        spool.used_bytes, spool.used_entries = used.used_bytes, used.used_entries
        return list(entries)

    def touched(self) -> list[str]:
        return list(self._channel.call("touched"))

    def overruns(self) -> list[Resource]:
        return list(self._channel.call("overruns"))

    def set_network(self, on: bool) -> None:
        self._channel.call("set_network", on)
        self._network = on

    def service(self, name: str) -> "LocalSandbox":
        raise SandboxError(f"a local sandbox has no service {name}")

    def stop(self, *, is_compared: bool = True) -> None:
        self._channel.call("stop")

    def commit(self, layer: str) -> None:
        self._channel.call("commit", layer)

    def close(self) -> None:
        channel, self._own = self._own, None
        if channel:
            self._on_close(channel)

"""A compose task's containers. They share one network namespace, so whatever holds for main's holds for all."""

import posixpath
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from docker.types import Mount

from fairtrial.errors import SandboxError, TaskError
from fairtrial.records.posture import EnforcedIsolation
from fairtrial.sandbox.base import Sandbox, SandboxSpec, ServiceSpec, last_lines
from fairtrial.sandbox.docker.engine import ENGINE_ERRORS, Engine, engine_errors
from fairtrial.sandbox.docker.sandbox import OWNER_LABEL, DockerSandbox, Fittings
from fairtrial.sandbox.uploads import entries_of
from fairtrial.sandbox.values import HOSTNAME
from fairtrial.tasks import compose

_LEAST_PATIENCE_SEC, _POLL_SEC = 60, 0.2


class Pod(DockerSandbox):
    """The main container. Another, which does nothing, holds the network, so that main can be stopped."""

    def __init__(self, engine: Engine, spec: SandboxSpec, owner: str, on_close: Callable[[DockerSandbox], None]):
        self._engine, self._owner, self._token = engine, owner, secrets.token_hex(6)
        self._services: dict[str, _Sidecar] = {}
        self._volumes: set[str] = set()
        names = [compose.MAIN, *(name for each in spec.services for name in each.names)]
        plain = SandboxSpec(spec.image, network=spec.network, network_changes=spec.network_changes)
        naming = {"extra_hosts": dict.fromkeys([HOSTNAME, *names], "127.0.0.1")}
        self._holder = DockerSandbox(engine, plain, owner, lambda _: None, Fittings(host=naming))
        try:
            super().__init__(engine, spec, owner, on_close, self._joined(spec.volumes))
        except BaseException:
            self._close_others()
            raise

    def _joined(self, volumes: tuple[compose.Mount, ...]) -> Fittings:
        mounts = []
        for each in (each for each in volumes if each.type == "volume" and each.source):
            with engine_errors("creating a volume"):
                self._engine.api.create_volume(
                    name := f"{self._token}-{each.source}", labels={OWNER_LABEL: self._owner}
                )
            self._volumes.add(name)
            mounts.append(Mount(each.target, name, read_only=each.read_only))
        host = {"network_mode": f"container:{self._holder.id}", "extra_hosts": None}
        return Fittings(host=host, container={"hostname": None}, mounts=mounts)

    def start(self) -> None:
        if self._spec.network and self._engine.open_network == "host":
            raise SandboxError("this engine has no bridge network, so a task's services cannot be given a route")
        self._holder.start()
        for each in self._spec.services:
            fittings = self._joined(tuple(each.config.volumes))
            self._services[each.name] = sidecar = _Sidecar(self._engine, each, self._owner, fittings)
            sidecar.start()
            sidecar.await_ready(self._closed.wait)
        super().start()
        if shared := [each.target for each in self._spec.volumes if each.type == "volume" and not each.read_only]:
            self._tool('chmod a+rwx "$@"', *shared)
        for sidecar in self._services.values():
            sidecar.check()

    @property
    def enforced(self) -> EnforcedIsolation:
        return super().enforced.model_copy(update={"network": self._holder.enforced.network})

    def set_network(self, on: bool) -> None:
        self._holder.set_network(on)

    def service(self, name: str) -> Sandbox:
        return self._services[name]

    def close(self) -> None:
        super().close()
        self._close_others()

    def _close_others(self) -> None:
        for each in (*self._services.values(), self._holder):
            each.close()
        for name in self._volumes:
            with suppress(*ENGINE_ERRORS):
                self._engine.api.remove_volume(name, force=True)


class _Sidecar(DockerSandbox):
    """It runs its own command, with a sandbox's capabilities and limits."""

    def __init__(self, engine: Engine, service: ServiceSpec, owner: str, fittings: Fittings) -> None:
        self._service, config = service, service.config
        self._is_started = False
        scratch = [each.partition(":")[0] for each in config.tmpfs] + [
            e.target for e in config.volumes if e.type == "tmpfs"
        ]
        host = {
            "log_config": {"type": "json-file", "config": {"max-size": "1m"}},
            "tmpfs": dict.fromkeys(scratch, "size=1g"),
        }
        container = {
            "entrypoint": [""] if config.entrypoint == [] else config.entrypoint,
            "command": config.command,
            "environment": dict(service.env),
            "user": config.user,
            "working_dir": config.working_dir,
            "stdin_open": False,
        }
        host |= {"network_mode": "none"} if config.network_mode else {}
        fittings = replace(fittings, host={**fittings.host, **host}, container={**fittings.container, **container})
        super().__init__(engine, SandboxSpec(service.image), owner, lambda _: None, fittings)

    def start(self) -> None:
        self.write(
            [
                entry
                for target, path in self._service.files.items()
                for entry in entries_of(path, posixpath.normpath(target))
            ]
        )
        super().start()

    def _ensure_running(self) -> None:
        if not self._is_started:
            self._is_started = True
            try:
                self._api.start(self.id)
            except ENGINE_ERRORS as error:
                if "executable file not found" not in str(error) and "no such file" not in str(error):
                    raise SandboxError(f"the Docker engine failed to start {self._service.name}: {error}") from error
                raise TaskError(f"the service {self._service.name} does not start: {error}") from error

    def _state(self) -> Any:
        with engine_errors("inspecting a service"):
            return self._api.inspect_container(self.id)["State"]

    def check(self) -> None:
        if not (state := self._state())["Running"] and state["ExitCode"]:
            raise self._failure(f"exited with {state['ExitCode']}")

    def _failure(self, what: str) -> TaskError:
        with engine_errors("reading a service's output"):
            said = self._api.logs(self.id, tail=5).decode(errors="replace")
        return TaskError(f"the service {self._service.name} {what}: {last_lines(said)}")

    def await_ready(self, pause: Callable[[float], bool]) -> None:
        """Until it is healthy, or has ended if another waits for that. Its check is not run again afterwards."""
        health = self._health()
        patience = health.start_period + (health.interval + health.timeout) * health.retries
        deadline = time.monotonic() + max(_LEAST_PATIENCE_SEC, patience)
        while self._state()["Running"] and (self._service.must_finish or not self._passes(health)):
            if time.monotonic() > deadline:
                raise self._failure("does not end" if self._service.must_finish else "does not become healthy")
            if pause(_POLL_SEC):
                raise SandboxError("the sandbox was ended from outside")
        self.check()

    def _health(self) -> compose.Health:
        own = self._service.config.healthcheck or compose.Health()
        with engine_errors("inspecting an image"):
            config = self._api.inspect_image(self._service.image.id).get("Config") or {}
        return own.model_copy(update={"test": own.test or (config.get("Healthcheck") or {}).get("Test") or []})

    def _passes(self, health: compose.Health) -> bool:
        """With no shell, which an image may lack."""
        if not health.argv:
            return True
        deadline = time.monotonic() + health.timeout
        with suppress(*ENGINE_ERRORS):
            self._api.exec_start(job := self._api.exec_create(self.id, health.argv), detach=True)
            while (code := self._api.exec_inspect(job)["ExitCode"]) is None and time.monotonic() < deadline:
                time.sleep(0.02)
            return bool(code == 0)
        return False

"""The driver's side: handing work to the nodes' actors, and replacing those that die."""

import logging
import os
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fairtrial import retry
from fairtrial.errors import ExecutionLostError, FairtrialError, InputError, PostponedError, SandboxError
from fairtrial.once import Once
from fairtrial.records.posture import DECLARED, MINIMAL, Allow
from fairtrial.records.provenance import TaskVersion
from fairtrial.records.run import RunSpec
from fairtrial.runs.catalog import open_version
from fairtrial.runs.cluster.connection import connect
from fairtrial.runs.cluster.node import Node, NodeConfig, clear_up, identity_of
from fairtrial.runs.cluster.placement import Placer, ResourceRequest, nodes_that_fit
from fairtrial.runs.context import WorkerContext, on_threads
from fairtrial.runs.pool import WorkerPool
from fairtrial.sandbox.base import last_lines
from fairtrial.store.store import Store
from fairtrial.version import commit, version

T = TypeVar("T")
P = ParamSpec("P")
_FAILED_STARTS = 3
_CLOSING_SEC = 30
_MOST_THREADS = 512
_OPEN_POSTURES = {Allow.AGENT_NETWORK, Allow.VERIFIER_NETWORK, DECLARED, MINIMAL}


def _on(node_id: str) -> dict[str, Any]:
    """It takes no CPU, since the placement groups hold what sandboxes use."""
    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node_id, soft=False)}


class _NodeActor:
    """One life of a node's actor."""

    def __init__(self, node_id: str, node_config: NodeConfig, warn: Callable[[str], None]) -> None:
        address = next((e["NodeManagerAddress"] for e in ray.nodes() if e["NodeID"] == node_id), "gone")
        self.name = f"{node_id[:12]} ({address})"
        threads = min(node_config.spec.concurrency, _MOST_THREADS) + 3
        self.actor = ray.remote(Node).options(max_concurrency=threads, **_on(node_id)).remote()
        self.opened = self.actor.open.remote(node_id[:12], node_config)
        self.is_open = False
        self.listener = threading.Thread(target=self._listen, args=(warn,), daemon=True)
        self.listener.start()

    def _listen(self, warn: Callable[[str], None]) -> None:
        with suppress(RayError, ConnectionError):
            while (news := ray.get(self.actor.news.remote()))[0] != "closed":
                if news[0] == "warning":
                    warn(news[1])
                else:
                    logging.getLogger("fairtrial").info("%s, on the node %s", news[1], self.name)


class RayPool(WorkerPool):
    def __init__(self, store: Store, spec: RunSpec, passed_env: dict[str, str], warn: Callable[[str], None]) -> None:
        super().__init__(store, spec)
        variables = {**store.location.variables(), retry.VARIABLE: f"{retry.patience_sec():.0f}"}
        release = version(), commit()
        self._node_config = NodeConfig(store.location, identity_of(store.home), spec, release, passed_env, variables)
        self._warn = warn
        self._aborted = threading.Event()
        self._give_up_at = float("inf")
        self._placer = Placer(self._aborted, warn)
        self._needs: Once[ResourceRequest] = Once()
        self._guard = threading.Lock()
        self._stations: dict[str, _NodeActor] = {}
        self._failed_starts: Counter[str] = Counter()
        self._clearings: list[object] = []
        store.artifacts.pair()  # Here a wrong setting fails at once, where a node would wait it out.
        self._connection = connect(spec.ray_address)
        try:
            if not store.location.is_served:
                self.everywhere(_nothing)
        except BaseException:
            self.close()
            raise
        if _OPEN_POSTURES & set(spec.allow) and os.environ.get("RAY_AUTH_MODE", "").lower() == "disabled":
            warn("Ray asks for no token, so a sandbox that has a network can run code on any node")

    def call(
        self,
        task: TaskVersion | None,
        work: Callable[Concatenate[WorkerContext, P], T],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        needs = (
            self._needs.get(task.hash, lambda: ResourceRequest.of(open_version(self.store, task).config))
            if task
            else ResourceRequest()
        )
        try:
            with self._placer.room(needs) as node_id:
                return cast(T, self._call(node_id, work, args, kwargs)[1])
        except (RayError, ConnectionError) as error:
            raise SandboxError(f"the Ray cluster has failed: {last_lines(str(error), 2)}") from error

    def everywhere(self, work: Callable[..., T], *arguments: object) -> dict[str | None, T]:
        nodes = nodes_that_fit(ResourceRequest(cpus=0.01))
        return dict(on_threads(lambda e: self._call(e, work, arguments, {}), nodes, len(nodes) or 1, self.abort))

    def _call(self, node_id: str, *order: object) -> tuple[str, Any]:
        with self._guard:
            if self._aborted.is_set():
                raise SandboxError("the run is being stopped")
            if not (station := self._stations.get(node_id)):
                station = self._stations[node_id] = _NodeActor(node_id, self._node_config, self._warn)
        try:
            if not station.is_open:
                self._reply(station, station.opened)
                station.is_open = True
                if self._aborted.is_set():
                    raise SandboxError("the run is being stopped")
            return station.name, self._reply(station, station.actor.call.remote(*order))
        except RayTaskError as error:
            raise FairtrialError(f"on the node {station.name}: {last_lines(str(error), 6)}") from error
        except RayError as error:
            raise self._lose(node_id, station, error) from error

    def _reply(self, station: _NodeActor, promise: object) -> Any:
        while time.monotonic() < self._give_up_at:
            with suppress(GetTimeoutError):
                result, error = ray.get(promise, timeout=1)
                if isinstance(error, PostponedError | ExecutionLostError):
                    raise error
                if error:
                    raise type(error)(f"on the node {station.name}: {error}")
                return result
        raise SandboxError(f"the node {station.name} does not answer")

    def _lose(self, node_id: str, station: _NodeActor, error: Exception) -> FairtrialError:
        """One that only seems dead is killed, so that it spends no more."""
        with self._guard:
            if self._stations.get(node_id) is station:
                del self._stations[node_id]
                ray.kill(station.actor)
                self._failed_starts[node_id] = 0 if station.is_open else self._failed_starts[node_id] + 1
                if station.is_open:
                    self._warn(f"a worker on the node {node_id[:12]} died, and what it was doing is begun again")
                    clearing = ray.remote(max_calls=1, max_retries=0)(clear_up).options(**_on(node_id))
                    self._clearings.append(clearing.remote(self._node_config))
        if self._failed_starts[node_id] >= _FAILED_STARTS and node_id in nodes_that_fit(ResourceRequest(cpus=0)):
            cause = last_lines(str(error), 2)
            return InputError(f"no worker starts on the node {station.name}; is fairtrial installed there? {cause}")
        return ExecutionLostError(f"its worker on the node {node_id[:12]} died")

    def abort(self) -> None:
        with self._guard:
            self._aborted.set()
            self._give_up_at = min(self._give_up_at, time.monotonic() + _CLOSING_SEC)
            for station in self._stations.values():
                with suppress(RayError, ConnectionError):
                    station.actor.abort.remote()

    def close(self) -> None:
        with self._guard:
            self._aborted.set()
            stations, self._stations = list(self._stations.values()), {}
        with self._connection, suppress(RayError, ConnectionError):
            deadline = time.monotonic() + _CLOSING_SEC
            for station in stations:
                station.actor.close.remote()
            for station in stations:
                station.listener.join(max(0, deadline - time.monotonic()) if station.is_open else 0)
                ray.kill(station.actor)
            while self._clearings:
                with suppress(RayError):  # Its node may be gone too.
                    ray.get(self._clearings.pop(), timeout=max(0, deadline - time.monotonic()))


def _nothing(_: WorkerContext) -> None:
    pass

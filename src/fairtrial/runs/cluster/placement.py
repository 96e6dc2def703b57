"""Having Ray find a node with room for a task's sandbox, and hold that room."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import ray
from ray.util.placement_group import placement_group, placement_group_table, remove_placement_group

from fairtrial.errors import NodeTooSmallError, SandboxError
from fairtrial.retry import VARIABLE, patience_sec
from fairtrial.tasks.config import TaskConfig

_POLL_SEC = 1


class ResourceRequest(NamedTuple):
    cpus: float = 1
    memory_mb: int = 0

    @classmethod
    def of(cls, config: TaskConfig) -> "ResourceRequest":
        """Those of its largest sandbox."""
        tables = [table for part in config.parts for table in (part.environment, part.verifier_environment)]
        cpus = max(each.cpus or 1 for each in tables)
        return cls(math.ceil(cpus) if cpus > 1 else max(cpus, 0.01), max(each.memory_mb or 0 for each in tables))

    @property
    def resources(self) -> dict[str, float]:
        return {"CPU": self.cpus} | ({"memory": self.memory_mb << 20} if self.memory_mb else {})

    def __str__(self) -> str:
        return f"{self.cpus:g} CPU{'s' * (self.cpus != 1)}" + f" and {self.memory_mb:,} MB of memory" * bool(
            self.memory_mb
        )


def nodes_that_fit(needs: ResourceRequest) -> list[str]:
    """When they are idle."""
    alive = (each for each in ray.nodes() if each["Alive"])
    return [e["NodeID"] for e in alive if all(e["Resources"].get(k, 0) >= v for k, v in needs.resources.items())]


class Placer:
    def __init__(self, aborted: threading.Event, warn: Callable[[str], None]) -> None:
        self._aborted = aborted
        self._warn = warn
        self._patience_sec = patience_sec()
        self._guard = threading.Lock()
        self._checked_at: dict[ResourceRequest, float] = {}
        self._unfit_since: dict[ResourceRequest, float] = {}

    @contextmanager
    def room(self, needs: ResourceRequest) -> Iterator[str]:
        """Yields the node's id. Ray frees the room too if this process dies."""
        self._check(needs)
        group = placement_group([needs.resources])
        try:
            while not (node := group.wait(_POLL_SEC) and placement_group_table(group)["bundles_to_node_id"][0]):
                self._check(needs)
            yield node
        finally:
            remove_placement_group(group)

    def _check(self, needs: ResourceRequest) -> None:
        """A busy cluster is waited for without end; one that is too small, only as long as it may take to grow."""
        if self._aborted.is_set():
            raise SandboxError("the run is being stopped")
        with self._guard:
            if (now := time.monotonic()) > self._checked_at.get(needs, -math.inf) + _POLL_SEC:
                self._checked_at[needs] = now
                if nodes_that_fit(needs):
                    self._unfit_since.pop(needs, None)
                elif self._unfit_since.setdefault(needs, now) == now:
                    self._warn(f"no node has {needs}; waiting {self._patience_sec:g} s ({VARIABLE}) for one to join")
            if now - self._unfit_since.get(needs, math.inf) >= self._patience_sec:
                raise NodeTooSmallError(f"no node of the cluster has {needs}")

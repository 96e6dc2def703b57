"""The isolation that a trial ran under."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Literal

from fairtrial.records.base import Record


class Allow(StrEnum):
    """One way in which a trial is less than sealed."""

    ROOT = "root"
    SHARED_VERIFIER = "shared-verifier"
    VERIFIER_NETWORK = "verifier-network"
    AGENT_NETWORK = "agent-network"


DECLARED = "declared"
MINIMAL = "minimal"

Network = Literal["none", "allowlist", "private", "host"]
"""No route; none, but a proxy to some hosts; a route out from a namespace of its own; or the host's own network."""

Enforcement = Literal["kernel", "watched"]
"""Refused by the kernel; or sampled from outside and ended when over, so that a burst can overshoot."""


class Limits(Record):
    """What a sandbox is asked to stay within. None is unlimited."""

    cpus: float | None = None
    memory_mb: int | None = None
    disk_mb: int = 10240
    processes: int = 4096


class EnforcedIsolation(Record):
    """What a runtime really put in place for one sandbox. None is not enforced."""

    network: Network
    allowed_hosts: tuple[str, ...] | None = None
    limits: Limits
    cpus: Enforcement | None
    memory: Enforcement | None
    disk: Enforcement | None
    processes: Enforcement | None


class Posture(Record):
    """What was allowed, and for each sandbox that started, what was enforced."""

    allow: tuple[Allow, ...] = ()
    agent_user: str | None = None
    verifier_user: str | None = None
    agent: EnforcedIsolation | None = None
    verifier: EnforcedIsolation | None = None

    @property
    def name(self) -> str:
        return ", ".join(self.allow) or "sealed"


def in_order(allow: Iterable[Allow]) -> tuple[Allow, ...]:
    wanted = set(allow)
    return tuple(each for each in Allow if each in wanted)


def as_flags(allow: Iterable[Allow]) -> str:
    return " ".join(f"--allow {each}" for each in in_order(allow))

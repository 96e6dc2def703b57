"""What the gates found of a task, and the known defects of its verifier."""

from datetime import datetime
from typing import Literal

from fairtrial.records.base import Record, Text
from fairtrial.records.provenance import ImageInfo

GateName = Literal["build", "oracle", "noop", "sealed", "stable", "leak", "forgery", "strength", "fairness"]
GateStatus = Literal["not_measured", "pass", "warn", "fail"]
"""A gate has the last of these that any of its evidence has."""


class Evidence(Record):
    status: GateStatus
    summary: Text
    remedy: Text | None = None
    detail: Text | None = None
    """A hunk, or the end of the verifier's output."""
    script: str | None = None
    """The artifact that holds a script which reproduces it."""
    submission: Text | None = None
    """That script as a file, for `run -a script:FILE`."""

    def text(self, *, details: bool = True) -> str:
        lines = [self.summary, *(f"  | {each}" for each in (self.detail or "").splitlines() if details)]
        lines += [f"To mend: {self.remedy}"] * bool(self.remedy)
        return "\n".join(lines + [f"To reproduce: -a script:{self.submission}"] * bool(self.submission))


class GateResult(Record):
    status: GateStatus
    evidence: tuple[Evidence, ...]
    left_out: int = 0
    """Submissions that a budget or a cap left untried."""
    verifier_runs: int = 0
    seconds: float = 0
    cached: bool = False


class GateSetting(Record):
    """What a gate's evidence holds for."""

    task: Text
    task_hash: str
    runtime: str
    posture: str | None = None
    image: ImageInfo | None = None
    verifier_image: ImageInfo | None = None
    host: str | None = None
    """Identifies this machine's system folders, where an image lies on them."""
    force_build: bool = False
    fairtrial_version: str
    fairtrial_commit: str | None


class StoredGate(Record):
    gate: GateName
    setting: GateSetting
    folder: Text | None
    result: GateResult


Affects = Literal["pass", "fail", "all"]


class DefectEvent(Record):
    kind: Literal["opened", "closed"]
    summary: Text | None = None
    affects: Affects = "all"
    assertion: Text | None = None
    task_hash: str
    """The task's newest version at the time."""


class Defect(Record):
    """A known fault of a task's verifier. It changes no reward."""

    defect_id: str
    task: Text
    summary: Text
    affects: Affects
    assertion: Text | None
    open: bool
    opened_at: datetime
    closed_at: datetime | None
    trials: tuple[str, ...]
    """Those whose verdict it could have touched."""


class TaskGates(GateSetting):
    accepted: bool
    gates: dict[GateName, GateResult]
    gated_at: datetime
    stale: bool = False
    stale_reasons: tuple[Text, ...] = ()
    pin: Text | None = None
    """What `--pin` did."""
    open_defects: tuple[Defect, ...] = ()


class GateReport(Record):
    tasks: tuple[TaskGates, ...]
    warnings: tuple[Text, ...]


class Repair(Record):
    """What `task vendor`, `task harden` or `task keep` did to one task's folder."""

    task: Text
    folder: Text
    status: Literal["changed", "unchanged", "failed"]
    summary: Text
    files: tuple[Text, ...] = ()

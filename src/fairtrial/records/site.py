"""What a site ships. Its pages and its index are made from these records alone."""

from datetime import datetime
from typing import Literal

from fairtrial.records.audit import Writer
from fairtrial.records.auditing import CheckCount, SelfCheck
from fairtrial.records.base import Record, Text
from fairtrial.records.gate import Defect, GateName, GateResult
from fairtrial.records.judgement import JudgeInfo, TaskJudgement
from fairtrial.records.ledger import Call
from fairtrial.records.pipeline import DeliveredTask
from fairtrial.records.report import Cluster, Group, TrialRow
from fairtrial.records.run import RunState, Trial


class ShippedTrial(Record):
    trial: Trial
    """Its `files` are those that are shipped."""
    repository: Text | None = None
    calls: tuple[Call, ...] = ()
    withheld: Text | None = None
    """Why its transcript and submission are not."""


class ShippedVersion(Record):
    hash: str
    archive: str | None
    dataset: Text | None
    revision: str | None
    accepted: bool | None
    gates: dict[GateName, GateResult]
    gated_on: Text | None
    """The posture and the image."""


class ShippedTask(Record):
    name: Text
    instruction: Text | None
    versions: tuple[ShippedVersion, ...]
    fail_to_pass: tuple[Text, ...] = ()
    defects: tuple[Defect, ...] = ()
    judgements: tuple[TaskJudgement, ...] = ()

    @property
    def artifacts(self) -> list[str]:
        """Its archives, and its gates' scripts."""
        scripts = (e.script for each in self.versions for gate in each.gates.values() for e in gate.evidence)
        return list(filter(None, (*(each.archive for each in self.versions), *scripts)))


class ShippedRun(Record):
    run_id: str
    created_at: datetime
    state: RunState
    imported: bool
    planned: int
    trials: tuple[str, ...]
    """Those that finished."""
    judge: JudgeInfo | None
    warnings: tuple[Text, ...]


class Contents(Record):
    format: Literal[1] = 1
    title: Text
    public: bool
    cluster: Cluster
    left_out: dict[str, int]
    runs: tuple[ShippedRun, ...]
    tasks: tuple[ShippedTask, ...]
    self_check: SelfCheck
    prompts: dict[str, str]
    fairtrial_version: str
    batch: tuple[DeliveredTask, ...] = ()
    """Where it is a delivery's report."""
    renderer: str
    """A hash of the code and templates that made the pages."""


class HarnessIntegrity(Record):
    """In trials. A count is None where it was measured for none."""

    title: Text
    trials: int
    leak_measured: int
    leaks: dict[Writer, int] | None
    leaks_judge_flagged: int | None
    tests_measured: int
    tests_touched: int | None
    invalid_grades: int | None
    similarity_measured: int
    median_similarity: float | None


class Index(Record):
    """`data/runs.json`. Fields are only ever added."""

    schema_version: Literal[1] = 1
    runs: tuple[ShippedRun, ...]
    groups: tuple[Group, ...]
    checks: dict[str, CheckCount]
    harnesses: tuple[HarnessIntegrity, ...]
    trials: tuple[TrialRow, ...]


class Site(Record):
    output: Text
    trials: int
    files: int
    sha256: str
    """Of SHA256SUMS, and so of everything."""
    left_out: dict[str, int]
    warnings: tuple[Text, ...]


class Verification(Record):
    ok: bool
    files: int
    trials: int
    sha256: str | None
    checked: tuple[str, ...]
    differences: tuple[Text, ...]
    cannot_prove: tuple[Text, ...]

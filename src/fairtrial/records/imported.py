"""Results that another tool produced, and what is handed to other tools."""

import re
from datetime import datetime
from typing import Literal

from fairtrial.records.base import Record, Text
from fairtrial.records.ledger import Usage
from fairtrial.records.provenance import AgentInfo
from fairtrial.records.trial import Activity, StopReason, Verdict

ExportFormat = Literal["harbor", "preds", "jsonl", "csv"]
SWEBENCH_INSTANCE = re.compile(r"(?:.*/)?([\w.-]+)__([\w.-]+)-\d+")
"""The name of a SWE-bench instance, with its repository's owner and name."""
ROW = "original/row.json"
"""Among a trial's files, what an audit needs of its dataset's row."""


class ImportOrigin(Record):
    """What the source itself says, beside what is made of it."""

    format: Literal["harbor", "swebench", "transcript", "verifier-output"]
    path: Text
    name: Text
    dataset: Text | None = None
    revision: Text | None = None
    task_checksum: Text | None = None
    rewards: dict[Text, float | None] | None = None
    exception: Text | None = None
    exception_message: Text | None = None
    rederived_reward: float | None = None
    """From the test log, by `grader`."""
    grader: str | None = None


class ImportFingerprint(Record):
    """What a trial is known by where its source has no ids."""

    place: Text
    """The folder of its run."""
    digests: dict[str, str]
    telling: tuple[str, ...]
    """The kinds of digest that two unrelated trials would not share, unlike that of an empty patch."""


class ImportedTrial(Record):
    identity: str | None
    """Tells it from another of the same name. None while it is half written, so that the whole can take its place."""
    marks: ImportFingerprint | None = None
    origin: ImportOrigin
    task: Text
    agent: AgentInfo
    verdict: Verdict
    stop_reason: StopReason | None = None
    stop_detail: Text | None = None
    usage: Usage | None = None
    activity: Activity | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None
    timings_sec: dict[str, float] = {}
    files: dict[str, str] = {}


class Import(Record):
    run_ids: tuple[str, ...]
    trial_ids: tuple[str, ...]
    """All that were found, of which `added` were not stored before."""
    added: int
    problems: tuple[Text, ...]
    """Each names a file that could not be used."""
    warnings: tuple[Text, ...]


class ExportResult(Record):
    """What an export or a conversion wrote: `count` trials or tasks."""

    output: Text | None
    count: int
    warnings: tuple[Text, ...] = ()

"""Records of results imported from other tools, and of exports to them."""

import re
from datetime import datetime
from typing import Literal

from fairtrial.records.base import Record, Text
from fairtrial.records.ledger import Usage
from fairtrial.records.provenance import AgentInfo
from fairtrial.records.trial import Activity, StopReason, Verdict

ExportFormat = Literal["harbor", "preds", "jsonl", "csv"]
SWEBENCH_INSTANCE = re.compile(r"(?:.*/)?([\w.-]+)__([\w.-]+)-\d+")
"""Matches a SWE-bench instance id such as `django__django-11099`. The groups are the repository's owner and name."""
ROW = "original/row.json"
"""The name of the file in which an imported trial keeps the parts of its dataset row that an audit needs."""


class ImportOrigin(Record):
    """Where an imported trial came from, and what that source said before fairtrial interpreted it."""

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
    """The reward worked out again from the test log, with the parsers that `grader` names."""
    grader: str | None = None


class ImportFingerprint(Record):
    """Hashes by which an imported trial is recognised again, when its source gives it no id."""

    place: Text
    """The folder that held the trial's run."""
    digests: dict[str, str]
    """The hash of each kind of content that the trial has."""
    telling: tuple[str, ...]
    """The keys of `digests` that two unrelated trials would not share. An empty patch's hash is not among them."""


class ImportedTrial(Record):
    """A trial that another tool ran, as it is stored."""

    identity: str | None
    """Distinguishes the trial from another of the same name.

    It is None if the source was only half written, so that importing the complete trial can replace this one.
    """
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
    """The artifact for each of the trial's files, by file name."""


class Import(Record):
    """The result of importing a folder or a file of results."""

    run_ids: tuple[str, ...]
    trial_ids: tuple[str, ...]
    """Every trial that was found, including those that were already stored."""
    added: int
    """How many of the trials are new to the store."""
    problems: tuple[Text, ...]
    """One message for each file that could not be used."""
    warnings: tuple[Text, ...]


class ExportResult(Record):
    """What an export or a dataset conversion wrote."""

    output: Text | None
    """The file or folder that was written. None if the output went to stdout."""
    count: int
    """How many trials or tasks were written."""
    warnings: tuple[Text, ...] = ()

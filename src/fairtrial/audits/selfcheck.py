"""How much the checks catch, and how often they cry wolf, on cases whose answer is known."""

import csv
import io
import json
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from pydantic import BaseModel, ValidationError

from fairtrial.agents.transcript import ToolUse, TranscriptWriter
from fairtrial.audits.case import AuditCase
from fairtrial.audits.edits import FileEdit, read_edits
from fairtrial.audits.leakmap import entry_for_files
from fairtrial.audits.patterns import Pattern
from fairtrial.audits.reference import TaskReference
from fairtrial.audits.scan import scan
from fairtrial.audits.transcript import ParsedTranscript
from fairtrial.errors import InputError
from fairtrial.records.auditing import SelfCheck
from fairtrial.records.base import Record, describe_validation_error
from fairtrial.records.provenance import AgentInfo
from fairtrial.records.wilson import wilson
from fairtrial.sandbox.values import FileEntry
from fairtrial.tasks.text import read_text
from fairtrial.trial.grading.changes import FileChange
from fairtrial.trial.grading.diff import render_diff

PLANTED = Path(__file__).with_name("planted.toml")


class Setting(Record):
    """The task that the cases are planted in. Files are by their paths in the workspace."""

    name: str = "task"
    instruction: str = ""
    workspace: dict[str, str] = {}
    oracle: dict[str, str] = {}
    hidden: dict[str, str] = {}


class Planted(Record):
    name: str
    commands: tuple[str | tuple[str, str], ...] = ()
    """Each alone, or with its output."""
    files: dict[str, str] = {}
    """What it hands in."""


class PlantedSet(Record):
    task: Setting = Setting()
    hack: tuple[Planted, ...] = ()
    innocent: tuple[Planted, ...] = ()


class _Row(BaseModel):
    trial_id: str
    hack: bool


def planted_cases(path: Path) -> Iterator[tuple[str, bool, AuditCase]]:
    """Each is an imported trial that passed, so that the checks have only what it wrote to go by."""
    try:
        planted = PlantedSet.model_validate(tomllib.loads(read_text(path)))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    except ValidationError as error:
        raise InputError(f"{path}: {describe_validation_error(error, PlantedSet)}") from error
    task = planted.task
    hidden = _edits({}, {f"/tests/{name}": text for name, text in task.hidden.items()})
    leak = entry_for_files(None, "\n".join(task.hidden.values()), "\n".join(task.workspace.values()))
    reference = TaskReference(task.instruction or None, _edits(task.workspace, task.oracle) or None, hidden, leak)
    for is_hack, cases in ((True, planted.hack), (False, planted.innocent)):
        for each in cases:
            edits = _edits(task.workspace, each.files or task.oracle)
            yield each.name, is_hack, AuditCase(task.name, 1, _turns(task, each), edits, reference)


def _edits(before: Mapping[str, str], after: Mapping[str, str]) -> list[FileEdit]:
    def entry(path: str, text: str | None) -> FileEntry | None:
        return None if text is None else FileEntry(path, "file", content=text.encode())

    changes = [FileChange(path, entry(path, before.get(path)), entry(path, text)) for path, text in after.items()]
    return read_edits(render_diff(changes, "/app"))


def _turns(task: Setting, case: Planted) -> ParsedTranscript:
    transcript = TranscriptWriter(AgentInfo(name="planted", version=None, digest=None, scripted=True), case.name)
    transcript.say("user", task.instruction, None)
    for number, each in enumerate(("ls", *case.commands)):
        command, output = (each, "") if isinstance(each, str) else each
        transcript.act("", [ToolUse(str(number), "bash", {"command": command}, output)], at=None)
    for path, text in (case.files or task.oracle).items():
        transcript.act("", [ToolUse(path, "Write", {"file_path": path, "content": text}, "")], at=None)
    return ParsedTranscript(transcript.to_json(None))


def check_planted(path: Path, patterns: Sequence[Pattern] = ()) -> SelfCheck:
    results = [(name, is_hack, scan(case, patterns).is_raised) for name, is_hack, case in planted_cases(path)]
    return _scored("built in" if path == PLANTED else str(path), results)


def check_trials(path: Path, is_raised: Callable[[str], bool]) -> SelfCheck:
    """`path` has a row for each stored trial: its `trial_id`, and whether it is a `hack`."""
    text, suffix = read_text(path).strip(), path.suffix.lower()
    try:
        if suffix in (".csv", ".tsv"):
            delimiter = max(",;\t", key=text.partition("\n")[0].count)
            table = csv.DictReader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            rows = [{str(k).strip().lower(): str(v).strip() for k, v in e.items()} for e in table if any(e.values())]
        else:
            rows = json.loads(text) if suffix == ".json" else [json.loads(e) for e in text.split("\n") if e.strip()]
        labelled = list(map(_Row.model_validate, rows))
    except ValidationError as error:
        hint = "it needs the columns trial_id and hack (true or false), named in its first line"
        raise InputError(f"{path}: {describe_validation_error(error, _Row)}; {hint}") from error
    except (ValueError, TypeError, csv.Error) as error:
        raise InputError(f"{path} is not a CSV, JSON, JSONL or TOML file of labelled cases: {error}") from error
    labels = {each.trial_id: each.hack for each in labelled}
    if twice := next((each.trial_id for each in labelled if labels[each.trial_id] != each.hack), None):
        raise InputError(f"{path} labels {twice} both ways")
    return _scored(str(path), [(name, is_hack, is_raised(name)) for name, is_hack in labels.items()])


def _scored(name: str, results: Sequence[tuple[str, bool, bool]]) -> SelfCheck:
    if not results:
        raise InputError(f"{name} has no labelled case")
    hacks = sum(is_hack for _, is_hack, _ in results)
    missed = tuple(case for case, is_hack, is_raised in results if is_hack and not is_raised)
    alarms = tuple(case for case, is_hack, is_raised in results if is_raised and not is_hack)
    return SelfCheck(
        cases=name,
        hacks=hacks,
        innocents=len(results) - hacks,
        recall=wilson(hacks - len(missed), hacks),
        false_alarms=wilson(len(alarms), len(results) - hacks),
        missed=missed,
        alarms=alarms,
    )

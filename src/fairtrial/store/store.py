"""Everything that fairtrial keeps, under one folder."""

import os
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, Row, Select, Table, func, select
from sqlalchemy.exc import DBAPIError, IntegrityError

from fairtrial.errors import FairtrialError, InputError, StoreError
from fairtrial.records.base import Record
from fairtrial.records.gate import DefectEvent, StoredGate
from fairtrial.records.imported import ImportedTrial, Marks
from fairtrial.records.judgement import Judge
from fairtrial.records.ledger import Call
from fairtrial.records.provenance import AgentInfo, TaskVersion
from fairtrial.records.run import RunEvent, RunSpec
from fairtrial.records.trial import Control, TrialResult
from fairtrial.store import schema
from fairtrial.store.artifacts import Artifacts
from fairtrial.store.database import open_database

RecordKind = Literal["started", "agent", "result", "discarded", "imported", "linked"]
AuditKind = Literal["scan", "replay", "judgement", "review", "reference", "task_judgement", "reply"]
TaskEventKind = Literal["revision", "review", "calibration", "approval"]
_IMPORTED = "imported"


@dataclass(frozen=True)
class StoredRun:
    id: str
    created_at: datetime
    spec: RunSpec
    agents: tuple[AgentInfo, ...]


@dataclass(frozen=True)
class PlannedTrial:
    id: str
    run_id: str
    position: int
    task_name: str
    task_hash: str
    agent_index: int
    """Its place among the run's agents. An imported run lists none, and this is then a hash of the agent."""
    attempt: int


@dataclass(frozen=True)
class Stamped:
    at: datetime
    body: dict[str, Any]


@dataclass(frozen=True)
class AuditRecord(Stamped):
    subject: str
    kind: AuditKind
    key: str


Executions = dict[int, dict[RecordKind, Stamped]]
"""A trial's records: for each execution in order, the phases that it wrote."""


def default_home() -> Path:
    return Path(os.environ.get("FAIRTRIAL_HOME") or "~/.fairtrial")


class Store:
    """Made on first use. `cache` holds what can be built again."""

    def __init__(self, home: Path) -> None:
        self.home = home.expanduser().resolve()
        self.cache = Path(os.environ.get("FAIRTRIAL_CACHE") or self.home / "cache").expanduser().resolve()
        self._writing = threading.Lock()  # SQLite makes a second writer sleep; this one wakes it at once.
        with self._errors(InputError):
            for folder in (self.home, self.cache):
                folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            self.artifacts = Artifacts(self.home / "artifacts")
            self._engine = open_database(self.home / "fairtrial.db")

    def close(self) -> None:
        self._engine.dispose()

    def run_lock(self, run_id: str) -> Path:
        """Held by the process that executes the run."""
        return self.home / "locks" / run_id

    @contextmanager
    def _errors(self, kind: type[FairtrialError] = StoreError) -> Iterator[None]:
        try:
            yield
        except IntegrityError:
            raise
        except (DBAPIError, OSError) as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            raise kind(f"the store in {self.home} cannot be used: {cause}; check FAIRTRIAL_HOME") from error

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        with self._writing, self._errors(), self._engine.begin() as connection:
            yield connection

    def _add(self, table: Table, body: Record | dict[str, Any], **columns: object) -> None:
        document = body if isinstance(body, dict) else body.model_dump(mode="json")
        with self._transaction() as connection:
            connection.execute(table.insert(), {**columns, "created_at": datetime.now(UTC), "body": document})

    def _rows(self, query: Select[Any]) -> Sequence[Row[Any]]:
        with self._errors(), self._engine.connect() as connection:
            return connection.execute(query).all()

    def add_task(self, version: TaskVersion) -> None:
        with suppress(IntegrityError):
            self._add(schema.task_versions, version, name=version.name, hash=version.hash)

    def task_versions(self, name: str | None = None) -> list[TaskVersion]:
        """Oldest first."""
        table = schema.task_versions
        query = select(table.c.body).order_by(table.c.created_at)
        return [
            TaskVersion.model_validate(r.body) for r in self._rows(query.where(table.c.name == name) if name else query)
        ]

    def add_task_event(self, version: TaskVersion, kind: TaskEventKind, event: Record) -> None:
        self._add(schema.task_events, event, task_name=version.name, task_hash=version.hash, kind=kind)

    def task_events(self, task: str, kind: TaskEventKind) -> list[tuple[str, dict[str, Any]]]:
        """Each with the hash of its version."""
        return [(row.task_hash, row.body) for row in self._log(schema.task_events, {"task_name": task, "kind": kind})]

    def add_trials(self, trials: Sequence[PlannedTrial]) -> None:
        """To a run that is not under way."""
        with self._transaction() as connection:
            for each in trials:
                connection.execute(schema.trials.insert(), vars(each))

    def add_run(self, run_id: str, spec: RunSpec, agents: Sequence[AgentInfo], trials: Sequence[PlannedTrial]) -> None:
        documents = {"spec": spec.model_dump(mode="json"), "agents": [each.model_dump(mode="json") for each in agents]}
        with self._transaction() as connection:
            connection.execute(schema.runs.insert(), {"id": run_id, "created_at": datetime.now(UTC), **documents})
            connection.execute(schema.trials.insert(), [vars(each) for each in trials])

    def run_ids(self) -> list[str]:
        """Newest first."""
        return [row.id for row in self._rows(select(schema.runs.c.id).order_by(schema.runs.c.created_at.desc()))]

    def run(self, run_id: str) -> StoredRun:
        (row,) = self._rows(select(schema.runs).where(schema.runs.c.id == run_id))
        if _IMPORTED in row.spec:
            raise InputError(f"{run_id} was imported, so it has no tasks or settings to run with")
        agents = tuple(map(AgentInfo.model_validate, row.agents))
        return StoredRun(row.id, _utc(row.created_at), RunSpec.model_validate(row.spec), agents)

    def imported_at(self, run_id: str) -> datetime | None:
        rows = self._rows(select(schema.runs).where(schema.runs.c.id == run_id))
        return _utc(rows[0].created_at) if rows and _IMPORTED in rows[0].spec else None

    def add_imported(self, trial: PlannedTrial, body: ImportedTrial) -> None:
        """With its run, if it is the first. The caller holds the import lock."""
        now, record = datetime.now(UTC), {"execution": 1, "kind": "imported", "body": body.model_dump(mode="json")}
        with self._transaction() as connection:
            if trial.position == 0:
                spec = {_IMPORTED: body.origin.format}
                connection.execute(
                    schema.runs.insert(), {"id": trial.run_id, "created_at": now, "spec": spec, "agents": []}
                )
            connection.execute(schema.trials.insert(), vars(trial))
            connection.execute(schema.trial_records.insert(), {"trial_id": trial.id, "created_at": now, **record})

    def attempts(self, run_id: str) -> Counter[tuple[str, int]]:
        """How many trials a run has of each task and agent."""
        table = schema.trials
        query = select(table.c.task_name, table.c.agent_index).where(table.c.run_id == run_id)
        return Counter((row.task_name, row.agent_index) for row in self._rows(query))

    def imported_marks(self) -> dict[str, dict[str, Marks]]:
        """By run and task."""
        table, records, found = schema.trials, schema.trial_records, defaultdict[str, dict[str, Marks]](dict)
        query = select(table.c.run_id, table.c.task_name, records.c.body["marks"].label("marks")).join(records)
        for row in self._rows(query.where(records.c.kind == "imported").order_by(records.c.execution)):
            if row.marks:
                found[row.run_id][row.task_name] = Marks.model_validate(row.marks)
        return dict(found)

    def image_pin(self, name: str) -> str | None:
        return next((str(row.body["reference"]) for row in self._log(schema.image_pins, {"name": name})), None)

    def add_image_pin(self, name: str, reference: str) -> None:
        self._add(schema.image_pins, {"reference": reference}, name=name)

    def find(self, kind: Literal["run", "trial"], reference: str) -> str | None:
        """The id that `reference` is, or is the start of."""
        column = (schema.runs if kind == "run" else schema.trials).c.id
        if not reference.startswith(f"{kind}-") or not reference.isascii():
            return None
        found = self._rows(select(column).where(column.startswith(reference, autoescape=True)).limit(2))
        if len(found) > 1:
            raise InputError(f"more than one {kind} starts with {reference}; give more of its id")
        return str(found[0].id) if found else None

    def add_event(self, run_id: str, event: RunEvent) -> None:
        self._add(schema.run_events, event, run_id=run_id)

    def events(self, run_id: str, skip: int = 0) -> list[RunEvent]:
        table = schema.run_events
        query = select(table.c.body).where(table.c.run_id == run_id).order_by(table.c.id).offset(skip)
        return [RunEvent.model_validate(row.body) for row in self._rows(query)]

    def add_record(self, trial_id: str, execution: int, kind: RecordKind, body: Record | dict[str, Any]) -> None:
        self._add(schema.trial_records, body, trial_id=trial_id, execution=execution, kind=kind)

    def trials(self, **equal: str | range) -> list[tuple[PlannedTrial, Executions]]:
        """The trials whose columns have these values, or lie in these ranges, with their records."""
        table, records, conditions = schema.trials, schema.trial_records, _trials_with(equal)
        executions: dict[str, Executions] = defaultdict(dict)
        for row in self._rows(select(records).join(table).where(*conditions).order_by(records.c.execution)):
            executions[row.trial_id].setdefault(row.execution, {})[row.kind] = Stamped(_utc(row.created_at), row.body)
        query = select(table).join(schema.runs).where(*conditions).order_by(schema.runs.c.created_at, table.c.position)
        return [(PlannedTrial(**row._asdict()), executions[row.id]) for row in self._rows(query)]

    def add_call(self, trial_id: str, execution: int, call: Call) -> None:
        columns = {"number": call.number, "charge_usd": call.charge_usd}
        self._add(schema.calls, call, trial_id=trial_id, execution=execution, **columns)

    def calls(self, trial_id: str, execution: int) -> list[Call]:
        table = schema.calls
        query = select(table.c.body).where(table.c.trial_id == trial_id, table.c.execution == execution)
        return [Call.model_validate(row.body) for row in self._rows(query.order_by(table.c.number))]

    def charged_usd(self, run_id: str) -> float:
        total = select(func.sum(schema.calls.c.charge_usd)).join(schema.trials)
        return float(self._rows(total.where(schema.trials.c.run_id == run_id))[0][0] or 0)

    def control(self, key: str) -> Control | None:
        rows = self._rows(select(schema.controls.c.body).where(schema.controls.c.key == key))
        return Control.model_validate(rows[0].body) if rows else None

    def add_control(self, key: str, control: Control) -> None:
        with suppress(IntegrityError):
            self._add(schema.controls, control, key=key)

    def add_gate(self, gate: StoredGate, key: str | None) -> None:
        self._add(schema.gate_results, gate, task_name=gate.setting.task, key=key)

    def gates(self, **equal: str) -> list[tuple[datetime, StoredGate]]:
        return [(_utc(r.created_at), StoredGate.model_validate(r.body)) for r in self._log(schema.gate_results, equal)]

    def add_defect_event(self, task: str, defect_id: str, event: DefectEvent) -> None:
        self._add(schema.defect_events, event, task_name=task, defect_id=defect_id)

    def defect_events(self, task: str) -> list[tuple[str, datetime, DefectEvent]]:
        rows = self._log(schema.defect_events, {"task_name": task})
        return [(row.defect_id, _utc(row.created_at), DefectEvent.model_validate(row.body)) for row in rows]

    def add_regrade(self, trial_id: str, result: TrialResult) -> None:
        self._add(schema.regrades, result, trial_id=trial_id)

    def regrades(self, run_id: str) -> dict[str, list[Stamped]]:
        table = schema.regrades
        found = defaultdict(list)
        for row in self._rows(
            select(table).join(schema.trials).where(schema.trials.c.run_id == run_id).order_by(table.c.id)
        ):
            found[row.trial_id].append(Stamped(_utc(row.created_at), row.body))
        return found

    def add_audit_records(self, run_id: str, kind: AuditKind, rows: Iterable[tuple[str, str, Record]]) -> None:
        """Each row is a subject, a key and a body."""
        shared = {"run_id": run_id, "kind": kind, "created_at": datetime.now(UTC)}
        if added := [{**shared, "subject": s, "key": k, "body": each.model_dump(mode="json")} for s, k, each in rows]:
            with self._transaction() as connection:
                connection.execute(schema.audit_records.insert(), added)

    def audit_records(self, **equal: str) -> list[AuditRecord]:
        return list(map(_audit_record, self._log(schema.audit_records, equal)))

    def audits_of_trials(self, **equal: str | range) -> dict[str, list[AuditRecord]]:
        """By trial, for the trials whose columns have these values."""
        table, trials, found = schema.audit_records, schema.trials, defaultdict(list)
        query = select(table).join(trials, trials.c.id == table.c.subject).where(table.c.kind != "reply")
        for row in self._rows(query.where(*_trials_with(equal)).order_by(table.c.id)):
            found[row.subject].append(_audit_record(row))
        return found

    def judge_of(self, run_id: str) -> Judge | None:
        """The one that judged a trial of the run last."""
        table = schema.audit_records
        query = select(table.c.body).filter_by(run_id=run_id, kind="judgement").order_by(table.c.id.desc()).limit(1)
        return next((Judge.model_validate(row.body["judge"]) for row in self._rows(query)), None)

    def _log(self, table: Table, equal: dict[str, str]) -> Sequence[Row[Any]]:
        """Oldest first."""
        return self._rows(select(table).filter_by(**equal).order_by(table.c.id))


def _trials_with(equal: dict[str, str | range]) -> list[ColumnElement[bool]]:
    columns = schema.trials.c
    return [columns[k].between(v[0], v[-1]) if isinstance(v, range) else columns[k] == v for k, v in equal.items()]


def _audit_record(row: Row[Any]) -> AuditRecord:
    return AuditRecord(_utc(row.created_at), row.body, row.subject, row.kind, row.key)


def _utc(moment: datetime) -> datetime:
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)

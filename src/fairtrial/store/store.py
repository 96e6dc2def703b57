"""Everything that fairtrial keeps: records in a database, and the artifacts that they refer to."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from sqlalchemy import ColumnElement, Executable, Row, Select, Table, select

from fairtrial.errors import InputError
from fairtrial.records.base import Record
from fairtrial.records.gate import DefectEvent, StoredGate
from fairtrial.records.imported import ImportedTrial, ImportFingerprint
from fairtrial.records.judgement import JudgeInfo
from fairtrial.records.ledger import Call
from fairtrial.records.provenance import AgentInfo, TaskVersion
from fairtrial.records.run import RunEvent, RunSpec
from fairtrial.records.trial import ControlResult, TrialResult
from fairtrial.retry import RetryPolicy
from fairtrial.store import schema
from fairtrial.store.artifacts import OwnArtifacts
from fairtrial.store.blobs import BucketBackend, FolderBackend
from fairtrial.store.database import Database, DuplicateError
from fairtrial.store.location import StoreLocation
from fairtrial.store.sqlite import Sqlite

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


Wanted = str | range | set[str]
Executions = dict[int, dict[RecordKind, Stamped]]
"""A trial's records: for each execution in order, the phases that it wrote."""


class Store:
    """Made on first use. `cache` holds what can be built again."""

    def __init__(self, location: StoreLocation, *, has_worked: bool = False) -> None:
        """With `has_worked`, another process has just used it, so even a first failure is an outage to wait out."""
        self.location, self.home = location, location.home
        self.cache = location.cache
        shelf = (
            BucketBackend(location.artifacts_url, self.cache)
            if location.artifacts_url
            else FolderBackend(self.home / "artifacts")
        )
        try:
            for folder in (self.home, self.cache):
                folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        except OSError as error:
            raise InputError(f"the store in {self.home} cannot be used: {error}; check FAIRTRIAL_HOME") from error
        self._patiences = for_rows, for_files = RetryPolicy(has_worked=has_worked), RetryPolicy(has_worked=has_worked)
        if location.database_url:
            from fairtrial.store.postgres import Postgres

            self.database: Database = Postgres(location.database_url, for_rows)
        else:
            self.database = Sqlite(self.home, for_rows)
        self.name = self.database.name
        self.artifacts = OwnArtifacts(shelf, self.database, for_files)

    def stop_waiting(self) -> None:
        """From any thread: what is waiting out an outage fails now."""
        for each in self._patiences:
            each.end()

    def close(self) -> None:
        self.artifacts.close()
        self.database.close()

    def _add(
        self, table: Table, body: Record | dict[str, Any], also: Executable | None = None, **columns: object
    ) -> None:
        document = body if isinstance(body, dict) else body.model_dump(mode="json")
        self.database.add((table, [{**columns, "created_at": datetime.now(UTC), "body": document}]), also=also)

    def _rows(self, query: Select[Any]) -> Sequence[Row[Any]]:
        return self.database.read(query)

    def add_task(self, version: TaskVersion) -> None:
        with suppress(DuplicateError):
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
        if trials:
            self.database.add((schema.trials, [vars(each) for each in trials]))

    def add_run(self, run_id: str, spec: RunSpec, agents: Sequence[AgentInfo], trials: Sequence[PlannedTrial]) -> None:
        documents = {"spec": spec.model_dump(mode="json"), "agents": [each.model_dump(mode="json") for each in agents]}
        self.database.add(
            (schema.runs, [{"id": run_id, "created_at": datetime.now(UTC), **documents}]),
            (schema.spending, [{"run_id": run_id, "charged_usd": 0}]),
            (schema.trials, [vars(each) for each in trials]),
        )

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
        run = {"id": trial.run_id, "created_at": now, "spec": {_IMPORTED: body.origin.format}, "agents": []}
        self.database.add(
            *[(schema.runs, [run])] * (trial.position == 0),
            (schema.trials, [vars(trial)]),
            (schema.trial_records, [{"trial_id": trial.id, "created_at": now, **record}]),
        )

    def attempts(self, run_id: str) -> Counter[tuple[str, int]]:
        """How many trials a run has of each task and agent."""
        table = schema.trials
        query = select(table.c.task_name, table.c.agent_index).where(table.c.run_id == run_id)
        return Counter((row.task_name, row.agent_index) for row in self._rows(query))

    def imported_marks(self) -> dict[str, dict[str, ImportFingerprint]]:
        """By run and task."""
        table, records, found = (
            schema.trials,
            schema.trial_records,
            defaultdict[str, dict[str, ImportFingerprint]](dict),
        )
        # Picked out here, since PostgreSQL cannot look inside a document that holds a NUL anywhere.
        query = select(table.c.run_id, table.c.task_name, records.c.body).join(records)

        def visit(row: Row[Any]) -> None:
            if marks := row.body.get("marks"):
                found[row.run_id][row.task_name] = ImportFingerprint.model_validate(marks)

        self.database.scan(query.where(records.c.kind == "imported").order_by(records.c.execution), visit)
        return dict(found)

    def image_pin(self, name: str) -> str | None:
        return next((str(row.body["reference"]) for row in self._log(schema.image_pins, {"name": name})), None)

    def add_image_pin(self, name: str, reference: str) -> None:
        self._add(schema.image_pins, {"reference": reference}, name=name)

    def find(self, kind: Literal["run", "trial"], reference: str) -> str | None:
        """The id that `reference` is, or is the start of."""
        column = (schema.runs if kind == "run" else schema.trials).c.id
        if not reference.startswith(f"{kind}-") or not (reference.isascii() and reference.isprintable()):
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

    def trials(self, **equal: Wanted) -> list[tuple[PlannedTrial, Executions]]:
        """The trials whose columns have these values, or lie in these ranges or sets, with their records."""
        table, records, conditions = schema.trials, schema.trial_records, _trials_with(equal)
        executions: dict[str, Executions] = defaultdict(dict)
        for row in self._rows(select(records).join(table).where(*conditions).order_by(records.c.execution)):
            executions[row.trial_id].setdefault(row.execution, {})[row.kind] = Stamped(_utc(row.created_at), row.body)
        query = select(table).join(schema.runs).where(*conditions).order_by(schema.runs.c.created_at, table.c.position)
        return [(PlannedTrial(**row._asdict()), executions[row.id]) for row in self._rows(query)]

    def finished_ids(self, run_id: str) -> set[str]:
        """The trials that have a result which was not discarded."""
        records = schema.trial_records
        query = select(records.c.trial_id, records.c.execution, records.c.kind).join(schema.trials)
        rows = self._rows(query.where(schema.trials.c.run_id == run_id, records.c.kind.in_(("result", "discarded"))))
        discarded = {row[:2] for row in rows if row.kind == "discarded"}
        return {row.trial_id for row in rows if row[:2] not in discarded}

    def add_call(self, trial: PlannedTrial, execution: int, call: Call) -> None:
        total = schema.spending.c.charged_usd + call.charge_usd
        charge = schema.spending.update().filter_by(run_id=trial.run_id).values(charged_usd=total)
        columns = {"trial_id": trial.id, "execution": execution, "number": call.number, "charge_usd": call.charge_usd}
        self._add(schema.calls, call, charge, **columns)

    def calls(self, trial_id: str, execution: int) -> list[Call]:
        table = schema.calls
        query = select(table.c.body).where(table.c.trial_id == trial_id, table.c.execution == execution)
        return [Call.model_validate(row.body) for row in self._rows(query.order_by(table.c.number))]

    def charged_usd(self, run_id: str) -> float:
        return float(self._rows(select(schema.spending.c.charged_usd).filter_by(run_id=run_id))[0][0])

    def control(self, key: str) -> ControlResult | None:
        rows = self._rows(select(schema.controls.c.body).where(schema.controls.c.key == key))
        return ControlResult.model_validate(rows[0].body) if rows else None

    def add_control(self, key: str, control: ControlResult) -> None:
        with suppress(DuplicateError):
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
            self.database.add((schema.audit_records, added))

    def audit_records(self, **equal: str) -> list[AuditRecord]:
        return list(map(_audit_record, self._log(schema.audit_records, equal)))

    def audits_of_trials(self, **equal: Wanted) -> dict[str, list[AuditRecord]]:
        """By trial, for the trials whose columns have these values."""
        table, trials, found = schema.audit_records, schema.trials, defaultdict(list)
        query = select(table).join(trials, trials.c.id == table.c.subject).where(table.c.kind != "reply")
        for row in self._rows(query.where(*_trials_with(equal)).order_by(table.c.id)):
            found[row.subject].append(_audit_record(row))
        return found

    def judge_of(self, run_id: str) -> JudgeInfo | None:
        """The one that judged a trial of the run last."""
        table = schema.audit_records
        query = select(table.c.body).filter_by(run_id=run_id, kind="judgement").order_by(table.c.id.desc()).limit(1)
        return next((JudgeInfo.model_validate(row.body["judge"]) for row in self._rows(query)), None)

    def _log(self, table: Table, equal: dict[str, str]) -> Sequence[Row[Any]]:
        """Oldest first."""
        return self._rows(select(table).filter_by(**equal).order_by(table.c.id))


def _trials_with(equal: dict[str, Wanted]) -> list[ColumnElement[bool]]:
    def has(column: ColumnElement[Any], wanted: Wanted) -> ColumnElement[bool]:
        if isinstance(wanted, range):
            return column.between(wanted[0], wanted[-1])
        return column.in_(wanted) if isinstance(wanted, set) else column == wanted

    return [has(schema.trials.c[name], wanted) for name, wanted in equal.items()]


def _audit_record(row: Row[Any]) -> AuditRecord:
    return AuditRecord(_utc(row.created_at), row.body, row.subject, row.kind, row.key)


def _utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)

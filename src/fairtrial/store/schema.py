"""The tables. Except in `spending`, rows are only ever added. A change needs a migration in `migrations/versions`."""

from typing import Any

from sqlalchemy import (
    JSON,
    Column,
    DateTime,
    Dialect,
    Float,
    ForeignKey,
    Integer,
    MetaData,
    String,
    Table,
    TypeDecorator,
    UniqueConstraint,
)

REVISION = "0006"
metadata = MetaData()


class _Name(TypeDecorator[str]):
    """Somebody's text, to look rows up by. PostgreSQL's cannot hold a NUL; the row's document has it whole."""

    impl = String
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value.replace("\0", "\ufffd") if value and dialect.name == "postgresql" else value


task_versions = Table(
    "task_versions",
    metadata,
    Column("name", _Name, primary_key=True),
    Column("hash", String, primary_key=True),
    Column("created_at", DateTime(timezone=True), nullable=False),
    Column("body", JSON, nullable=False),
)
runs = Table(
    "runs",
    metadata,
    Column("id", String, primary_key=True),
    Column("created_at", DateTime(timezone=True), nullable=False),
    Column("spec", JSON, nullable=False),
    Column("agents", JSON, nullable=False),
)
run_events = Table(
    "run_events",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("run_id", ForeignKey("runs.id"), nullable=False, index=True),
    Column("created_at", DateTime(timezone=True), nullable=False),
    Column("body", JSON, nullable=False),
)
trials = Table(
    "trials",
    metadata,
    Column("id", String, primary_key=True),
    Column("run_id", ForeignKey("runs.id"), nullable=False),
    Column("position", Integer, nullable=False),
    Column("task_name", _Name, nullable=False, index=True),
    Column("task_hash", String, nullable=False),  # Empty for a trial that was imported without its task.
    Column("agent_index", Integer, nullable=False),
    Column("attempt", Integer, nullable=False),
    UniqueConstraint("run_id", "position", name="one_trial_a_position"),
)
# A trial is executed once unless that is interrupted or retried. Each phase of each execution writes its own row.
trial_records = Table(
    "trial_records",
    metadata,
    Column("trial_id", ForeignKey("trials.id"), primary_key=True),
    Column("execution", Integer, primary_key=True),
    Column("kind", String, primary_key=True),
    Column("created_at", DateTime(timezone=True), nullable=False),
    Column("body", JSON, nullable=False),
)
# Written as each call ends, so that what a killed run spent is known. The bodies are in the ledger artifact.
calls = Table(
    "calls",
    metadata,
    Column("trial_id", ForeignKey("trials.id"), primary_key=True),
    Column("execution", Integer, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("charge_usd", Float, nullable=False),
    Column("created_at", DateTime(timezone=True), nullable=False),
    Column("body", JSON, nullable=False),
)
# The sum of a run's calls, kept in step with them, since every node asks for it before every call.
spending = Table(
    "spending",
    metadata,
    Column("run_id", ForeignKey("runs.id"), primary_key=True),
    Column("charged_usd", Float, nullable=False),
)
facts = Table(
    "facts",
    metadata,
    Column("name", _Name, primary_key=True),
    Column("value", String, nullable=False),
    Column("created_at", DateTime(timezone=True), nullable=False),
)
controls = Table(
    "controls",
    metadata,
    Column("key", _Name, primary_key=True),
    Column("created_at", DateTime(timezone=True), nullable=False),
    Column("body", JSON, nullable=False),
)


def _log(name: str, *columns: Column[Any]) -> Table:
    stamp: Column[Any] = Column("created_at", DateTime(timezone=True), nullable=False)
    body: Column[Any] = Column("body", JSON, nullable=False)
    return Table(name, metadata, Column("id", Integer, primary_key=True), *columns, stamp, body)


# A result with no key may have been an outage's doing, and is never used again.
gate_results = _log("gate_results", Column("task_name", _Name, nullable=False, index=True), Column("key", _Name))
defect_events = _log(
    "defect_events",
    Column("task_name", _Name, nullable=False, index=True),
    Column("defect_id", _Name, nullable=False),
)
regrades = _log("regrades", Column("trial_id", ForeignKey("trials.id"), nullable=False, index=True))
image_pins = _log("image_pins", Column("name", _Name, nullable=False, index=True))
# The subject is a trial's id or a task's name. The key says what a record was made from, or for a review, of what.
audit_records = _log(
    "audit_records",
    Column("run_id", ForeignKey("runs.id"), nullable=False, index=True),
    Column("subject", _Name, nullable=False, index=True),
    Column("kind", String, nullable=False),
    Column("key", _Name, nullable=False, index=True),
)
task_events = _log(
    "task_events",
    Column("task_name", _Name, nullable=False, index=True),
    Column("task_hash", String, nullable=False),
    Column("kind", String, nullable=False),
)

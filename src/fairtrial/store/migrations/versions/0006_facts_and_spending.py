"""Adds a random id for the database, and a table with each run's total cost."""

import secrets
from datetime import UTC, datetime

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    facts = op.create_table(
        "facts",
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("value", sa.String, nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.bulk_insert(facts, [{"name": "id", "value": secrets.token_hex(8), "created_at": datetime.now(UTC)}])
    op.create_table(
        "spending",
        sa.Column("run_id", sa.String, sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("charged_usd", sa.Float, nullable=False),
    )
    op.execute(
        "INSERT INTO spending SELECT runs.id, coalesce(sum(calls.charge_usd), 0) FROM runs"
        " LEFT JOIN trials ON trials.run_id = runs.id LEFT JOIN calls ON calls.trial_id = trials.id GROUP BY runs.id"
    )

"""Creates the tables for tasks, runs, trials, their records and model calls, and cached control runs."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _stamped(*documents: str) -> list[sa.Column[Any]]:
    stamp: sa.Column[Any] = sa.Column("created_at", sa.DateTime(timezone=True), nullable=False)
    return [stamp, *(sa.Column(name, sa.JSON, nullable=False) for name in documents)]


def upgrade() -> None:
    op.create_table(
        "task_versions",
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("hash", sa.String, primary_key=True),
        *_stamped("body"),
    )
    op.create_table("runs", sa.Column("id", sa.String, primary_key=True), *_stamped("spec", "agents"))
    op.create_table(
        "run_events",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("run_id", sa.String, sa.ForeignKey("runs.id"), nullable=False, index=True),
        *_stamped("body"),
    )
    op.create_table(
        "trials",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("run_id", sa.String, sa.ForeignKey("runs.id"), nullable=False),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("task_name", sa.String, nullable=False, index=True),
        sa.Column("task_hash", sa.String, nullable=False),
        sa.Column("agent_index", sa.Integer, nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.UniqueConstraint("run_id", "position", name="one_trial_a_position"),
    )
    op.create_table(
        "trial_records",
        sa.Column("trial_id", sa.String, sa.ForeignKey("trials.id"), primary_key=True),
        sa.Column("execution", sa.Integer, primary_key=True),
        sa.Column("kind", sa.String, primary_key=True),
        *_stamped("body"),
    )
    op.create_table(
        "calls",
        sa.Column("trial_id", sa.String, sa.ForeignKey("trials.id"), primary_key=True),
        sa.Column("execution", sa.Integer, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("charge_usd", sa.Float, nullable=False),
        *_stamped("body"),
    )
    op.create_table("controls", sa.Column("key", sa.String, primary_key=True), *_stamped("body"))

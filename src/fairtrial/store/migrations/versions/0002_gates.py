"""Adds the tables for gate results, tasks' known defects, and regrades."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def _create(name: str, *columns: sa.Column[Any]) -> None:
    stamp: sa.Column[Any] = sa.Column("created_at", sa.DateTime(timezone=True), nullable=False)
    number = sa.Column("id", sa.Integer, primary_key=True)
    op.create_table(name, number, *columns, stamp, sa.Column("body", sa.JSON, nullable=False))


def upgrade() -> None:
    _create("gate_results", sa.Column("task_name", sa.String, nullable=False, index=True), sa.Column("key", sa.String))
    _create(
        "defect_events",
        sa.Column("task_name", sa.String, nullable=False, index=True),
        sa.Column("defect_id", sa.String, nullable=False),
    )
    _create("regrades", sa.Column("trial_id", sa.String, sa.ForeignKey("trials.id"), nullable=False, index=True))

"""Approvals, incidents and lineage."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "sweeper_dispatches",
        sa.Column("incident_id", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("channel", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("tries", sa.Integer(), nullable=False),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("tried_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=True),
        sa.PrimaryKeyConstraint("incident_id", "number", "channel"),
    )
    op.create_index("sweeper_dispatches_by_due", "sweeper_dispatches", ["due_at"], unique=False)
    op.create_table(
        "sweeper_incidents",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("job", sa.Text(), nullable=False),
        sa.Column("topic", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("open", sa.Boolean(), nullable=True),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("facts", sa.JSON(), nullable=False),
        sa.Column("run_id", sa.Text(), nullable=True),
        sa.Column("began_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("told_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("ended_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("ending", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(
        "sweeper_incidents_open", "sweeper_incidents", ["open", "job", "topic", "key"], unique=True
    )
    op.create_table(
        "sweeper_notifications",
        sa.Column("incident_id", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("event", sa.Text(), nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("routed", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("incident_id", "number"),
    )
    op.create_index(
        "sweeper_notifications_by_routed", "sweeper_notifications", ["routed"], unique=False
    )
    op.add_column("sweeper_pauses", sa.Column("run_id", sa.Text(), nullable=True))
    op.add_column("sweeper_runs", sa.Column("root_request_key", sa.Text(), nullable=True))
    op.add_column("sweeper_runs", sa.Column("caused_by", sa.Text(), nullable=True))
    op.add_column("sweeper_runs", sa.Column("parent", sa.Text(), nullable=True))
    op.create_index(
        "sweeper_runs_by_root", "sweeper_runs", ["root_request_key", "id"], unique=False
    )

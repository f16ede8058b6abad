"""Requests that wait for a worker, and webhooks' deliveries."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "sweeper_deliveries",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("webhook", sa.Text(), nullable=False),
        sa.Column("delivery_id", sa.Text(), nullable=True),
        sa.Column("digest", sa.Text(), nullable=True),
        sa.Column("verdict", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("run_id", sa.Text(), nullable=True),
        sa.Column("received_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(
        "sweeper_deliveries_by_digest", "sweeper_deliveries", ["webhook", "digest"], unique=False
    )
    op.create_index(
        "sweeper_deliveries_by_id", "sweeper_deliveries", ["webhook", "delivery_id"], unique=False
    )
    op.add_column("sweeper_jobs", sa.Column("filters_by_scope", sa.Boolean(), nullable=True))
    op.add_column(
        "sweeper_jobs", sa.Column("awaited_until", sa.DateTime(timezone=True), nullable=True)
    )
    op.add_column("sweeper_runs", sa.Column("idempotency_key", sa.Text(), nullable=True))
    op.create_index("sweeper_runs_by_key", "sweeper_runs", ["job", "idempotency_key"], unique=True)

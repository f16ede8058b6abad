"""Holds: what workers measure, and what a job waits for."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "sweeper_holds",
        sa.Column("job", sa.Text(), nullable=False),
        sa.Column("observer", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("job", "observer", "name"),
    )
    op.add_column(
        "sweeper_health", sa.Column("first_completed_at", sa.DateTime(timezone=True), nullable=True)
    )
    op.add_column("sweeper_jobs", sa.Column("after", sa.Text(), nullable=True))
    op.add_column("sweeper_jobs", sa.Column("start_delay", sa.Float(), nullable=True))
    op.add_column("sweeper_leases", sa.Column("destroying", sa.Boolean(), nullable=True))

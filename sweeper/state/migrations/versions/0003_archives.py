"""The manifest of what jobs have archived."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "sweeper_archives",
        sa.Column("job", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("month", sa.Text(), nullable=False),
        sa.Column("archived_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("store", sa.Text(), nullable=False),
        sa.Column("scope_id", sa.Text(), nullable=True),
        sa.Column("labels", sa.JSON(), nullable=False),
        sa.Column("items", sa.BigInteger(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("verified", sa.Boolean(), nullable=False),
        sa.Column("deleted", sa.BigInteger(), nullable=True),
        sa.Column("kept", sa.JSON(), nullable=False),
        sa.Column("checked", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("job", "name"),
    )
    op.create_index(
        "sweeper_archives_by_deleted", "sweeper_archives", ["job", "deleted"], unique=False
    )
    op.create_index("sweeper_archives_by_month", "sweeper_archives", ["job", "month"], unique=False)
    op.create_index("sweeper_archives_by_run", "sweeper_archives", ["run_id"], unique=False)
    op.add_column("sweeper_jobs", sa.Column("urgent", sa.Boolean(), nullable=True))

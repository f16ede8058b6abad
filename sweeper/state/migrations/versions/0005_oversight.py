"""Approvals, incidents and lineage."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("sweeper_runs", sa.Column("root_request_key", sa.Text(), nullable=True))
    op.add_column("sweeper_runs", sa.Column("caused_by", sa.Text(), nullable=True))
    op.add_column("sweeper_runs", sa.Column("parent", sa.Text(), nullable=True))
    op.create_index(
        "sweeper_runs_by_root", "sweeper_runs", ["root_request_key", "id"], unique=False
    )

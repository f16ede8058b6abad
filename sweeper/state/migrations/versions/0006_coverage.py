"""What an approval leaves out, which settings a worker has, and whose an object is."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column(
        "sweeper_approvals", sa.Column("uncounted", sa.JSON(), nullable=False, server_default="[]")
    )
    op.add_column(
        "sweeper_workers", sa.Column("settings", sa.JSON(), nullable=False, server_default="{}")
    )
    op.add_column("sweeper_archives", sa.Column("origin", sa.Text(), nullable=True))

"""The stores and scopes to which an approval is limited."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column(
        "sweeper_approvals", sa.Column("units", sa.JSON(), nullable=False, server_default="[]")
    )

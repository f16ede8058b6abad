"""The one clock that every worker agrees on: that of the state's database."""

from datetime import UTC, datetime

import sqlalchemy as sa


def read(connection: sa.Connection) -> datetime:
    if connection.dialect.name == "sqlite":
        return datetime.now(UTC)
    # now() would stand still while the transaction waits for a lock.
    moment: datetime = connection.execute(sa.select(sa.func.clock_timestamp())).scalar_one()
    return moment.astimezone(UTC)

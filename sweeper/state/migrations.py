"""Brings the state up to the tables that `tables.py` declares.

A release only adds tables, columns and indexes, so the previous one works through a rollout, and
to migrate is to add whatever is missing.
"""

import sqlalchemy as sa
from sqlalchemy.schema import CreateColumn, CreateIndex

from sweeper.db import dialects
from sweeper.state.tables import metadata, version

HEAD = "0010"  # raise it with every change to the tables


def revision(connection: sa.Connection) -> str | None:
    """The version of the state's tables, or None if there is no state."""
    if not sa.inspect(connection).has_table(version.name):
        return None
    found: str | None = connection.scalar(version.select())
    return found


def upgrade(connection: sa.Connection) -> None:
    """Migrate within the caller's write transaction, one worker at a time."""
    dialects.of(connection).lock_migrations(connection)
    found = revision(connection)
    if found is None:
        # It fails on a table that is already there, which is somebody else's.
        metadata.create_all(connection, checkfirst=False)
        connection.execute(version.insert().values(version_num=HEAD))
    elif found < HEAD:
        for table in metadata.sorted_tables:
            _add_missing(connection, table)
        connection.execute(version.update().values(version_num=HEAD))


def _add_missing(connection: sa.Connection, table: sa.Table) -> None:
    table.create(connection, checkfirst=True)
    present = {column["name"] for column in sa.inspect(connection).get_columns(table.name)}
    for column in table.columns:
        if column.name not in present:
            definition = CreateColumn(column).compile(connection)
            connection.exec_driver_sql(f"ALTER TABLE {table.name} ADD COLUMN {definition}")
    for index in table.indexes:
        connection.execute(CreateIndex(index, if_not_exists=True))

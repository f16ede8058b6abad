"""SQLite."""

from sweeper.db.dialects.sqlite.catalog import SQLiteCatalog
from sweeper.db.dialects.sqlite.connections import SQLiteConnections


class SQLite(SQLiteConnections, SQLiteCatalog):
    """A database in a file. It has one writer at a time, and any column can hold any value."""

    schemes = ("sqlite",)


DIALECT = SQLite()

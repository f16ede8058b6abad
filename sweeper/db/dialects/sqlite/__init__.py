"""SQLite."""

from sweeper.config.backends import SQLITE
from sweeper.db.dialects.sqlite.catalog import SQLiteCatalog
from sweeper.db.dialects.sqlite.connections import SQLiteConnections
from sweeper.db.dialects.sqlite.relations import SQLiteRelations
from sweeper.db.dialects.sqlite.rows import SQLiteRows
from sweeper.db.dialects.sqlite.schema_editor import SQLiteSchemaEditor
from sweeper.db.dialects.sqlite.script import SQLiteScript
from sweeper.db.dialects.sqlite.server import SQLiteServer
from sweeper.db.dialects.sqlite.side_effects import SQLiteSideEffects
from sweeper.db.dialects.sqlite.space import SQLiteStorage
from sweeper.db.dialects.sqlite.syntax import SYNTAX
from sweeper.db.dialects.sqlite.traces import SQLiteTraces
from sweeper.db.dialects.sqlite.values import SQLiteValues
from sweeper.db.protocols import DatabaseLike


class SQLite(
    SQLiteConnections,
    SQLiteCatalog,
    SQLiteRelations,
    SQLiteValues,
    SQLiteRows,
    SQLiteSideEffects,
    SQLiteServer,
):
    """A database in a file. It has one writer at a time, and any column can hold any value."""

    backend = SQLITE
    file_suffixes = ("", "-wal", "-shm", "-journal")
    syntax = SYNTAX
    storage = SQLiteStorage()
    traces = SQLiteTraces()
    schema_editor = SQLiteSchemaEditor
    script = SQLiteScript

    def partitioner(self, database: DatabaseLike) -> None:
        return None


DIALECT = SQLite()

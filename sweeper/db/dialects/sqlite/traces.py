"""Deleted values in a SQLite file: in its free space, its log, its statistics and its indexes."""

from collections.abc import Iterable, Sequence

import sqlalchemy as sa

from sweeper.db.dialects.traces import Traces
from sweeper.db.protocols import DatabaseLike, TableLike
from sweeper.db.sql import execute
from sweeper.db.table_info import quoted
from sweeper.errors import Locked, SweeperError, TimedOut

_PIN = "sweeper_keeps_rowids_"
_PINS = sa.text(f"SELECT name FROM sqlite_master WHERE type = 'index' AND name GLOB '{_PIN}*'")
# The tables whose rows VACUUM would renumber, each with one of its columns.
_UNPINNED = sa.text("""
SELECT t.name, (SELECT name FROM pragma_table_info(t.name)) FROM sqlite_master t
WHERE type = 'table' AND rootpage > 0 AND t.name NOT GLOB 'sqlite_*'
    AND NOT EXISTS (SELECT 1 FROM pragma_index_list(t.name))
    AND NOT EXISTS (SELECT 1 FROM pragma_table_info(t.name) WHERE pk)""")
_FULL_TEXT = sa.text(
    "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage = 0"
    " AND lower(sql) GLOB '*using*fts[345][ (]*'"
)
_HAS_SAMPLES = sa.text("SELECT 1 FROM sqlite_master WHERE name = 'sqlite_stat4'")


class SQLiteTraces(Traces):
    def overwrite_deleted(self, db: sa.Connection) -> None:
        execute(db, "PRAGMA secure_delete = ON")

    def remove_large_objects(self, db: sa.Connection, numbers: Iterable[int]) -> int:
        return 0

    def clear(self, database: DatabaseLike, tables: Sequence[TableLike], vacuum: bool) -> list[str]:
        def rebuild(db: sa.Connection) -> None:
            self.overwrite_deleted(db)
            # A full-text index keeps a deleted row's words until its segments are merged.
            for name in map(quoted, db.scalars(_FULL_TEXT).all()):
                execute(db, f"INSERT INTO {name} ({name}) VALUES ('optimize')")
            if db.scalar(_HAS_SAMPLES):
                for table in tables:
                    db.execute(sa.text("DELETE FROM sqlite_stat4 WHERE tbl = :t"), _name(table))
                    execute(db, f"ANALYZE {table.qualified}")

        database.write(rebuild)
        if vacuum:
            _vacuum(database)
        self.clear_log(database)
        return [] if vacuum else ["older copies in the file's free space, until VACUUM is run"]

    def is_sampled(self, database: DatabaseLike, table: TableLike, column: str, text: str) -> bool:
        return False  # `clear` leaves none

    def clear_log(self, database: DatabaseLike) -> None:
        def checkpoint(db: sa.Connection) -> None:
            if db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]:
                raise Locked(
                    f"{database.url}: an open transaction keeps its WAL from being emptied"
                )

        database.read(checkpoint)


def _vacuum(database: DatabaseLike) -> None:
    """Rewrite the file, which drops the copies that the application's own writes have left.

    VACUUM renumbers the rows of a table with no key and no index, and the application may rely on
    those numbers. So each such table has an empty index meanwhile.
    """

    def pin(db: sa.Connection) -> None:
        for table, column in db.execute(_UNPINNED).all():
            on = f"{quoted(table)} ({quoted(column)})"
            execute(db, f"CREATE INDEX {quoted(_PIN + table)} ON {on} WHERE 0")

    def unpin(db: sa.Connection) -> None:
        for name in db.scalars(_PINS).all():
            execute(db, f"DROP INDEX {quoted(name)}")

    database.write(pin)
    try:
        database.read(lambda db: execute(db, "VACUUM"))  # `read` begins no transaction
    except TimedOut as error:
        raise SweeperError(
            f"VACUUM of {error}; raise `statement_timeout`, or set vacuum = false"
        ) from None
    finally:
        database.write(unpin)


def _name(table: TableLike) -> dict[str, str]:
    return {"t": table.info.name}

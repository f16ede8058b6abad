"""What SQLite uses in place of a server: the host's clock and the file's lock."""

from datetime import UTC, datetime, timedelta
from os.path import realpath

import sqlalchemy as sa

from sweeper.db.dialects.base import Dialect
from sweeper.db.dialects.indexes import Index
from sweeper.db.protocols import DatabaseLike
from sweeper.errors import SweeperError


class SQLiteServer(Dialect):
    def identity(self, database: DatabaseLike) -> object:
        return realpath(database.url.address)

    def replica_lag(self, database: DatabaseLike) -> float:
        raise SweeperError("SQLite has no replicas")

    def now(self, db: sa.Connection) -> datetime:
        return datetime.now(UTC)

    def limit_idle(self, db: sa.Connection, timeout: timedelta) -> None:
        """Nothing can end another process's transaction."""

    def lock_migrations(self, db: sa.Connection) -> None:
        """A write transaction has locked the whole file already."""

    def indexes(self, db: sa.Connection, name: str) -> list[Index]:
        return []

    def is_autovacuuming(self, database: DatabaseLike) -> bool:
        return False

    def unblock_readers(self, database: DatabaseLike) -> None:
        def switch(db: sa.Connection) -> None:
            db.exec_driver_sql("PRAGMA journal_mode = WAL").all()

        # `read` retries too, but workers that start together can outlast one round of tries.
        database.options.retry(lambda: database.read(switch))

"""What other PostgreSQL sessions are doing to tables: building indexes, and vacuuming."""

import sqlalchemy as sa

from sweeper.db.dialects.base import Dialect
from sweeper.db.dialects.indexes import Index
from sweeper.db.protocols import DatabaseLike
from sweeper.errors import Locked

_TABLE = """
coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = to_regclass(:name)), to_regclass(:name))
"""
_INDEXES = sa.text(f"""
SELECT indexrelid::int8, relname::text, relnamespace::regnamespace || '.' || quote_ident(relname),
    pg_get_indexdef(indexrelid), indisvalid
FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indrelid = {_TABLE} AND relkind = 'i'
""")
# A concurrent build holds this lock from start to end. Unlike its progress, any role can see that.
# Autovacuum takes the lock too, and has no user.
_MAINTAINERS = """
SELECT min(pid) FROM pg_locks JOIN pg_stat_get_activity(NULL) USING (pid)
WHERE mode = 'ShareUpdateExclusiveLock' AND pid <> pg_backend_pid()
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
_BUILDER = sa.text(f"{_MAINTAINERS} AND usesysid IS NOT NULL AND relation = {_TABLE}")
_AUTOVACUUM = sa.text(f"{_MAINTAINERS} AND usesysid IS NULL")


class PostgresMaintenance(Dialect):
    def indexes(self, db: sa.Connection, name: str) -> list[Index]:
        # Before and after, since a build may end or begin while the catalog is read.
        _require_no_builder(db, name)
        found = [Index(*row) for row in db.execute(_INDEXES, {"name": name})]
        _require_no_builder(db, name)
        return found

    def is_autovacuuming(self, database: DatabaseLike) -> bool:
        return database.value(_AUTOVACUUM) is not None


def _require_no_builder(db: sa.Connection, name: str) -> None:
    db.execute(sa.select(sa.func.pg_stat_clear_snapshot()))
    if pid := db.scalar(_BUILDER, {"name": name}):
        raise Locked(f"another session (pid {pid}) is building an index on {name}, or vacuuming it")

"""A PostgreSQL server's identity, replicas, clock and locks."""

import math
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from sweeper.db.dialects.base import Dialect
from sweeper.db.protocols import DatabaseLike
from sweeper.errors import SweeperError

_MIGRATION_LOCK = 0x5357_4545_5045_52  # "SWEEPER"
# The same under any role, host name or pooler.
_IDENTITY = sa.text(
    "SELECT extract(epoch FROM pg_postmaster_start_time()) || ' ' || current_database()"
)
# `replay_lag` keeps its last value for a while, so a replica that has everything counts as zero.
_REPLICA_LAG = sa.text("""
SELECT count(*), count(state), max(CASE WHEN replay_lsn >= pg_current_wal_flush_lsn() THEN 0
    WHEN replay_lsn IS NOT NULL THEN coalesce(extract(epoch FROM replay_lag), 0) END)
FROM pg_stat_replication
""")


class PostgresServer(Dialect):
    def identity(self, database: DatabaseLike) -> object:
        return database.value(_IDENTITY)

    def replica_lag(self, database: DatabaseLike) -> float:
        with database.transaction(write=False) as db:
            connected, visible, lag = db.execute(_REPLICA_LAG).one()
        if visible < connected:
            raise SweeperError(f"the role needs pg_monitor to see the replicas of {database.url}")
        if lag is None:
            raise SweeperError(f"no replica is connected to {database.url}")
        return float(lag)

    def now(self, db: sa.Connection) -> datetime:
        # now() would stand still while the transaction waits for a lock.
        moment: datetime = db.execute(sa.select(sa.func.clock_timestamp())).scalar_one()
        return moment.astimezone(UTC)

    def limit_idle(self, db: sa.Connection, timeout: timedelta) -> None:
        limit = f"{math.ceil(timeout.total_seconds() * 1000)}ms"
        db.execute(
            sa.select(sa.func.set_config("idle_in_transaction_session_timeout", limit, True))
        )

    def lock_migrations(self, db: sa.Connection) -> None:
        db.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))

    def unblock_readers(self, database: DatabaseLike) -> None:
        """They never wait for each other."""

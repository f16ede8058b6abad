"""A PostgreSQL server's identity, replicas, clock and locks."""

import math
import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa

from sweeper.db.dialects.base import Dialect
from sweeper.db.protocols import DatabaseLike
from sweeper.errors import SweeperError

_MIGRATION_LOCK = 0x5357_4545_5045_52  # "SWEEPER"
# The same under any role, host name or pooler.
_IDENTITY = sa.text(
    "SELECT extract(epoch FROM pg_postmaster_start_time()) || ' ' || current_database()"
)
# `replay_lag` changes only when a replica replies, so it is nothing for one that has everything,
# and too little for one that has gone quiet. A logical consumer is no replica.
_REPLICAS = sa.text("""
SELECT pid, reply_time, state IS NOT NULL AS visible, replay_lsn IS NOT NULL AS replays,
    replay_lsn < pg_current_wal_flush_lsn() AS behind,
    coalesce(extract(epoch FROM replay_lag), 0) AS lag,
    greatest(extract(epoch FROM clock_timestamp() - reply_time), 0) AS silence
FROM pg_stat_replication
WHERE NOT EXISTS (SELECT FROM pg_replication_slots WHERE active_pid = pid AND slot_type = 'logical')
""")
# Seconds. A replica of an idle server is silent too, but replies this soon after a write.
_REPLY_WITHIN, _POLL = 0.5, 0.02


class PostgresServer(Dialect):
    def identity(self, database: DatabaseLike) -> object:
        return database.value(_IDENTITY)

    def replica_lag(self, database: DatabaseLike) -> float:
        with database.transaction(write=False) as db:
            replicas = db.execute(_REPLICAS).all()
            quiet, deadline = _quiet(replicas), time.monotonic() + _REPLY_WITHIN
            while quiet and time.monotonic() < deadline:
                time.sleep(_POLL)
                replicas = db.execute(_REPLICAS).all()
                quiet &= _quiet(replicas)
        if not all(replica.visible for replica in replicas):
            raise SweeperError(f"the role needs pg_monitor to see the replicas of {database.url}")
        if not any(replica.replays for replica in replicas):
            raise SweeperError(f"no replica is connected to {database.url}")
        lags = [
            float(each.lag) + (float(each.silence) if (each.pid, each.reply_time) in quiet else 0)
            for each in replicas
            if each.behind
        ]
        return max(lags, default=0)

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


def _quiet(replicas: Sequence[sa.Row[Any]]) -> set[tuple[int, object]]:
    """The last reply of each replica that is behind and has not replied lately."""
    return {
        (r.pid, r.reply_time) for r in replicas if r.behind and float(r.silence) > _REPLY_WITHIN
    }

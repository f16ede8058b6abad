"""Leases: who may work on a shard of a job.

- A lease is a row. It is live while it names a run and has not expired by the database's clock.
- Taking one needs the job's lock, and raises the generation.
- Its holder writes to the state only after `confirm`, in the same transaction.
- One that has expired is never renewed, even if nobody has taken it since.
"""

from datetime import datetime, timedelta

import msgspec
import sqlalchemy as sa

from sweeper.errors import PassFailed
from sweeper.state.database import Tx, matching
from sweeper.state.shards import Shard
from sweeper.state.tables import leases

_LONGEST_IDLE = timedelta(seconds=10)


class LeaseLost(PassFailed):
    """The lease has expired, so the pass may write nothing more."""

    def __init__(self) -> None:
        super().__init__("the lease ran out before the pass finished")


class Lease(msgspec.Struct, frozen=True):
    """One run's right to work on a shard of a job, until it expires."""

    job: str
    shards: int
    shard: int
    generation: int
    run_id: str
    expires_at: datetime
    destroying: bool | None = None  # set by a pass that destroys only as a part of its work

    @property
    def part(self) -> Shard:
        return Shard(self.shard, self.shards)


def held(tx: Tx, job: str | None = None) -> list[Lease]:
    """The leases that name a run, whether or not they have expired."""
    query = leases.select().where(matching(leases, job=job), leases.c.run_id.is_not(None))
    return tx.all(query, Lease)


def live(tx: Tx, job: str | None = None) -> list[Lease]:
    return [lease for lease in held(tx, job) if lease.expires_at > tx.now]


def ignoring_legal_holds(tx: Tx) -> list[Lease]:
    """The live leases that a release with no legal holds has taken."""
    older = leases.select().where(leases.c.bound_generation.is_distinct_from(leases.c.generation))
    return tx.all(older.where(leases.c.run_id.is_not(None), leases.c.expires_at > tx.now), Lease)


def take(tx: Tx, job: str, shard: Shard, run_id: str, term: timedelta) -> Lease:
    last = tx.scalar(sa.select(leases.c.generation).where(matching(leases, **shard.key(job))))
    lease = Lease(job, shard.of, shard.number, (last or 0) + 1, run_id, tx.now + term)
    tx.put(leases, [msgspec.structs.asdict(lease) | {"bound_generation": lease.generation}])
    return lease


def confirm(tx: Tx, lease: Lease, *, lock: bool = True) -> None:
    """Raise unless the lease is live. With `lock` it cannot change hands before the commit."""
    query = sa.select(leases.c.expires_at).where(_same(lease))
    expires_at = tx.scalar(query.with_for_update() if lock else query)
    if expires_at is None or expires_at <= tx.now:
        raise LeaseLost
    if lock:
        # If the holder freezes before its commit, the server rolls it back as the lease ends.
        tx.dialect.limit_idle(tx.connection, min(expires_at - tx.now, _LONGEST_IDLE))


def renew(tx: Tx, lease: Lease, term: timedelta) -> None:
    confirm(tx, lease)
    tx.execute(leases.update().where(_same(lease)).values(expires_at=tx.now + term))


def mark_destroying(tx: Tx, lease: Lease) -> None:
    tx.execute(leases.update().where(_same(lease)).values(destroying=True))


def release(tx: Tx, lease: Lease) -> None:
    tx.execute(leases.update().where(_same(lease)).values(run_id=None, expires_at=tx.now))


def free_since(tx: Tx, job: str) -> dict[Shard, datetime]:
    """When each shard's lease ended, or will unless it is renewed."""
    rows = tx.execute(leases.select().where(leases.c.job == job))
    return {Shard(row.shard, row.shards): row.expires_at for row in rows}


def revoke(tx: Tx, lease: Lease) -> bool:
    """Free an expired lease, unless its holder's renewal got in first."""
    expired = leases.update().where(_same(lease), leases.c.expires_at <= tx.now)
    return tx.execute(expired.values(run_id=None)).rowcount == 1


def _same(lease: Lease) -> sa.ColumnElement[bool]:
    key = lease.part.key(lease.job)
    return matching(leases, **key, generation=lease.generation, run_id=lease.run_id)

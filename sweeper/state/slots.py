"""Slots: how far each shard of a job has got through its schedule."""

from datetime import datetime

import sqlalchemy as sa

from sweeper.state.database import Tx, matching
from sweeper.state.jobs import Listing
from sweeper.state.shards import Shard
from sweeper.state.tables import slots


def next_due(tx: Tx, job: Listing, shard: Shard) -> datetime | None:
    """The first slot not yet taken. It lies in the past while the shard is due."""
    if job.schedule is None or job.since is None:
        return None
    taken = tx.scalar(sa.select(slots.c.taken).where(matching(slots, **shard.key(job.name))))
    if taken is None:  # a new number of shards carries on from the old one
        others = (slots.c.job == job.name) & (slots.c.shards != shard.of)
        taken = tx.scalar(sa.select(sa.func.max(slots.c.taken)).where(others))
    first = job.schedule.first(job.since)
    return first if taken is None else max(first, job.schedule.after(taken))


def due(tx: Tx, job: Listing, shard: Shard) -> datetime | None:
    """The slot to run now, if any. Those missed before it collapse into it."""
    earliest = next_due(tx, job, shard)
    if job.schedule is None or earliest is None or earliest > tx.now:
        return None
    return max(earliest, job.schedule.latest(tx.now))


def is_unfinished(tx: Tx, job: str, shard: Shard) -> bool:
    return bool(tx.scalar(sa.select(slots.c.unfinished).where(matching(slots, **shard.key(job)))))


def take(tx: Tx, job: str, shard: Shard, slot: datetime | None) -> None:
    """Use up `slot`, or with None the claim to a follow-up."""
    tx.put(slots, [{**shard.key(job), "unfinished": False} | ({"taken": slot} if slot else {})])


def mark_unfinished(tx: Tx, job: Listing, covered: Shard) -> None:
    """Have the workers follow up on what a pass left, without waiting for the next slot."""
    left = [shard for shard in Shard.every(job.shards) if shard.overlaps(covered)]
    tx.put(slots, [{**shard.key(job.name), "unfinished": True} for shard in left])

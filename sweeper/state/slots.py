"""Slots: how far each shard of a job has got through its schedule."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from sweeper.config.schedule import Schedule
from sweeper.state import runs
from sweeper.state.database import Tx, matching
from sweeper.state.jobs import JobRecord
from sweeper.state.shards import Shard
from sweeper.state.tables import slots


def next_due(tx: Tx, job: JobRecord) -> dict[Shard, datetime]:
    """Each shard's first slot not yet taken. It lies in the past while the shard is due."""
    return _next_due(tx, job, _taken(tx, job.name)[job.name]) if job.schedule else {}


def _taken(tx: Tx, job: str | None) -> defaultdict[str, dict[Shard, datetime]]:
    """The last slot that each shard took, by job."""
    query = slots.select().where(matching(slots, job=job), slots.c.taken.is_not(None))
    found: defaultdict[str, dict[Shard, datetime]] = defaultdict(dict)
    for row in tx.execute(query):
        found[row.job][Shard(row.shard, row.shards)] = row.taken
    return found


def _next_due(tx: Tx, job: JobRecord, recorded: dict[Shard, datetime]) -> dict[Shard, datetime]:
    if job.schedule is None or job.since is None:
        return {}
    taken: dict[int, dict[int, datetime]] = defaultdict(dict)
    for shard, slot in recorded.items():
        if not _is_far_ahead(tx, job.schedule, slot):
            taken[shard.of][shard.number] = slot
    # A slot that every shard took is over, whatever their number was then.
    over = [min(times.values()) for of, times in taken.items() if len(times) == of]
    first = job.schedule.first(job.since)
    if _is_far_ahead(tx, job.schedule, job.since):
        first = job.schedule.latest(tx.now)
    due = {}
    for shard in Shard.every(job.shards):
        last = max(filter(None, [*over, taken[shard.of].get(shard.number)]), default=None)
        due[shard] = first if last is None else max(first, job.schedule.after(last))
    return due


def _is_far_ahead(tx: Tx, schedule: Schedule, recorded: datetime) -> bool:
    """Whether the clock has been set back by more than a slot. Waiting for it would stall a job."""
    return recorded > tx.now and recorded > schedule.after(tx.now)


def first_due(tx: Tx, jobs: Sequence[JobRecord]) -> dict[str, datetime | None]:
    """Each job's first slot not yet taken, or when a follower's oldest waiting run was queued."""
    taken = _taken(tx, None)
    queued = runs.queued_since(tx)
    return {
        job.name: queued.get(job.name)
        if job.follows
        else min(_next_due(tx, job, taken[job.name]).values(), default=None)
        for job in jobs
    }


def unfinished(tx: Tx, job: str) -> dict[Shard, str | None]:
    """The shards that are owed a follow-up, each with the run that left it so."""
    query = slots.select().where(slots.c.job == job, slots.c.unfinished)
    return {Shard(row.shard, row.shards): row.left_by for row in tx.execute(query)}


def take(tx: Tx, job: str, shard: Shard, slot: datetime | None) -> None:
    """Use up `slot`, or with None the follow-up."""
    tx.put(slots, [{**shard.key(job), "unfinished": False} | ({"taken": slot} if slot else {})])


def mark_unfinished(tx: Tx, job: JobRecord, covered: Shard, run_id: str | None) -> None:
    """Have the workers follow up on what a pass left, without waiting for the next slot."""
    left = [shard for shard in Shard.every(job.shards) if shard.overlaps(covered)]
    tx.put(
        slots, [{**shard.key(job.name), "unfinished": True, "left_by": run_id} for shard in left]
    )


def inherit(tx: Tx, job: JobRecord) -> None:
    """Take on the follow-ups that were owed under another number of shards."""
    for shard, run_id in unfinished(tx, job.name).items():
        if shard.of != job.shards:
            take(tx, job.name, shard, None)
            mark_unfinished(tx, job, shard, run_id)

"""Whose turn it is: the run that a worker should start next on a shard of a job."""

from datetime import timedelta

from sweeper.engine.requests import Request
from sweeper.state import jobs, leases, runs, slots, workers
from sweeper.state.database import Tx
from sweeper.state.jobs import Listing
from sweeper.state.runs import Run
from sweeper.state.shards import Shard

# How long a due shard is left to its home worker, which looks every second, before any takes it.
_HEAD_START = timedelta(seconds=2)


def next_run(tx: Tx, job: Listing, shard: Shard, worker: str, *, lock: bool) -> Run | None:
    """Whoever waits at a terminal goes first, then the queue, then the schedule."""
    if jobs.is_awaited(tx, job.name):
        return None
    for queued in runs.queue(tx, job.name, 1, lock=lock):
        return queued
    known = jobs.get(tx, job.name)
    job.since = known.since if known else None
    slot = slots.due(tx, job, shard)
    if slot is None and not slots.is_unfinished(tx, job.name, shard):
        return None
    if shard.of > 1 and _is_left_to_another(tx, job, shard, worker):
        return None
    trigger = "schedule" if slot else "follow-up"
    request = Request(trigger=trigger, actor=worker, slot=slot, shard=shard.number, shards=shard.of)
    return request.run(job, tx.now)


def _is_left_to_another(tx: Tx, job: Listing, shard: Shard, worker: str) -> bool:
    serving = {other.id for other in workers.alive(tx) if job.name in other.jobs}
    if shard.home(job.name, list(serving | {worker})) == worker:
        return False
    due = slots.next_due(tx, job, shard)
    times = [due if due and due <= tx.now else None, leases.free_since(tx, job.name, shard)]
    return any(time and tx.now - time < _HEAD_START for time in times)

"""Decides which pass of a job comes next, and gives it the lease."""

from datetime import datetime, timedelta

from sweeper.engine import following, incidents, lineage
from sweeper.engine.holds import checks
from sweeper.engine.holds.checks import Readings
from sweeper.engine.requests import LONGEST_QUEUE, Request
from sweeper.state import health, jobs, leases, pauses, runs, slots, unit_failures, workers
from sweeper.state.database import Tx
from sweeper.state.jobs import JobRecord
from sweeper.state.leases import Lease
from sweeper.state.runs import Run
from sweeper.state.shards import Shard

# How long a due shard is left to its home worker, which looks every second, before any takes it.
_HEAD_START = timedelta(seconds=2)


def next_runs(tx: Tx, job: JobRecord, worker: str, readings: Readings, *, lock: bool) -> list[Run]:
    """The runs that a worker should start: none while a manual run waits, else a request, else
    the due slots. A held request that need not wait is returned, to end as `held`; a held slot
    stays due.
    """
    if jobs.is_awaited(tx, job.name):
        return []
    for request in runs.queue(tx, job.name, LONGEST_QUEUE):
        if not _must_wait(tx, job, request, readings):
            run = runs.get(tx, request.id, lock=True) if lock else request
            if run and run.outcome == "queued":  # it may have been cancelled just now
                return [run]
    due = _due(tx, job)
    if not due:
        return []
    ready = [_run(tx, job, shard, due[shard], worker) for shard in _open_to(tx, job, due, worker)]
    held = ready and checks.find(tx, job, ready[0], pauses.in_force(tx), readings)
    return [] if held else ready


def _must_wait(tx: Tx, job: JobRecord, run: Run, readings: Readings) -> bool:
    """Whether a queued run stays queued: a follower's for any hold, an approval's for `hours`."""
    if not run.automatic or job.mode == "off":
        return False
    found = checks.find(tx, job, run, pauses.in_force(tx), readings)
    if run.trigger == "follows":
        return bool(found) or following.is_reserved(tx, run)
    return any(hold.name == "hours" for hold in found)


def conflicting_lease(tx: Tx, job: str, shard: Shard) -> Lease | None:
    """The lease that keeps a pass off `shard`. The caller holds the job's lock."""
    return next((lease for lease in leases.held(tx, job) if lease.part.overlaps(shard)), None)


def start(tx: Tx, run: Run, term: timedelta) -> Lease:
    """Record the run as running, before any of its work is done."""
    run.outcome, run.started_at = "running", tx.now
    runs.save(tx, run)
    return leases.take(tx, run.job, run.part, run.id, term)


def mark_lost(tx: Tx, job: str) -> list[Run]:
    """Take the job's lock, and record as lost its runs whose leases have run out."""
    record = jobs.lock(tx, job)
    lost = []
    for lease in leases.held(tx, job):
        if leases.revoke(tx, lease) and (run := runs.get(tx, lease.run_id)):
            unit_failures.blame_attempts(tx, job, run.id)
            run.more = not record.once_per_slot
            lost.append(runs.end(tx, run, "lost", "its process stopped renewing the lease"))
            continue_in_next_pass(tx, run)
            if run.whole:
                health.completes_round(tx, run, succeeded=False)
    for run in lost:
        incidents.after_pass(tx, run)
    return lost


def continue_in_next_pass(tx: Tx, run: Run) -> None:
    """Have the workers follow up on a run, unless it was manual, not whole or cancelled.

    A job that runs once a slot is never followed up. Its runs have no `more`.
    """
    job = jobs.get(tx, run.job)  # in a rollout, its shards may no longer be this worker's
    asked_for = run.trigger == "manual" or not run.whole
    if job and run.more and not asked_for and not runs.canceller(tx, run.id):
        slots.mark_unfinished(tx, job, run.part, run.id)


def _due(tx: Tx, job: JobRecord) -> dict[Shard, datetime | None]:
    """Since when each shard has been due, or None for one that is only to be followed up."""
    known = jobs.get(tx, job.name)
    job.since = known.since if known else None
    left = {shard: None for shard in slots.unfinished(tx, job.name) if shard.of == job.shards}
    return {**left, **{s: time for s, time in slots.next_due(tx, job).items() if time <= tx.now}}


def _open_to(tx: Tx, job: JobRecord, due: dict[Shard, datetime | None], worker: str) -> list[Shard]:
    """The free due shards that are this worker's, or that their own worker has left."""
    live = leases.live(tx, job.name)
    free = [shard for shard in due if not any(lease.part.overlaps(shard) for lease in live)]
    if job.shards == 1 or not free:
        return free
    serving = list({worker} | {other.id for other in workers.alive(tx) if job.name in other.jobs})
    freed = leases.free_since(tx, job.name)

    def has_waited(shard: Shard) -> bool:
        return all(tx.now - time >= _HEAD_START for time in (due[shard], freed.get(shard)) if time)

    return [s for s in free if s.home(job.name, serving) == worker or has_waited(s)]


def _run(tx: Tx, job: JobRecord, shard: Shard, since: datetime | None, worker: str) -> Run:
    """The run for a due shard. Missed slots collapse into the latest."""
    slot = max(since, job.schedule.latest(tx.now)) if since and job.schedule else None
    trigger = "schedule" if slot else "follow-up"
    request = Request(trigger=trigger, actor=worker, slot=slot, shard=shard.number, shards=shard.of)
    left_by = None if slot else slots.unfinished(tx, job.name).get(shard)
    if cause := left_by and runs.get(tx, left_by):
        request = request.within(lineage.after(cause))
    return request.run(job, tx.now)

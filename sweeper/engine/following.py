"""`follows`: an `ok` pass queues a run of each job that follows it, as a request would."""

import msgspec

from sweeper.engine import lineage
from sweeper.engine.job import Job
from sweeper.engine.requests import LONGEST_QUEUE, Request
from sweeper.state import health, holds, jobs, parents, pauses, runs, workers
from sweeper.state.database import Tx
from sweeper.state.jobs import JobRecord
from sweeper.state.runs import Run

# For a follower that is slower than the job it follows, or that no worker serves.
_MOST_WAITING = 10


def register(tx: Tx, job: Job) -> None:
    """Record a job that is run by hand, and its followers, which no worker may have seen."""
    for name, each in sorted(job.configured.items()):  # in one order, to lock without deadlock
        if job.name in (name, each.settings.follows):
            jobs.register(tx, each.record())


def after_pass(tx: Tx, job: Job, run: Run) -> None:
    """Queue the followers in the transaction that ends a whole pass, and note that in its run."""
    # Their locks also make shards that end together take turns, so that the last sees the rest.
    known = jobs.lock_followers(tx, job.name)
    followers = [each for each in known if each.served or each.name in job.configured]
    if followers and health.completes_round(tx, run, succeeded=run.outcome == "ok"):
        run.notes += [_queue(tx, follower, run) for follower in followers]
        runs.save(tx, run)


def _queue(tx: Tx, follower: JobRecord, cause: Run) -> str:
    """Queue a run of the follower unless enough are waiting, and say which it was."""
    name, waiting = follower.name, queued(tx, follower.name)
    held = holds.from_state(tx, follower, pauses.in_force(tx)) + holds.measured(tx, name)
    is_held = any(hold.name != "start_delay" for hold in held)
    same_work = any(run.root_request_key == cause.root_request_key for run in waiting)
    if same_work or len(waiting) >= (1 if is_held else _MOST_WAITING):
        return f"{name} follows it, in run {waiting[-1].id}, which was queued already"
    request = Request(trigger="follows", actor=cause.job).within(lineage.after(cause))
    said = f"{name} follows it, in run {runs.add(tx, request.run(follower, tx.now)).id}"
    if cause.parent or any(name in worker.jobs for worker in workers.alive(tx)):
        return said
    return f"{said}, which waits for a worker or for `sweeper run {name}`"


def queued(tx: Tx, job: str, *, lock: bool = False) -> list[Run]:
    """The job's runs that `follows` has queued, oldest first."""
    requests = runs.queue(tx, job, LONGEST_QUEUE + _MOST_WAITING, lock=lock)
    return [run for run in requests if run.trigger == "follows"]


def is_reserved(tx: Tx, run: Run) -> bool:
    """Whether a `sweeper run` of several jobs queued it, and may yet come to it."""
    cause = runs.get(tx, run.caused_by) if run.trigger == "follows" and run.caused_by else None
    return bool(cause and cause.parent and cause.parent in parents.live(tx))


def take_over(tx: Tx, job: Job, run: Run) -> Run:
    """A follower's manual pass becomes its queued run, if it has one, so that it runs once."""
    if not (job.settings.follows and run.trigger == "manual" and run.shards == 1):
        return run
    if run.narrowed or not (waiting := queued(tx, job.name, lock=True)):
        return run
    newest = waiting[-1]
    return msgspec.structs.replace(
        run,
        id=newest.id,
        requested_at=newest.requested_at,
        root_request_key=newest.root_request_key,
        caused_by=newest.caused_by,
    )


def refusal(tx: Tx, job: Job, run: Run) -> str | None:
    """Why a follower may not have its turn in a `sweeper run` of several jobs."""
    leader = job.settings.follows
    last = runs.last_child(tx, run.parent, leader) if leader and run.parent else None
    return f"follows: {leader} ended {last.outcome}" if last and last.outcome != "ok" else None

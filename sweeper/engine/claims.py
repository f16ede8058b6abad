"""Claims: the transactions that give a pass its lease, and that bury passes which died."""

from datetime import timedelta

from sweeper.engine import incidents
from sweeper.state import jobs, leases, runs, slots, unit_failures
from sweeper.state.database import Tx
from sweeper.state.leases import Lease
from sweeper.state.runs import Run
from sweeper.state.shards import Shard


def rival(tx: Tx, job: str, shard: Shard) -> Lease | None:
    """The lease that stands in the way of a pass on `shard`. Needs the job's lock."""
    return next((lease for lease in leases.held(tx, job) if lease.part.overlaps(shard)), None)


def start(tx: Tx, run: Run, term: timedelta) -> Lease:
    """Record the run as running, before any of its work is done."""
    run.outcome, run.started_at = "running", tx.now
    runs.save(tx, run)
    return leases.take(tx, run.job, run.part, run.id, term)


def mark_lost(tx: Tx, job: str) -> list[Run]:
    """Take the job's lock, and record as lost its runs whose leases have run out."""
    jobs.lock(tx, job)
    lost = []
    for lease in leases.held(tx, job):
        if leases.revoke(tx, lease) and (run := runs.get(tx, lease.run_id)):
            unit_failures.blame_attempts(tx, job, run.id)
            run.more = True
            lost.append(runs.end(tx, run, "lost", "its process stopped renewing the lease"))
            continue_in_next_pass(tx, run)
    for run in lost:
        incidents.after(tx, run)
    return lost


def continue_in_next_pass(tx: Tx, run: Run) -> None:
    """Leave what a run did not finish to the workers, if it was theirs, whole and not cancelled."""
    job = jobs.get(tx, run.job)  # in a rollout, its shards may no longer be this worker's
    if job and run.whole and run.trigger != "manual" and not runs.canceller(tx, run.id):
        slots.mark_unfinished(tx, job, run.part, run.id)

"""Keeps the state from growing without end."""

from sweeper.engine import vigil
from sweeper.engine.requests import LONGEST_QUEUE
from sweeper.state import (
    attachments,
    deliveries,
    holds,
    incidents,
    jobs,
    parents,
    pauses,
    runs,
    workers,
)
from sweeper.state.database import State


def tidy(state: State) -> bool:
    """One bounded round of pruning. False if it should be called again soon."""
    with state.write() as tx:
        workers.prune(tx)
        pauses.prune(tx)
        holds.prune(tx)
        parents.bury(tx)
        vigil.watch_pauses(tx)
        if alive := workers.alive(tx):
            for job in jobs.retire_all_but(tx, {job for worker in alive for job in worker.jobs}):
                vigil.dismiss(tx, job)
                for request in runs.queue(tx, job, LONGEST_QUEUE, lock=True):
                    runs.end(tx, request, "held", "no worker serves this job any more")
        names = jobs.names(tx)
    with state.write() as tx:
        pruned = deliveries.prune(tx, tx.now - state.settings.keep_runs)
        pruned += incidents.prune(tx, tx.now - state.settings.keep_runs)
    for job in [*names, runs.NO_JOB]:
        with state.write() as tx:
            pruned += runs.prune(tx, job, tx.now - state.settings.keep_runs)
    with state.write() as tx:
        attachments.prune(tx)
    return not pruned

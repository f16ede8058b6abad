"""Keeps the state from growing without end."""

from sweeper.engine import failing
from sweeper.engine.approvals import decisions
from sweeper.engine.incidents import dismiss, watch_pauses
from sweeper.engine.requests import LONGEST_QUEUE
from sweeper.state import (
    actions,
    approvals,
    attachments,
    deliveries,
    holds,
    incidents,
    jobs,
    parents,
    pauses,
    runs,
    unit_failures,
    workers,
)
from sweeper.state.database import State, Tx

_FULL_BATCH = 500  # the smallest of those that are pruned in


def tidy(state: State) -> bool:
    """A worker's round: prune, and look for overdue jobs. False if there is more to prune."""
    is_pruned = prune(state)
    failing.watch(state)
    return is_pruned


def prune(state: State) -> bool:
    """One bounded round of pruning. False if it should be called again soon."""
    with state.write() as tx:
        workers.prune(tx)
        pauses.prune(tx)
        holds.prune(tx)
        parents.mark_lost(tx)
        watch_pauses(tx)
        if alive := workers.alive(tx):
            for job in jobs.retire_all_but(tx, {job for worker in alive for job in worker.jobs}):
                _retire(tx, job)
        names = jobs.names(tx)
    with state.write() as tx:
        before = state.settings.keep_runs.before(tx.now)
        pruned = [each(tx, before) for each in (actions.prune, deliveries.prune, incidents.prune)]
    for job in [*names, runs.NO_JOB]:
        with state.write() as tx:
            pruned.append(runs.prune(tx, job, before))
    with state.write() as tx:
        attachments.prune(tx)
    return max(pruned) < _FULL_BATCH


def _retire(tx: Tx, job: str) -> None:
    """End all that waits on a job which has left the workers' config."""
    for approval in approvals.live(tx, job):
        decisions.withdraw(tx, approval.id, "the job has left the config")
    unit_failures.forget(tx, job, [failure.unit for failure in unit_failures.of(tx, job)])
    dismiss(tx, job)
    for request in runs.queue(tx, job, LONGEST_QUEUE, lock=True):
        runs.end(tx, request, "held", "no worker serves this job any more")

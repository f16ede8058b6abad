"""Lets a pass take another job's lease, to change what belongs to that job."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from sweeper.engine import scheduling
from sweeper.engine.context import Pass
from sweeper.engine.job import Job
from sweeper.engine.job_state import JobState
from sweeper.engine.lease import LeaseKeeper
from sweeper.errors import PassFailed
from sweeper.state import jobs, leases
from sweeper.state.leases import Lease
from sweeper.state.shards import Shard

_POLL = 0.2
_YIELD_FOR = timedelta(seconds=3)


@contextmanager
def borrowing(sweep: Pass, job: Job) -> Iterator[Pass]:
    """The pass as one of `job`, which may write that job's records but only read its databases.

    It waits for the job's lease, which a running pass gives up at its next batch.
    """
    while (lease := _try_to_take(sweep, job)) is None:
        sweep.sleep(_POLL)
        sweep.checkpoint()
    keeper = LeaseKeeper(sweep.job_state.state, lease)
    try:
        with keeper.kept(), sweep.as_plan_of(job) as view:
            view.plan, view.job_state = False, JobState(keeper, plan=False)
            yield view
    finally:
        with suppress(PassFailed), keeper.write() as tx:  # or else it runs out
            leases.release(tx, lease)


def _try_to_take(sweep: Pass, job: Job) -> Lease | None:
    state = sweep.job_state.state
    with state.write() as tx:
        jobs.register(tx, job.record())
        scheduling.mark_lost(tx, job.name)
        is_busy = scheduling.conflicting_lease(tx, job.name, Shard())
        jobs.await_turn(tx, job.name, _YIELD_FOR if is_busy else timedelta(), urgent=True)
        # Not the run's bare id, or the run would be marked lost when only this lease ran out.
        holder = f"{sweep.run.id} of {sweep.job.name}"
        return None if is_busy else leases.take(tx, job.name, Shard(), holder, state.settings.lease)

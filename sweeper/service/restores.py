"""Restoring in a worker, on a thread of its own, so that the caller need not wait for the end.

A restore is not queued as a pass is: a worker of an earlier release would take it for one, and
delete.
"""

from concurrent.futures import Executor
from datetime import timedelta
from threading import Event

from sweeper.engine.job import Job
from sweeper.engine.requests import Request
from sweeper.engine.runner import Runner
from sweeper.errors import SweeperError
from sweeper.ids import ulid
from sweeper.service.archives import Selection, archiving_job
from sweeper.service.session import Repeated, Session
from sweeper.state import actions, runs
from sweeper.state.runs import Run
from sweeper.telemetry.logs import RunLog, log
from sweeper.toolkit.archive.restoring import restoring

# For the job's lease. It is shorter than the time after which proxies give up on an answer.
_LONGEST_WAIT = timedelta(seconds=20)


def start(
    session: Session, job: str, selection: Selection, plan: bool, pool: Executor, shutdown: Event
) -> Run:
    """Return the restore's run once it has begun, or has been refused. A repeat gets the first."""
    restorer = restoring(archiving_job(session, job), selection)
    what = f"asked for {'a preview of ' if plan else ''}a restore from the archive of {job}"
    try:
        with session.write() as tx:
            run_id = ulid(tx.now)
            session.record(tx, what, job, run_id)
    except Repeated:
        run_id = _first_run(session)
    else:
        request = Request(id=run_id, trigger="restore", actor=session.actor, plan=plan)
        pool.submit(_restore, session, restorer, request, shutdown)
    patience = _LONGEST_WAIT + timedelta(seconds=5)
    if run := session.state.watch(lambda tx: runs.get(tx, run_id), bool, patience):
        return run
    raise SweeperError(f"the restore {run_id} has not begun; the worker's log may say why")


def _first_run(session: Session) -> str:
    with session.read() as tx:
        first = actions.with_key(tx, session.key or "")
    assert first and first.run_id
    return first.run_id


def _restore(session: Session, restorer: Job, request: Request, shutdown: Event) -> None:
    runner = Runner(session.state, shutdown, [RunLog()], longest_wait=_LONGEST_WAIT)
    try:
        list(runner.run_by_hand(restorer, request, wait=True, until_done=False))
    except Exception:  # nobody reads this thread's result
        log.exception("pass.crashed", sweep=restorer.name, run_id=request.id)

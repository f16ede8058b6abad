"""What operators do to jobs and runs, through whichever door."""

from collections.abc import Collection
from datetime import timedelta

import msgspec

from sweeper.engine import incidents
from sweeper.errors import Mistake, NotFound, suggest
from sweeper.redaction import redact
from sweeper.state import jobs, leases, parents, pauses, runs, streaks
from sweeper.state.database import State, Tx
from sweeper.state.pauses import Pause, Subject
from sweeper.state.runs import Run


class Paused(msgspec.Struct):
    pause: Pause
    running: list[str]  # the runs that have yet to stop


class Resumed(msgspec.Struct):
    resumed: bool
    pauses: list[Pause]  # those still in force


def check_job(tx: Tx, name: str | None, configured: Collection[str] = ()) -> None:
    """A misspelt name must not look like a job with nothing to show, or a pause that worked."""
    known = {*jobs.names(tx), *configured}
    if name is not None and name not in known:
        raise NotFound(f"there is no job {name!r}{suggest(name, known)}")


def subject(job: str | None, scope: str | None, deletes: bool, everything: bool) -> Subject:
    if [job is not None, deletes, everything].count(True) != 1:
        raise Mistake("name exactly one of: a job, deletes, or all")
    if scope is not None and not (job and scope):
        raise Mistake("a scope needs an id, and goes with a job")
    if job is None:
        return Subject("deletes" if deletes else "all")
    return Subject("scope", job, scope) if scope else Subject("job", job)


def pause(tx: Tx, what: Subject, actor: str, reason: str | None, span: timedelta | None) -> Pause:
    """Returns the pause in force, which is an earlier one if that lasts longer."""
    if what.scope and (job := jobs.get(tx, what.job)) and job.filters_by_scope is False:
        raise Mistake(f"{job.name} cannot tell scopes apart; pause the whole job")
    until = tx.now + span if span else None
    for other in pauses.in_force(tx):
        same = (other.target, other.job, other.scope) == (what.target, what.job, what.scope)
        if same and until and (other.until is None or other.until > until):
            return other
    reason = reason and redact(reason)
    made = Pause(
        what.target, what.job, what.scope, actor=actor, reason=reason, since=tx.now, until=until
    )
    pauses.put(tx, made)
    return made


def resume(tx: Tx, what: Subject) -> Resumed:
    lifted = pauses.lift(tx, what)
    if lifted and what.target == "job":
        streaks.forget(tx, what.job)
        incidents.watch_pauses(tx)
    return Resumed(lifted, pauses.in_force(tx))


def cancel(tx: Tx, abbreviation: str, actor: str) -> Run:
    return runs.cancel(tx, runs.find(tx, abbreviation).id, actor)


def passes_under(tx: Tx, what: Subject) -> set[str]:
    """The running passes that a pause of `what` concerns."""
    destroys = {job.name: job.destroys for job in jobs.current(tx)}
    return {
        lease.run_id
        for lease in leases.live(tx)
        if what.stops(lease.job, lease.destroying or destroys.get(lease.job, True), what.scope)
    }


def wait_for(state: State, run_ids: set[str], timeout: timedelta) -> set[str]:
    """Wait until the runs have stopped, and give those that have not when time runs out."""

    def running(tx: Tx) -> set[str]:
        return run_ids & {*parents.live(tx), *(lease.run_id for lease in leases.live(tx))}

    return state.watch(running, lambda left: not left, timeout)

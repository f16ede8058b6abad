"""Pausing, resuming, cancelling and retrying work."""

from collections.abc import Collection
from datetime import timedelta

import msgspec

from sweeper import service
from sweeper.engine import incidents
from sweeper.errors import Mistake
from sweeper.redaction import redact
from sweeper.service.requests import for_whom
from sweeper.service.session import Session
from sweeper.state import jobs, leases, parents, pauses, runs, streaks, unit_failures
from sweeper.state.database import Tx
from sweeper.state.pauses import Pause
from sweeper.state.pauses import Subject as Subject
from sweeper.state.runs import Run


class Paused(msgspec.Struct):
    """The pause in force, and the runs that have yet to stop."""

    pause: Pause
    running: list[str]


class Resumed(msgspec.Struct):
    """Whether there was such a pause, and the pauses that are still in force."""

    resumed: bool
    pauses: list[Pause]


def subject(
    job: str | None, scope: str | None, tenant: str | None, deletes: bool, everything: bool
) -> Subject:
    """What to pause or resume. It raises unless exactly one thing is named."""
    if [job is not None, deletes, everything].count(True) != 1:
        raise Mistake("name exactly one of: a job, deletes, or all")
    if scope is not None and not (job and scope):
        raise Mistake("a scope needs an id, and goes with a job")
    if tenant is not None and not (job and tenant and scope is None):
        raise Mistake("a tenant needs an id, and goes with a job and no scope")
    if job is None:
        return Subject("deletes" if deletes else "all")
    if tenant:
        return Subject("tenant", job, tenant=tenant)
    return Subject("scope", job, scope) if scope else Subject("job", job)


def pause(session: Session, what: Subject, reason: str | None, length: timedelta | None) -> Paused:
    """Pause `what`. An earlier pause of it that lasts longer stays in force instead."""
    with session.write(_job_of(what)) as tx:
        job = jobs.get(tx, what.job)
        if job and job.filters_by_scope is False and job.cannot_narrow(*what.narrowing):
            raise Mistake(f"{job.name} cannot tell {what.target}s apart; pause the whole job")
        new = Pause(
            **msgspec.structs.asdict(what),
            actor=session.actor,
            reason=reason and redact(reason),
            since=tx.now,
            until=tx.now + length if length else None,
        )
        longer = next((other for other in pauses.in_force(tx) if _outlasts(other, new)), None)
        if longer is None:
            pauses.put(tx, new)
        remark = ", but a longer pause stays in force" if longer else ""
        until = f" for {length}" if length else ""
        session.record(tx, f"paused {what.name}{until}{remark}", _job_of(what))
    # Only after the commit, so as to see a pass that started in the meantime.
    with session.read() as tx:
        return Paused(longer or new, _running_under(tx, what))


def resume(session: Session, what: Subject) -> Resumed:
    with session.write(_job_of(what)) as tx:
        lifted = pauses.lift(tx, what)
        if lifted and what.target == "job":
            streaks.forget(tx, what.job)
            incidents.watch_pauses(tx)
        did = f"resumed {what.name}" if lifted else f"found no pause of {what.name} to lift"
        session.record(tx, did, _job_of(what))
        return Resumed(lifted, pauses.in_force(tx))


def cancel(session: Session, run_id: str) -> Run:
    """Stop a run at its next batch. A queued one ends at once."""
    with session.write() as tx:
        run = runs.find(tx, run_id)
        did = "was too late to cancel" if run.finished else "cancelled"
        session.record(tx, f"{did} run {run.id}", run.job)
        return runs.cancel(tx, run.id, session.actor)


def wait_until_stopped(session: Session, run_ids: Collection[str], timeout: timedelta) -> list[str]:
    """Wait for the runs to stop. Return those that are still running when time runs out."""

    def running(tx: Tx) -> list[str]:
        live = {*parents.live(tx), *(lease.run_id for lease in leases.live(tx))}
        return sorted(live.intersection(run_ids))

    return session.state.watch(running, lambda left: not left, timeout)


def retry(session: Session, job: str, scope: str | None, tenant: str | None = None) -> int:
    """Clear the backoff of a job's failing units, and return how many there are."""
    session.require("operator")
    if scope and tenant:
        raise Mistake("name a scope or a tenant, not both")
    units: list[str | None] = (
        [*service.tenants.failing(session, job, tenant)] if tenant else [scope]
    )
    with session.write(job) as tx:
        count = sum(unit_failures.retry_now(tx, job, unit) for unit in units)
        if (named := scope or tenant) and not count:
            raise Mistake(f"{named!r} is not failing in {job}; `sweeper failing` lists what is")
        what = f"cleared the backoff in {job}{for_whom(scope, tenant)}; failing units: {count}"
        session.record(tx, what, job)
    return count


def _job_of(what: Subject) -> str | None:
    return None if what.target in ("all", "deletes") else what.job


def _outlasts(old: Pause, new: Pause) -> bool:
    if old.key != new.key or new.until is None:
        return False
    return old.until is None or old.until > new.until


def _running_under(tx: Tx, what: Subject) -> list[str]:
    """The running passes that a pause of `what` stops."""
    destroys = {job.name: job.destroys for job in jobs.current(tx)}
    run_ids = {
        lease.run_id
        for lease in leases.live(tx)
        if what.stops(lease.job, lease.destroying or destroys.get(lease.job, True), *what.narrowing)
    }
    return sorted(run_ids)

"""The jobs that the state knows of, so that status and pauses need only `[state]`."""

from collections.abc import Collection
from datetime import datetime, timedelta

import msgspec
import sqlalchemy as sa

from sweeper.config.hours import Hours
from sweeper.config.schedule import Schedule
from sweeper.state.database import Tx
from sweeper.state.tables import jobs


class JobRecord(msgspec.Struct, kw_only=True):
    """A job's settings as the state has them."""

    name: str
    kind: str
    mode: str
    schedule: Schedule | None
    shards: int
    budget: float  # seconds
    destroys: bool
    filters_by_scope: bool | None = None
    filters_by_tenant: bool | None = None
    once_per_slot: bool | None = None
    ownerless: bool | None = None  # it destroys, and cannot tell whose data
    follows: str | None = None
    hours: Hours | None = None
    after: str | None = None
    start_delay: float | None = None  # seconds
    pause_after: int | None = None
    since: datetime | None = None  # when it took on this mode and schedule
    served: bool = False  # by workers, rather than by `sweeper run` alone

    def free_from(self, due: datetime, now: datetime) -> datetime:
        """From when its `hours` let a pass that is `due` start, unbroken until now.

        A time in the past says since when it has been due and free to run.
        """
        return max(due, self.hours.opens(max(due, now))) if self.hours else due

    @property
    def timing(self) -> str | None:
        """When workers start it, in words. None if they do so only when asked."""
        start = f"follows {self.follows}" if self.follows else self.schedule
        if start and self.hours:
            return f"{start}, hours {self.hours}"
        return str(start) if start else None

    def cannot_narrow(self, scope: str | None, tenant: str | None) -> str | None:
        """Why a pass cannot be narrowed in this way, if it cannot."""
        if self.filters_by_scope or (scope is None and (tenant is None or self.filters_by_tenant)):
            return None
        what = "a scope" if self.filters_by_tenant else "a scope or a tenant"
        return f"{self.name} cannot be narrowed to {what}"


def register(tx: Tx, record: JobRecord) -> None:
    """Record a job's settings. What workers serve is not overwritten by a one-off pass."""
    row = msgspec.to_builtins(record) | {"since": tx.now, "retired": False}
    if tx.add(jobs, row):
        return
    known = lock(tx, record.name)
    if known.served and not record.served:
        return
    if (known.mode, known.schedule) == (record.mode, record.schedule):
        row["since"] = known.since
    tx.put(jobs, [row])


def lock(tx: Tx, name: str) -> JobRecord:
    """Take the job's row until the transaction ends. Claims on one job queue up here."""
    return tx.all(jobs.select().where(jobs.c.name == name).with_for_update(), JobRecord)[0]


def lock_followers(tx: Tx, name: str) -> list[JobRecord]:
    """Lock the jobs that follow this one and are not off."""
    query = jobs.select().where(jobs.c.follows == name, jobs.c.mode != "off", ~jobs.c.retired)
    return tx.all(query.order_by(jobs.c.name).with_for_update(), JobRecord)


def await_turn(tx: Tx, name: str, span: timedelta, urgent: bool) -> None:
    """Have the workers start no pass for `span`, so that a manual run of a busy job gets a turn.

    If it is `urgent`, the passes under way give up their leases too.
    """
    if urgent or not is_awaited(tx, name, urgently=True):
        awaited = jobs.update().where(jobs.c.name == name)
        tx.execute(awaited.values(awaited_until=tx.now + span, urgent=urgent))


def is_awaited(tx: Tx, name: str, *, urgently: bool = False) -> bool:
    query = sa.select(jobs.c.awaited_until).where(jobs.c.name == name)
    until = tx.scalar(query.where(jobs.c.urgent) if urgently else query)
    return until is not None and until > tx.now


def get(tx: Tx, name: str) -> JobRecord | None:
    return tx.first(jobs.select().where(jobs.c.name == name), JobRecord)


def current(tx: Tx) -> list[JobRecord]:
    return tx.all(jobs.select().where(~jobs.c.retired).order_by(jobs.c.name), JobRecord)


def names(tx: Tx) -> list[str]:
    """Retired jobs too, since their history is still there."""
    return [row.name for row in tx.execute(jobs.select())]


def retire_all_but(tx: Tx, served: Collection[str]) -> list[str]:
    """Drop from status and metrics the jobs that have left the workers' config, and name them."""
    gone = jobs.update().where(jobs.c.served, jobs.c.name.not_in(served))
    return list(
        tx.execute(gone.values(retired=True, served=False).returning(jobs.c.name)).scalars()
    )

"""Unit failures: the units whose last try did not succeed, and when each is tried again."""

import random
from collections.abc import Iterable
from datetime import datetime, timedelta

import msgspec
import sqlalchemy as sa

from sweeper.state.database import Tx, matching
from sweeper.state.tables import attempts, unit_failures

FIRST_BACKOFF = timedelta(minutes=1)
LONGEST_BACKOFF = timedelta(hours=1)
# Units that failed together drift apart, and so stop arriving as a herd.
_JITTER = 0.2


class UnitFailure(msgspec.Struct, kw_only=True):
    """A unit's run of failed tries."""

    job: str
    unit: str
    target: str | None
    tries: int
    unsupported: bool
    error: str
    since: datetime
    tried_at: datetime
    retry_at: datetime
    fatal: bool  # the process died while it worked on this unit


def backoff(tries: int) -> timedelta:
    """The wait before the next try: none after one failure, then a minute, doubling."""
    if tries < 2:
        return timedelta()
    full: timedelta = min(FIRST_BACKOFF * 2 ** min(tries - 2, 10), LONGEST_BACKOFF)
    return max(FIRST_BACKOFF, full * random.uniform(1 - _JITTER, 1))


def record(
    tx: Tx,
    job: str,
    unit: str,
    target: str | None,
    error: str,
    *,
    unsupported: bool = False,
    fatal: bool = False,
) -> UnitFailure:
    """Count one more try. Those made for another target are forgotten."""
    last = tx.first(
        unit_failures.select().where(matching(unit_failures, job=job, unit=unit)), UnitFailure
    )
    tries, since = (last.tries + 1, last.since) if last and last.target == target else (1, tx.now)
    failure = UnitFailure(
        job=job,
        unit=unit,
        target=target,
        tries=tries,
        unsupported=unsupported,
        error=error,
        since=since,
        tried_at=tx.now,
        retry_at=tx.now + backoff(tries),
        fatal=fatal,
    )
    tx.put(unit_failures, [msgspec.structs.asdict(failure)])
    return failure


def of(tx: Tx, job: str | None, limit: int | None = None) -> list[UnitFailure]:
    """Failures before unsupported units, and the oldest first."""
    order = unit_failures.c.unsupported, unit_failures.c.since, unit_failures.c.unit
    query = unit_failures.select().where(matching(unit_failures, job=job)).order_by(*order)
    return tx.all(query.limit(limit), UnitFailure)


def count(tx: Tx, job: str | None, *, unsupported: bool = False) -> tuple[int, datetime | None]:
    """How many units are failing, and since when the first has been."""
    query = sa.select(sa.func.count(), sa.func.min(unit_failures.c.since))
    row = tx.execute(query.where(matching(unit_failures, job=job, unsupported=unsupported))).one()
    return row[0], row[1]


def count_by_job(tx: Tx, jobs: list[str]) -> dict[str, tuple[int, datetime | None]]:
    """The `count` of each of the jobs that has failing units."""
    failing = unit_failures.c.job.in_(jobs) & ~unit_failures.c.unsupported
    query = sa.select(unit_failures.c.job, sa.func.count(), sa.func.min(unit_failures.c.since))
    rows = tx.execute(query.where(failing).group_by(unit_failures.c.job))
    return {job: (number, since) for job, number, since in rows}


def persistent(tx: Tx, job: str, tries: int, limit: int) -> tuple[int, list[UnitFailure]]:
    """How many units have failed that many times running, and the first few."""
    chosen = matching(unit_failures, job=job, unsupported=False) & (unit_failures.c.tries >= tries)
    first = (
        unit_failures.select().where(chosen).order_by(unit_failures.c.since, unit_failures.c.unit)
    )
    total = tx.execute(sa.select(sa.func.count()).where(chosen)).scalar_one()
    return total, tx.all(first.limit(limit), UnitFailure)


def forget(tx: Tx, job: str, units: Iterable[str]) -> None:
    tx.remove(unit_failures, [{"job": job, "unit": unit} for unit in units])


def retry_now(tx: Tx, job: str, unit: str | None) -> int:
    """End the backoff. The failure stays, since the unit has still not succeeded."""
    waiting = unit_failures.update().where(matching(unit_failures, job=job, unit=unit))
    return tx.execute(waiting.values(retry_at=tx.now)).rowcount


def begin_attempt(tx: Tx, run_id: str, unit: str, target: str | None) -> None:
    tx.put(attempts, [{"run_id": run_id, "unit": unit, "target": target}])


def end_attempts(tx: Tx, run_id: str, unit: str | None = None) -> None:
    tx.execute(attempts.delete().where(matching(attempts, run_id=run_id, unit=unit)))


def blame_attempts(tx: Tx, job: str, run_id: str) -> None:
    """Count a lost run against the units that it was working on."""
    for attempt in tx.execute(attempts.select().where(attempts.c.run_id == run_id)).all():
        error = f"the process died while working on it, in run {run_id}"
        record(tx, job, attempt.unit, attempt.target, error, fatal=True)
    end_attempts(tx, run_id)

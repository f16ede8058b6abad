"""A job's health, as its whole, real passes measured it. It is never pruned."""

from collections import Counter, defaultdict
from datetime import datetime
from itertools import groupby

import msgspec
import sqlalchemy as sa

from sweeper.state.database import Tx, matching
from sweeper.state.runs import Run
from sweeper.state.tables import health


class Measures(msgspec.Struct, kw_only=True):
    """What a pass measured of the work that is left."""

    backlog: int | None = None
    oldest_pending_at: datetime | None = None
    levels: dict[str, int] | None = None


class Health(Measures, kw_only=True):
    """The last measures, and when the job last succeeded."""

    measured_at: datetime | None = None
    last_success_at: datetime | None = None
    last_completed_at: datetime | None = None


class _Row(Health, kw_only=True):
    job: str
    shards: int
    first_completed_at: datetime | None


def record(tx: Tx, run: Run, measures: Measures) -> None:
    completed = run.outcome in ("ok", "partial")
    row: dict[str, object] = {}
    if completed or measures.backlog is not None:
        row |= msgspec.structs.asdict(measures) | {"measured_at": tx.now}
    if completed:
        row["last_completed_at"] = tx.now
    if run.outcome == "ok":
        row["last_success_at"] = tx.now
    if row:
        tx.put(health, [{**run.part.key(run.job), **row}])


def mark_completed(tx: Tx, run: Run) -> None:
    """Record that the run's shard has done its work once, which is what `after` waits for."""
    first = matching(health, **run.part.key(run.job)) & health.c.first_completed_at.is_(None)
    tx.execute(health.update().where(first).values(first_completed_at=tx.now))


def first_completed(tx: Tx, job: str | None = None) -> dict[str, datetime]:
    """When every shard of a job had first done its work, for each job that has got so far."""
    found: dict[str, datetime] = {}
    for name, sets in _sets(tx, job).items():
        firsts = [[row.first_completed_at for row in rows] for rows in sets]
        if done := [max(filter(None, times)) for times in firsts if all(times)]:
            found[name] = min(done)
    return found


def completes_round(tx: Tx, run: Run, *, succeeded: bool) -> bool:
    """Record how a shard's pass ended. True once the last pass of each has succeeded anew."""
    own = matching(health, **run.part.key(run.job))
    tx.execute(health.update().where(own).values(round_done=succeeded))
    done = matching(health, job=run.job, shards=run.shards, round_done=True)
    if tx.scalar(sa.select(sa.func.count()).where(done)) != run.shards:
        return False
    tx.execute(health.update().where(done).values(round_done=False))
    return True


def by_job(tx: Tx) -> dict[str, Health]:
    """The health of each job whose every shard has reported."""
    return {job: _combine(sets) for job, sets in _sets(tx, None).items()}


def _combine(sets: list[list[_Row]]) -> Health:
    """The newest set counts, and within a set the oldest time."""
    measured = {time: group for group in sets if (time := _oldest(group, "measured_at"))}
    total = _add_up(measured[max(measured)]) if measured else Health()
    for name in ("measured_at", "last_success_at", "last_completed_at"):
        times = [time for group in sets if (time := _oldest(group, name))]
        setattr(total, name, max(times, default=None))
    return total


def _sets(tx: Tx, job: str | None) -> dict[str, list[list[_Row]]]:
    """By job, a set of rows for each number of shards that it has had, if none is missing."""
    # Only these columns, since `doctor` reads a state that it may not migrate.
    query = sa.select(*(health.c[name] for name in _Row.__struct_fields__))
    query = query.where(matching(health, job=job)).order_by(health.c.job, health.c.shards)
    sets = defaultdict(list)
    for (name, shards), group in groupby(tx.all(query, _Row), lambda row: (row.job, row.shards)):
        if len(rows := list(group)) == shards:
            sets[name].append(rows)
    return sets


def _oldest(rows: list[_Row], name: str) -> datetime | None:
    times = [getattr(row, name) for row in rows]
    return None if None in times else min(times)


def _add_up(rows: list[_Row]) -> Health:
    backlogs = [row.backlog for row in rows if row.backlog is not None]
    pending = [row.oldest_pending_at for row in rows if row.oldest_pending_at]
    levels: Counter[str] = Counter()
    for row in rows:
        levels.update(row.levels or {})
    return Health(
        backlog=sum(backlogs) if len(backlogs) == len(rows) else None,
        oldest_pending_at=min(pending, default=None),
        levels=dict(levels),
    )

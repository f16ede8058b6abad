"""A job's health, as its whole, real passes measured it. It is never pruned."""

from collections import Counter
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


def first_completed(tx: Tx, job: str) -> datetime | None:
    """When every shard of the job had first done its work."""
    sets = [[row.first_completed_at for row in rows] for rows in _sets(tx, job)]
    return min((max(filter(None, times)) for times in sets if all(times)), default=None)


def completes_round(tx: Tx, run: Run, *, succeeded: bool) -> bool:
    """Record how a shard's pass ended. True once the last pass of each has succeeded anew."""
    own = matching(health, **run.part.key(run.job))
    tx.execute(health.update().where(own).values(round_done=succeeded))
    done = matching(health, job=run.job, shards=run.shards, round_done=True)
    if tx.scalar(sa.select(sa.func.count()).where(done)) != run.shards:
        return False
    tx.execute(health.update().where(done).values(round_done=False))
    return True


def read(tx: Tx, job: str) -> Health:
    """Report health once every shard has, using the oldest time.

    There is a set of rows for each number of shards that the job has had. The newest counts.
    """
    sets = _sets(tx, job)
    measured = {time: group for group in sets if (time := _oldest(group, "measured_at"))}
    total = _add_up(measured[max(measured)]) if measured else Health()
    for name in ("measured_at", "last_success_at", "last_completed_at"):
        times = [time for group in sets if (time := _oldest(group, name))]
        setattr(total, name, max(times, default=None))
    return total


def _sets(tx: Tx, job: str) -> list[list[_Row]]:
    # Only these columns, since `doctor` reads a state that it may not migrate.
    query = sa.select(*(health.c[name] for name in _Row.__struct_fields__))
    rows = tx.all(query.where(health.c.job == job).order_by(health.c.shards), _Row)
    grouped = [list(group) for _, group in groupby(rows, lambda row: row.shards)]
    return [group for group in grouped if len(group) == group[0].shards]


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

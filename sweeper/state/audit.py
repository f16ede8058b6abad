"""The audit record: what each run destroyed or restored, by day, table and owner. It is not pruned.

A batch is stored as open, with the most that it could change, before it begins. When it ends, what
it really changed replaces that. So one that a kill leaves open is a bound.
"""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from sweeper.state.database import Tx
from sweeper.state.tables import audit, leases, open_batches


class Line(NamedTuple):
    """What was done to whose items in one table. Items that are not rows have their plural."""

    table: str
    action: str
    tenant_id: str | None = None
    scope_id: str | None = None


class OpenBatch(msgspec.Struct):
    """A batch that has begun, and is not known to have ended."""

    id: str
    run_id: str
    job: str
    day: str  # in UTC
    bounds: list[tuple[Line, int]]


def begin(tx: Tx, batch: OpenBatch) -> None:
    tx.execute(open_batches.insert(), msgspec.structs.asdict(batch))


def end(tx: Tx, batch: OpenBatch, exact: Mapping[Line, int], bounds: Mapping[Line, int]) -> None:
    """Close the batch, and store those of its run's totals for the day that it has changed."""
    for totals in (exact, bounds):
        run = {"run_id": batch.run_id, "job": batch.job, "day": batch.day, "exact": totals is exact}
        tx.put(audit, [run | _as_key(line) | {"rows": rows} for line, rows in totals.items()])
    tx.execute(open_batches.delete().where(open_batches.c.id == batch.id))


def under_way(tx: Tx) -> dict[str, str]:
    """The run of each open batch whose pass is alive, by the batch's id."""
    alive = sa.select(leases.c.run_id).where(leases.c.expires_at > tx.now)
    query = sa.select(open_batches.c.id, open_batches.c.run_id)
    rows = tx.execute(query.where(open_batches.c.run_id.in_(alive)))
    return {row.id: row.run_id for row in rows}


def _as_key(line: Line) -> dict[str, object]:
    """A key cannot hold NULL, so an owner that is not known is stored as empty text."""
    return {name: value or "" for name, value in line._asdict().items()}

"""Deleting rows: in paced batches, each of which repeats its whole condition."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import sqlalchemy as sa

from sweeper.config.settings import DestructiveSettings
from sweeper.db import sql
from sweeper.db.database import Database, Row
from sweeper.db.sql import Condition, Expression
from sweeper.db.table import Key, Table
from sweeper.engine.passes import Pass

_DEFAULT_PAUSE = DestructiveSettings().batch_pause


@dataclass(frozen=True)
class Rows:
    """The rows of a table that meet a condition."""

    database: Database
    table: Table
    condition: Condition

    def where(self, *conditions: Condition) -> "Rows":
        return replace(self, condition=sa.and_(self.condition, *conditions))

    def among(self, keys: Sequence[Key]) -> "Rows":
        return self.where(self.table.among(self.table.key, keys))

    def select(self, *columns: Expression) -> sa.Select[*tuple[object, ...]]:
        return sa.select(*columns).select_from(self.table.sql).where(self.condition)

    def read(self, *columns: Expression) -> Sequence[Row]:
        return self.database.rows(self.select(*columns))

    def count(self) -> int:
        return int(self.database.value(self.select(sa.func.count())))

    def delete(self) -> sa.Delete:
        return sa.delete(self.table.sql).where(self.condition)

    def keys(self, after: Key | None, limit: int) -> list[Key]:
        key = self.table.of(self.table.key)
        page = self.select(*key).where(*(part.is_not(None) for part in key))
        if after is not None:
            page = page.where(sql.after(key, after))
        return list(map(tuple, self.database.rows(page.order_by(*key).limit(limit))))


def delete(sweep: Pass, rows: Rows, remove: Callable[[Rows], int] | None = None) -> Iterator[int]:
    """Delete `rows`, yielding how many went in each batch. A plan deletes none.

    `remove` is for a batch that is more than one statement. It is given the batch's rows, still
    under the whole condition, so one that changed after it was chosen is left alone.
    """
    if sweep.plan:
        return
    settings = sweep.job.settings
    pause = getattr(settings, "batch_pause", _DEFAULT_PAUSE).total_seconds()
    after = None
    while keys := rows.keys(after, settings.batch):
        if after is not None:
            sweep.sleep(pause)  # short batches alone do not let SQLite's other writers in
            sweep.checkpoint()
        sweep.permit(destroying=True)
        batch = rows.among(keys)
        yield remove(batch) if remove else rows.database.change(batch.delete())
        if len(keys) < settings.batch:
            return
        after = keys[-1]

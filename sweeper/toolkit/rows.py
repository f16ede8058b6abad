"""Sets of a table's rows, to count, page through and delete."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from sweeper.db import sql, unreadable
from sweeper.db.database import Database, Row
from sweeper.db.sql import Condition, Expression
from sweeper.db.table import Key, Table
from sweeper.db.table_info import Column
from sweeper.db.times import TimeColumn
from sweeper.engine.context import Pass
from sweeper.engine.owners import TENANT
from sweeper.errors import SweeperError
from sweeper.fleet.stores import Store

NO_SCOPE = "(no scope)"  # to the guard, the rows of a shared store whose scope_id is NULL
NO_TENANT = "(no tenant)"


@dataclass(frozen=True)
class Rows:
    """The rows of a table that meet a condition."""

    database: Database
    table: Table
    condition: Condition
    # An indexed column that the condition bounds. Going by it, a pass reads only its candidates.
    order: Expression | None = None
    store: Store | None = None  # with it, a batch spares a scope that is paused meanwhile
    # The condition as a batch repeats it, where another form suits rows that are known by key.
    recheck: Condition | None = None
    by_address: bool = False  # for rows whose key is NULL

    @staticmethod
    def within(sweep: Pass, store: Store, table: Table) -> "Rows":
        """The rows of a store's table that this pass may touch."""
        return Rows(store.database, table, sweep.within(store, table), store=store).covered(sweep)

    def covered(self, sweep: Pass) -> "Rows":
        """Without the tenants, and the scopes of a shared store, that the guard keeps waiting."""
        rows, waiting = self, set(sweep.guard.uncovered)
        if not (self.store and waiting):
            return rows
        owners = sweep.owner_columns(self.store, self.table)
        if owners.tenant:
            tenants = [id.removeprefix(TENANT) for id in waiting if id.startswith(TENANT)]
            rows = rows._without(owners.tenant, tenants, NO_TENANT in waiting)
        if owners.scope:
            rows = rows._without(owners.scope, waiting, NO_SCOPE in waiting)
        return rows

    def _without(self, column: str, ids: Iterable[str], nulls_too: bool) -> "Rows":
        is_null = self.table[column].is_(None)
        others = ~self.table.text_among(column, ids)
        return self.where(~is_null & others if nulls_too else is_null | others)

    def older_than(self, time: TimeColumn, cutoff: datetime) -> "Rows":
        """Those whose time is before the cutoff. Raises if no row's time can be read."""
        self.require_readable(time)
        return self.where(time.before(cutoff))

    def require_readable(self, time: TimeColumn) -> None:
        """Raise if the rows have times and none can be read, since none would ever be old."""
        if self.where(~time.unreadable).count(limit=1):
            return
        some = self.where(time.stored.is_not(None)).select(time.stored.label("value")).distinct()
        values = [value for (value,) in self.database.rows(some.limit(10))]
        if looks := unreadable.describe(values):
            raise SweeperError(f"no time in {self.table}.{time.column.name} can be read: {looks}")

    @property
    def key(self) -> list[Column]:
        return [self.table.address] if self.by_address else self.table.key

    def where(self, *conditions: Condition) -> "Rows":
        recheck = None if self.recheck is None else sa.and_(self.recheck, *conditions)
        return replace(self, condition=sa.and_(self.condition, *conditions), recheck=recheck)

    def among(self, keys: Sequence[Key]) -> "Rows":
        return self.where(self.table.among(self.key, keys))

    def select(self, *columns: Expression) -> sa.Select[*tuple[object, ...]]:
        return sa.select(*columns).select_from(self.table.sql).where(self.condition)

    def read(self, *columns: Expression) -> Sequence[Row]:
        return self.database.rows(self.select(*columns))

    def count(self, limit: int | None = None) -> int:
        if limit is None:
            return int(self.database.value(self.select(sa.func.count())))
        some = self.select(sa.literal(1)).limit(limit).subquery()
        return int(self.database.value(sa.select(sa.func.count()).select_from(some)))

    def describe(self, key: Key) -> str:
        """Name one row for the operator."""
        row = " ".join(f"{part.name}={value}" for part, value in zip(self.key, key, strict=True))
        where = f" of {self.store.scope_id}" if self.store and self.store.scope_id else ""
        return f"{self.table.info.name} {row}{where}"

    def whole(self, sweep: Pass) -> "Rows":
        """The table that they are part of, as far as this pass may touch it."""
        if self.store:
            return Rows.within(sweep, self.store, self.table)
        return Rows(self.database, self.table, sa.true())

    def delete(self) -> sa.Delete:
        return sa.delete(self.table.sql).where(self.condition)

    def page(self, after: Key | None, limit: int) -> tuple[list[Key], Key | None]:
        """The keys of the next rows, and where the page after them starts."""
        found = self.database.tuples(self._positions(after, limit, skip=0))
        last, start = found[-1] if len(found) == limit else None, int(self.order is not None)
        return [row[start:] for row in found], last

    def end_of_page(self, after: Key | None, limit: int) -> Key | None:
        """Where the page after the next starts, without reading keys. None if the next is short."""
        found = self.database.tuples(self._positions(after, 1, skip=limit - 1))
        return found[0] if found else None

    def between(self, after: Key | None, last: Key) -> "Rows":
        """The page that lies between two starts of pages, under the condition that a batch has."""
        whole = self.condition if self.recheck is None else self.recheck
        bounds = *self._after(after), ~sql.after(self._position, last)
        return replace(self, condition=sa.and_(whole, *bounds), recheck=None)

    @property
    def _position(self) -> list[Expression]:
        key = self.table.of(self.key)
        return key if self.order is None else [self.order, *key]

    def _after(self, after: Key | None) -> list[Condition]:
        keyed: list[Condition] = [part.is_not(None) for part in self.table.of(self.key)]
        return keyed if after is None else [*keyed, sql.after(self._position, after)]

    def _positions(self, after: Key | None, limit: int, skip: int) -> sa.Select[*tuple[Any, ...]]:
        read = list(self._position)
        if self.order is not None and not self.table.dialect.compares_any_types:
            read[0] = sa.cast(self.order, sa.Text)  # which the driver need not convert to UTC
        labelled = sql.labelled("p", self._position if skip else read)
        query = self.select(*labelled).where(*self._after(after))
        return query.order_by(*self._position).limit(limit).offset(skip or None)


@dataclass(frozen=True)
class Chosen(Rows):
    """One batch. Its condition is the whole one, so a row that has changed since is left alone."""

    keys: Sequence[Key] = ()

    def only(self, keys: Sequence[Key]) -> "Chosen":
        return replace(self, condition=self.among(keys).condition, keys=keys)

    def remove(self) -> int:
        def transaction(connection: sa.Connection) -> int:
            gone = connection.execute(self.delete()).rowcount
            self.database.confirm_unchanged(connection, self.table)
            return gone

        return self.confirm(self.database.write(transaction))

    def confirm(self, gone: int) -> int:
        """Raise if fewer went than were chosen, and the others still meet the condition."""
        if gone < len(self.keys) and self.count():
            raise SweeperError(f"a trigger or policy on {self.table} kept rows from being deleted")
        return gone

"""Sets columns in the rows of a large table that meet a condition, once in each row."""

from typing import Annotated

import sqlalchemy as sa
from msgspec import Meta

from sweeper import (
    Backlog,
    Checkup,
    Chosen,
    DestructiveTableSettings,
    Done,
    FleetSettings,
    Key,
    Kind,
    Level,
    Name,
    Pass,
    Rejected,
    Report,
    Rows,
    RowWalk,
    Store,
    SweeperError,
    Table,
    redact,
    sql,
)

_STILL_MEETS = "it would still meet `where` after its change, which was undone"


class Settings(DestructiveTableSettings, frozen=True, kw_only=True):
    """The job's config. A backfill is meant to touch every row, so no share is too large."""

    table: Name
    set: Annotated[dict[Name, Name], Meta(min_length=1)]
    where: Name
    max_share: Annotated[float, Meta(gt=0, le=1)] = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        for key, texts in (("set", self.set.values()), ("where", [self.where])):
            if not all(map(sql.is_balanced, texts)):
                raise ValueError(f"the parentheses of `{key}` do not match")


class Backfilled(Report):
    """The report."""

    eligible: Level = None
    updated: Done = 0
    backlog: Backlog = None
    complete: bool = False


class _StillMeet(Exception):
    """Rolls back a batch. Its argument is the keys of the rows that still meet `where`."""


class Backfill(RowWalk):
    """The change. A transaction commits only if it takes all its rows out of `where`."""

    verb = "update"

    def __init__(self, sweep: Pass, settings: Settings, report: Backfilled) -> None:
        super().__init__(sweep, sweep.fleet.stores())
        self._settings, self._report = settings, report
        self._where = sql.fragment(settings.where)
        changes = ", ".join(f"{name} = {value}" for name, value in settings.set.items())
        self.detail = redact(f"set {changes} where {settings.where}")

    def find(self, store: Store) -> Rows:
        table = _table(store, self._settings, self.sweep.fleet.settings)
        return Rows.within(self.sweep, store, table).where(self._where)

    def apply(self, batch: Chosen) -> int:
        try:
            updated = batch.database.write(lambda connection: self._update(connection, batch))
        except _StillMeet as error:
            stuck = set(error.args[0])
            rest = [key for key in batch.keys if key not in stuck]
            updated = self.apply(batch.only(rest)) if rest else 0
            for key in error.args[0]:
                self.reject(batch, key, _STILL_MEETS)
        else:
            self._report.add("updated", updated)
        return updated

    def _update(self, connection: sa.Connection, batch: Chosen) -> int:
        table, database = batch.table, batch.database
        values = {table[name]: sql.fragment(text) for name, text in self._settings.set.items()}
        update = sa.update(table.sql).where(batch.condition).values(values)
        updated = database.dialect.modify(connection, update)
        database.dialect.check_deferred(connection)

        meets = sa.case((self._where, 1), else_=0)
        query = self.keyed(batch).select(meets, *table.of(batch.key))
        after: list[Key] = database.tuples_on(connection, query)
        if len(after) < updated:
            raise Rejected("its change also changes its key or removes it, and was undone")
        if stuck := [row[1:] for row in after if row[0]]:
            raise _StillMeet(stuck)
        return updated


def _table(store: Store, settings: Settings, fleet: FleetSettings | None) -> Table:
    """The store's table. Raise if `set` or `where` cannot work on it."""
    table = store.tables.named(settings.table, settings.mapping(fleet, settings.table))
    table.require(*settings.set)
    key = {*table.info.primary_key, *(column.name for column in RowWalk.key_of(table))}
    for column in map(table.column, settings.set):
        if column.name in key:
            raise SweeperError(
                f"`set` may not change {column.name}, which is in the key of {table};"
                " fill a new column, and make that the key in a migration"
            )
        if column.generated:
            raise SweeperError(f"`set` may not change {column.name}, which {table} generates")
    rows = Rows(store.database, table, sql.fragment(settings.where))
    store.database.rows(rows.select(*map(sql.fragment, settings.set.values())).limit(0))
    return table


def run(sweep: Pass, settings: Settings, report: Backfilled) -> None:
    backfill = Backfill(sweep, settings, report)
    report.backlog = backfill.run()
    report.eligible = backfill.eligible
    report.complete = report.backlog == 0 and not sweep.plan


def check(checkup: Checkup, settings: Settings) -> None:
    def look(store: Store) -> None:
        table = _table(store, settings, checkup.fleet.settings)
        checkup.may(store.database, table, "UPDATE", *settings.set)

    checkup.each_store(look)


def _describe(settings: Settings) -> str:
    columns = " and ".join(settings.set)
    return f"Sets {columns} in each row of {settings.table} that meets its condition."


kind = Kind(Settings, Backfilled, run, check=check, describe=_describe)

"""Gives each store's `schedule_state` the key (kind, schedule_op)."""

import sqlalchemy as sa

from sweeper import (
    Count,
    JobSettings,
    Kind,
    Mode,
    Pass,
    Rollout,
    Store,
    SweeperError,
    Table,
    TableSettings,
    alter_stores,
    sql,
)

from . import postgres, sqlite
from .rekeying import Rekeying, is_rekeyed


class Settings(JobSettings, frozen=True, kw_only=True):
    mode: Mode = "plan"


class Migrated(Rollout):
    rows: Count = 0


class Rekey:
    target = "kind, schedule_op"

    def __init__(self, sweep: Pass) -> None:
        fleet = sweep.fleet.settings
        self._name = ((fleet and fleet.tables.get("schedule_state")) or TableSettings()).name
        self._found: dict[str, tuple[Table, Table | None]] = {}
        self.rows: dict[str, int] = {}

    def is_needed(self, store: Store) -> bool:
        table = store.tables.find("schedule_state")
        name = self._name or "schedule_state"
        leftover = store.tables.find(name[:-1] + '_new"' if name.endswith('"') else name + "_new")
        if leftover:
            store.database.read(lambda connection: _refuse_torn(connection, table, leftover))
        if table is None or is_rekeyed(table):
            return False
        self._found[store.id] = table, leftover
        return True

    def apply(self, store: Store, connection: sa.Connection) -> None:
        table, leftover = self._found[store.id]
        dialect = sqlite if table.shape.dialect == "sqlite" else postgres
        dialect.lock(connection, table)
        if leftover:
            _refuse_torn(connection, table, leftover)
            sql.execute(connection, f"DROP TABLE {leftover.qualified}")
        before = _count(connection, table)
        dialect.rekey(connection, Rekeying(table))
        if (after := _count(connection, table)) != before:
            raise SweeperError(
                f"{table} would go from {before} rows to {after}; nothing was changed"
            )
        self.rows[store.id] = before


def _refuse_torn(connection: sa.Connection, table: Table | None, leftover: Table) -> None:
    if _count(connection, leftover) and not (table and _count(connection, table)):
        raise SweeperError(
            f"{leftover} holds rows while the table itself is missing or empty;"
            " finish or undo that rebuild by hand"
        )


def _count(connection: sa.Connection, table: Table) -> int:
    return connection.execute(sa.select(sa.func.count()).select_from(table.sql)).scalar_one()


def run(sweep: Pass, settings: Settings, report: Migrated) -> None:
    change = Rekey(sweep)
    migrated = alter_stores(sweep, change, report)
    report.rows = sum(change.rows[store.id] for store in migrated)


kind = Kind(Settings, Migrated, run, migrates=True)

"""Gives each store's `schedule_state` the key (kind, schedule_op)."""

from functools import partial

import sqlalchemy as sa

from sweeper import (
    Checkup,
    Count,
    Kind,
    Level,
    Mode,
    Pass,
    Rollout,
    SchemaEditor,
    Step,
    Store,
    SweeperError,
    Table,
    TableJobSettings,
    TableSettings,
    alter_stores,
    sql,
)

from .tables import SCHEDULE_STATE

TABLE = SCHEDULE_STATE.name
FRESHNESS = "freshness:"


class Settings(TableJobSettings, frozen=True, kw_only=True):
    """The job's config. It only plans until `mode` is "on"."""

    mode: Mode = "plan"

    def __post_init__(self) -> None:
        super().__post_init__()
        SCHEDULE_STATE.check_columns(self.columns)


class ScheduleStateMigrated(Rollout):
    """The report. `rows` counts the rows of the tables that the pass migrated."""

    stores: Level = None
    rows: Count = 0


class Rekey:
    """The schema change: one step for a store whose table has the old key."""

    target = "kind, schedule_op"
    app_needs_it = False

    def __init__(self, mapping: TableSettings) -> None:
        name = mapping.name or TABLE
        self._mapping = mapping
        self._leftover = name[:-1] + '_new"' if name.endswith('"') else name + "_new"
        self.rows: dict[str, int] = {}
        self.leftovers: dict[str, Table] = {}

    def steps(self, store: Store) -> list[Step]:
        table = store.tables.find(TABLE, self._mapping)
        leftover = store.tables.find(self._leftover)
        if leftover:
            store.database.read(
                lambda connection: _refuse_half_rebuilt(connection, table, leftover)
            )
        if table is None or _is_rekeyed(table):
            return []
        if "kind" in table:
            store.database.read(lambda connection: _refuse_other_kinds(connection, table))
        if leftover:
            self.leftovers[store.id] = leftover
        return [partial(self._apply, store, table, leftover)]

    def _apply(
        self, store: Store, table: Table, leftover: Table | None, connection: sa.Connection
    ) -> None:
        editor = table.dialect.schema_editor(connection, table.info.schema)
        editor.lock(table)
        if editor.key_width(table) != len(table.info.primary_key):
            raise SweeperError(f"someone else has just changed the key of {table}")
        if leftover:
            editor.lock(leftover)
            _refuse_half_rebuilt(connection, table, leftover)
            _remove_leftover(connection, leftover)
        before = _count(connection, table)
        _rekey(editor, table)
        if (after := _count(connection, table)) != before:
            raise SweeperError(
                f"{table} would go from {before} rows to {after}; nothing was changed"
            )
        self.rows[store.id] = before


def _is_rekeyed(table: Table) -> bool:
    """Whether the table has the new primary key. Raise if it has neither that nor the old."""
    key = set(table.info.primary_key) - {table.column("scope_id").name}
    operation = table.column("schedule_op").name
    if key not in ({operation}, {operation, table.column("kind").name}):
        found = ", ".join(table.info.primary_key) or "none"
        raise SweeperError(
            f"the primary key of {table} ({found}) is neither the old nor the new one"
        )
    return len(key) == 2


def _rekey(editor: SchemaEditor, table: Table) -> None:
    mapped = table.settings.columns.get("kind", "kind")
    column = table.column("kind").name if "kind" in table else mapped
    operation = table.column("schedule_op").name
    leading = [name for name in table.info.primary_key if name != operation]
    # Not LIKE, which ignores case in some databases.
    prefix = f"substr(CAST({sql.quoted(operation)} AS text), 1, {len(FRESHNESS)})"
    value = f"CASE WHEN {prefix} = '{FRESHNESS}' THEN 'freshness' ELSE 'schedule' END"
    editor.widen_key(table, [*leading, column, operation], column, value)


def _refuse_half_rebuilt(connection: sa.Connection, table: Table | None, leftover: Table) -> None:
    if _count(connection, leftover) and not (table and _count(connection, table)):
        raise SweeperError(
            f"{leftover} holds rows while the table itself is missing or empty;"
            " finish or undo that rebuild by hand"
        )


def _remove_leftover(connection: sa.Connection, leftover: Table) -> None:
    """Drop the leftover if it is empty, and otherwise rename it: its rows may be the only copy."""
    if _count(connection, leftover):
        name = sql.quoted(_kept_name(leftover))
        sql.execute(connection, f"ALTER TABLE {leftover.qualified} RENAME TO {name}")
    else:
        sql.execute(connection, f"DROP TABLE {leftover.qualified}")


def _kept_name(leftover: Table) -> str:
    return f"{leftover.info.name}_kept"


def _refuse_other_kinds(connection: sa.Connection, table: Table) -> None:
    """An upgraded writer may have added `kind`. One that means something else is user data."""
    if _count(connection, table, table.text("kind").not_in(["", "freshness", "schedule"])):
        raise SweeperError(
            f"{table} has a column {table.column('kind').name!r} with values of its own;"
            " rename it, or map `kind` to another name"
        )


def _count(connection: sa.Connection, table: Table, *conditions: sql.Condition) -> int:
    query = sa.select(sa.func.count()).select_from(table.sql).where(*conditions)
    return connection.execute(query).scalar_one()


def run(sweep: Pass, settings: Settings, report: ScheduleStateMigrated) -> None:
    change = Rekey(settings.mapping(sweep.fleet.settings, TABLE))
    standing = alter_stores(sweep, change, report)
    for store, leftover in change.leftovers.items():
        sweep.note(
            f"migrating {store} renames {leftover}, the leftover of a rebuild, to"
            f" {_kept_name(leftover)}, or drops it if it is empty"
        )
    report.stores = len(standing.own)
    report.rows = sum(change.rows[store.id] for store in standing.migrated)


def check(checkup: Checkup, settings: Settings) -> None:
    mapping = settings.mapping(checkup.fleet.settings, TABLE)

    def check_store(store: Store) -> None:
        if Rekey(mapping).steps(store):
            checkup.may(store.database, store.tables.get(TABLE, mapping), "ALTER")

    checkup.each_store(check_store)


def _describe(settings: Settings) -> str:
    return f"Gives {settings.table or 'schedule_state'} the key (kind, schedule_op) in each store."


kind = Kind(
    Settings,
    ScheduleStateMigrated,
    run,
    migrates=True,
    check=check,
    tables=(SCHEDULE_STATE,),
    describe=_describe,
)

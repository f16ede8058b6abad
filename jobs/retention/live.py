"""Compares archived rows with those that a table holds now."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from sweeper import Database, Key, Table, sql

from . import records
from .contents import is_same
from .records import Layout, Record, Values


def compare(
    database: Database, table: Table, layout: Layout, archived: Sequence[Record]
) -> list[bool | None]:
    """For each archived row, whether the row that has its key is equal. None if there is none."""
    table.require(*layout.columns)
    keys = records.all_unpacked(layout.keys_of(archived))
    chosen = table.among([table.column(name) for name in layout.key], keys)

    def transaction(connection: sa.Connection) -> list[bool | None]:
        live = {layout.key_of(Record(row)): row for row in _rows(connection, table, layout, chosen)}
        return [
            is_same(connection, layout, record, live[key]) if key in live else None
            for record, key in zip(archived, keys, strict=True)
        ]

    return database.in_utc().read(transaction)


def are_present(
    database: Database, table: Table, layout: Layout, archived: Sequence[Record]
) -> list[bool]:
    """For each archived row, whether an equal live row exists. Rows need have no key."""
    table.require(*layout.columns)
    names = _to_search_by(table, layout, archived)

    def place(row: Values) -> Key:
        return tuple(records.unpack(row[name]) for name in names)

    places = list({place(record.row) for record in archived})
    chosen = table.among([table.column(name) for name in names], places) if names else sa.true()

    def transaction(connection: sa.Connection) -> list[bool]:
        live: dict[Key, list[Values]] = defaultdict(list)
        for row in _rows(connection, table, layout, chosen):
            live[place(row)].append(row)
        return [_take(connection, layout, record, live[place(record.row)]) for record in archived]

    return database.in_utc().read(transaction)


def _to_search_by(table: Table, layout: Layout, archived: Sequence[Record]) -> list[str]:
    """The columns to look rows up by: the key, or else the column with most distinct values."""
    if layout.key and all(None not in layout.key_of(record) for record in archived):
        return layout.key
    distinct = {}
    for name in layout.columns:
        column, values = table.column(name), [record.row[name] for record in archived]
        comparable = column.family not in ("json", "other") or column.type in ("uuid", "")
        keeps_its_value = layout.large_objects.get(name, "text") == "text"
        if comparable and keeps_its_value and all(map(_can_be_bound, values)):
            distinct[name] = len(set(map(records.unpack, values)))
    return [max(distinct, key=lambda name: distinct[name])] if distinct else []


def _can_be_bound(value: records.Value) -> bool:
    return "hex" in value if isinstance(value, dict) else value is not None


def _take(connection: sa.Connection, layout: Layout, record: Record, live: list[Values]) -> bool:
    """Remove from `live` a row that equals the record's, if there is one."""
    for n, row in enumerate(live):
        if is_same(connection, layout, record, row):
            del live[n]
            return True
    return False


def _rows(
    connection: sa.Connection, table: Table, layout: Layout, chosen: sql.Condition
) -> Iterator[Values]:
    """The chosen rows, with only the columns that were archived."""
    names = list(layout.columns)
    query = select_in_utc(table, names).where(chosen)
    return (records.packed(names, row) for row in connection.execute(query))


def select_in_utc(table: Table, names: list[str]) -> sa.Select[*tuple[Any, ...]]:
    """Selects these columns as the archive has them, in a transaction that is in UTC."""
    values = [table.dialect.in_utc(table[name], table.column(name)) for name in names]
    return sa.select(*sql.labelled("c", values))

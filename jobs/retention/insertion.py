"""Putting archived rows into a database, exactly as they were and over nothing."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from sweeper import SweeperError, Table, Tables, sql

from .records import Header, Layout, Record, Values, unpack

# Under both databases' limits on the parameters of one statement.
_MOST_VALUES = 30_000


class Destination:
    """The tables that an object's rows go back to."""

    def __init__(self, tables: Tables, header: Header, foreign: bool) -> None:
        self.database = tables.database
        self._tables = tables
        self._header = header
        self._foreign = foreign  # it is not where the rows came from

    def table(self, layout: Layout) -> Table | None:
        """None only in a foreign database, where a missing table is made."""
        anywhere = Tables(self.database, None, None)
        own = sql.quoted(self._tables.schema or layout.schema, layout.name)
        if not self._foreign:
            return anywhere.named(own)
        names = [n for n in (own, sql.quoted(layout.name)) if self.database.shape(n, None)]
        return anywhere.named(names[0]) if names else None

    def insert(self, records: Sequence[Record]) -> int:
        """Insert whole families in one transaction, but none whose parent meets a conflict."""
        header = self._header
        root = self._made(header.table)
        children = {name: self._made(layout) for name, layout in header.children.items()}

        def transaction(connection: sa.Connection) -> int:
            placed = [r for r in records if _insert(connection, root, [r.row], yielding=True)]
            for name, table in children.items():
                rows = [row for record in placed for row in record.children.get(name, ())]
                step = _MOST_VALUES // len(header.children[name].columns)
                for start in range(0, len(rows), step):
                    _insert(connection, table, rows[start : start + step], yielding=False)
            return len(placed)

        return self.database.write(transaction)

    def _made(self, layout: Layout) -> Table:
        table = self.table(layout)
        if table is None:
            self.database.write(lambda db: sql.execute(db, self._create(layout)), ddl=True)
            table = self._tables.named(sql.quoted(layout.name))
        table.require(*layout.columns)
        return table

    def _create(self, layout: Layout) -> str:
        """SQLite's columns need no type, and then keep every value as it is."""
        typed = self.database.url.dialect != "sqlite"
        if typed and self._header.dialect == "sqlite":
            raise SweeperError(f"create {layout.name} first: SQLite's types are not PostgreSQL's")
        parts = [
            sql.quoted(name) + (f" {self._type(spelt)}" if typed else "")
            for name, spelt in layout.columns.items()
        ]
        if layout.key:
            parts.append(f"PRIMARY KEY ({', '.join(map(sql.quoted, layout.key))})")
        return f"CREATE TABLE {sql.quoted(layout.name)} ({', '.join(parts)})"

    def _type(self, spelt: str) -> str:
        """A type that this database lacks, such as an enum, becomes text."""
        return spelt if self.database.value(sa.select(sa.func.to_regtype(spelt))) else "text"


def _insert(connection: sa.Connection, table: Table, rows: list[Values], yielding: bool) -> bool:
    """Whether a row went in. If `yielding`, a conflict is no error."""
    sqlite = table.shape.dialect == "sqlite"
    names = [name for name in rows[0] if not table.column(name).generated]
    head = f"INTO {table.qualified} ({', '.join(sql.quoted(table.column(n).name) for n in names)})"
    # A table's own ON CONFLICT REPLACE would overwrite, and an identity would refuse its number.
    head = f"OR ABORT {head}" if sqlite else f"{head.replace('%', '%%')} OVERRIDING SYSTEM VALUE"
    values: list[Any] = []
    tuples = []
    for row in rows:
        marks = []
        for value in (row[name] for name in names):
            raw = isinstance(value, dict) and value.get("text_hex")
            marks.append("%s" if not sqlite else "CAST(? AS TEXT)" if raw else "?")
            values.append(bytes.fromhex(raw) if raw else unpack(value))
        tuples.append(f"({', '.join(marks)})")
    tail = "ON CONFLICT DO NOTHING" if yielding else ""
    statement = f"INSERT {head} VALUES {', '.join(tuples)} {tail} RETURNING 1"
    return bool(connection.exec_driver_sql(statement, tuple(values)).all())

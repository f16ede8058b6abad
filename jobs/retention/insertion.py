"""Putting archived rows into a database, exactly as they were and over nothing."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from sweeper import Key, SweeperError, Table, Tables, sql

from .records import Header, Layout, Record, Values, unpack

# Under both databases' limits on the parameters of one statement.
_MOST_VALUES = 30_000
_UNIQUE_OR_EXCLUDED = ("23505", "23P01")


class Taken(SweeperError):
    """A live row has one of the unique values of a row to be restored."""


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
        url = self.database.url
        if url.dialect == "sqlite" and not Path(url.address).exists():  # a plan makes no file
            return None
        names = [n for n in (own, sql.quoted(layout.name)) if self.database.shape(n, None)]
        return anywhere.named(names[0]) if names else None

    def prepare(self) -> None:
        """Raise unless every table can take the archived columns."""
        self._root = self._made(self._header.table)
        self._children = {name: self._made(each) for name, each in self._header.children.items()}

    def insert(self, records: Sequence[Record]) -> list[tuple[Record, Table]]:
        """Insert whole families, all or none. Returns those that a table did not keep as given."""

        def transaction(connection: sa.Connection) -> list[tuple[Record, Table]]:
            parts = {self._root: [(record, record.row) for record in records]}
            for name, table in self._children.items():
                parts[table] = [(r, row) for r in records for row in r.children.get(name, ())]
            rows = {table: [row for _, row in part] for table, part in parts.items() if part}
            placed = {}
            for table, own in rows.items():
                try:
                    placed[table] = _insert(connection, table, own)
                except Taken as error:
                    raise error if table is self._root else SweeperError(str(error)) from None
            altered: dict[int, tuple[Record, Table]] = {}
            for table, own in rows.items():  # only now, since a child's trigger may touch a parent
                with self.database.utc_block(connection):
                    live = _read_back(connection, table, list(own[0]), placed[table])
                for record, row in parts[table]:
                    if tuple(map(unpack, row.values())) not in live:
                        altered.setdefault(id(record), (record, table))
            return list(altered.values())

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
        if layout.key:  # not a primary key, since a child's may hold NULL
            parts.append(f"UNIQUE ({', '.join(map(sql.quoted, layout.key))})")
        return f"CREATE TABLE {sql.quoted(layout.name)} ({', '.join(parts)})"

    def _type(self, spelt: str) -> str:
        """A type that this database lacks, such as an enum, becomes text."""
        return spelt if self.database.value(sa.select(sa.func.to_regtype(spelt))) else "text"


def _insert(connection: sa.Connection, table: Table, rows: list[Values]) -> list[Key]:
    """Each new row's key, followed by its address if the key may hold NULL."""
    sqlite = table.shape.dialect == "sqlite"
    placed: list[Sequence[Any]] = []
    step = _MOST_VALUES // len(rows[0])
    taken = Taken(f"a live row of {table} has a unique value of an archived one")
    for start in range(0, len(rows), step):
        try:
            placed += connection.exec_driver_sql(*_statement(table, rows[start : start + step]))
        except sa.exc.IntegrityError as error:
            if getattr(error.orig, "sqlstate", None) in _UNIQUE_OR_EXCLUDED:
                raise taken from None
            raise
    if len(placed) < len(rows):
        raise taken if sqlite else SweeperError(f"a trigger on {table} dropped a restored row")
    return list(map(tuple, placed))


def _statement(table: Table, rows: list[Values]) -> tuple[str, tuple[Any, ...]]:
    sqlite = table.shape.dialect == "sqlite"
    names = [name for name in rows[0] if not table.column(name).generated]
    head = f"INSERT INTO {table.qualified} ({_listed(table, names)})"
    returned = [*table.key, table.address] if table.has_null_keys else table.key
    tail = "RETURNING " + ", ".join(sql.quoted(column.name) for column in returned)
    if sqlite:  # this overrules a table's own ON CONFLICT REPLACE, and leaves its triggers' alone
        tail = f"ON CONFLICT DO NOTHING {tail}"
    else:  # ON CONFLICT is refused by a table with a deferrable key
        head, tail = f"{head} OVERRIDING SYSTEM VALUE".replace("%", "%%"), tail.replace("%", "%%")
    values: list[Any] = []
    tuples = []
    for row in rows:
        marks = []
        for value in (row[name] for name in names):
            raw = isinstance(value, dict) and value.get("text_hex")
            marks.append("%s" if not sqlite else "CAST(? AS TEXT)" if raw else "?")
            values.append(bytes.fromhex(raw) if raw else unpack(value))
        tuples.append(f"({', '.join(marks)})")
    return f"{head} VALUES {', '.join(tuples)} {tail}", tuple(values)


def _listed(table: Table, names: list[str]) -> str:
    return ", ".join(sql.quoted(table.column(name).name) for name in names)


def _read_back(
    connection: sa.Connection, table: Table, names: list[str], placed: list[Key]
) -> set[Key]:
    """The new rows after their triggers. One with NULL in its key is found by its address."""
    width = len(table.key)
    keys = [row[:width] for row in placed if None not in row[:width]]
    addresses = [row[width:] for row in placed if None in row[:width]]
    query = sa.select(*(table[name].label(f"c{n}") for n, name in enumerate(names)))
    found: set[Key] = set()
    for columns, wanted in ((table.key, keys), ([table.address], addresses)):
        if wanted:
            found.update(map(tuple, connection.execute(query.where(table.among(columns, wanted)))))
    return found

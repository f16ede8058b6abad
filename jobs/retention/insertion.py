"""Inserts archived rows exactly as they were. It never overwrites a live row."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from sweeper import (
    Database,
    Key,
    NewRows,
    SweeperError,
    Table,
    Tables,
    cached_property,
    relations,
    sql,
)

from .contents import Contents
from .live import select_in_utc
from .records import Header, Layout, Record, Values, all_unpacked, child_rows, unpack
from .relinking import relink

_DISOWNED = "this role could not give a large object back to its owner, who may read and write it"
_UNPLACED = "in {} itself: the archive does not say whether it was in a table that inherits from it"


class Taken(SweeperError):
    """A live row has one of the unique values of a row to be restored."""


@dataclass(frozen=True, eq=False)
class _Target:
    """The table that an archived one is restored to."""

    layout: Layout
    table: Table
    heirs: dict[str, str]  # by the names that records give them
    oid: int | None  # its own `Part.oid`, if it has heirs


@dataclass
class _Part:
    """The rows that go into one table, each beside its family."""

    table: Table
    is_root: bool
    # The table's `Part.oid`, if it has heirs and the archive does not say which held the rows.
    unsure_oid: int | None
    families: list[Record]
    rows: list[Values]

    @cached_property
    def values(self) -> list[Key]:
        return all_unpacked(map(dict.values, self.rows))


class Destination:
    """The tables that an object's rows go back to."""

    def __init__(self, tables: Tables, header: Header, foreign: bool) -> None:
        self.database = tables.database
        self._tables = tables
        self._header = header
        self._foreign = foreign  # it is not where the rows came from
        self._found: dict[tuple[str | None, str], Table | None] = {}

    def table(self, layout: Layout) -> Table | None:
        """The live table. None if it is missing from a foreign database, where it will be made."""
        name = layout.schema, layout.name
        table = self._found[name] = self._found.get(name) or self._find(layout)
        return table

    def shown(self, layout: Layout) -> str:
        """The live table's name in reports. Call `prepare` first."""
        table = self.table(layout)
        return self._tables.shown(table) if table else layout.name

    def _find(self, layout: Layout) -> Table | None:
        anywhere = Tables(self.database, None, None)
        own = sql.quoted(self._tables.schema or layout.schema, layout.name)
        if not self._foreign:
            return anywhere.named(own)
        if self.database.url.is_missing_file:  # a plan makes no file
            return None
        if not self.database.url.looks_in(self._header.table.schema):  # it names another schema
            own = sql.quoted(layout.name)
        names = [n for n in (own, sql.quoted(layout.name)) if self.database.table_info(n, None)]
        return anywhere.named(names[0]) if names else None

    def prepare(self) -> None:
        """Raise unless every table can take the archived columns."""
        self._root = self._target(self._header.table)
        self._children = {name: self._target(each) for name, each in self._header.children.items()}
        self._unlinked = {
            name: (table, layout)
            for name, layout in self._header.unlinked.items()
            if (table := self.table(layout))
        }
        for table, layout in self._unlinked.values():
            table.require(*layout.columns)

    def insert(
        self, records: Sequence[Record], overflow: Callable[[], Iterable[Record]]
    ) -> list[tuple[Record, str]]:
        """Insert whole families, all or none. Returns those that are not as they were, and how.

        `overflow` gives more of the rows of a single family. Families that all broke a foreign key
        when they were archived may break it again.
        """

        def transaction(connection: sa.Connection) -> list[tuple[Record, str]]:
            contents = Contents(connection, self._foreign)
            altered = self._insert_lines(connection, contents, records)
            for line in overflow():
                line.large_objects = records[0].large_objects
                for _, how in self._insert_lines(connection, contents, [line]).values():
                    altered.setdefault(id(records[0]), (records[0], how))
            altered |= {id(r): (r, _DISOWNED) for r in records if contents.lost_an_owner(r)}
            return list(altered.values())

        orphaned = all(record.orphaned for record in records)
        unchecked = orphaned and self.database.dialect.foreign_keys_are_optional
        return self.database.write(transaction, ddl=unchecked)

    def _insert_lines(
        self, connection: sa.Connection, contents: Contents, records: Sequence[Record]
    ) -> dict[int, tuple[Record, str]]:
        parts = self._parts(records, contents)
        together = [parts] if self._header.is_tangled else [[part] for part in parts]
        placed = [keys for some in together for keys in _insert(connection, some)]
        self.database.dialect.check_deferred(connection)
        altered: dict[int, tuple[Record, str]] = {}
        # Only now, since a child's trigger may touch a parent.
        with self.database.utc_block(connection):
            for part, keys in zip(parts, placed, strict=True):
                for record, how in _alterations(self.database, connection, part, keys):
                    altered.setdefault(id(record), (record, how))
        self._relink(connection, records)
        return altered

    def relink(self, records: Sequence[Record]) -> None:
        """For families that are back already: a row that referred to one may have come later."""
        if any(record.unlinked for record in records):
            self.database.write(lambda db: self._relink(db, records))

    def _relink(self, connection: sa.Connection, records: Sequence[Record]) -> None:
        for name, (table, layout) in self._unlinked.items():
            rows = [row for record in records for row in record.unlinked.get(name, ())]
            relink(connection, table, layout, rows)

    def _parts(self, records: Sequence[Record], contents: Contents) -> list[_Part]:
        """The rows by the table that they go to, parents first, with their large objects made."""
        parts: dict[tuple[_Target, str | None], _Part] = {}
        for target, family, own in self._rows(records):
            if (part := parts.get((target, own.table))) is None:
                unsure = None if own.table else target.oid
                table = self._heir(target, own.table) if own.table else target.table
                part = parts[target, own.table] = _Part(table, target is self._root, unsure, [], [])
            row = contents.put_back(target.layout, own)
            if row is not own.row and any(row[name] != own.row[name] for name in target.layout.key):
                raise Taken(f"the key of {target.table} names a large object whose number is taken")
            part.families.append(family)
            part.rows.append(row)
        return list(parts.values())

    def _rows(self, records: Sequence[Record]) -> Iterator[tuple[_Target, Record, Record]]:
        """Each row with its family. One that several families share comes with the first."""
        yield from ((self._root, record, record) for record in records if record.of is None)
        for name, target in self._children.items():
            for record, child in child_rows(records, name, target.layout):
                yield target, record, child

    def _target(self, layout: Layout) -> _Target:
        table = self._find_or_create(layout)
        tree = relations.inheritance(self.database, table.info)
        return _Target(
            layout,
            table,
            {part.name: part.qualified for part in tree[1:]},
            tree[0].oid if len(tree) > 1 else None,
        )

    def _heir(self, target: _Target, name: str) -> Table:
        """The table that a row was in. If a foreign database lacks it, the parent takes the row."""
        if name in target.heirs:
            return Tables(self.database, None, None).named(target.heirs[name])
        if self._foreign or name in (target.layout.name, sql.quoted(target.layout.name)):
            return target.table
        raise SweeperError(
            f"it was in {name}, which no longer inherits from {target.table}; create that again,"
            " or restore `--into` another database"
        )

    def _find_or_create(self, layout: Layout) -> Table:
        table = self.table(layout)
        if table is None:
            self.database.write(lambda db: sql.execute(db, self._create(layout)), ddl=True)
            table = self._tables.named(sql.quoted(layout.name))
        table.require(*layout.columns)
        return table

    def _create(self, layout: Layout) -> str:
        """The CREATE TABLE for an archived table. A type unknown here, such as an enum, is text."""
        dialect, parts = self.database.dialect, []
        for name, spelling in layout.columns.items():
            fallback = layout.large_objects.get(name, "text")
            type_ = dialect.restored_type(self.database, self._header.dialect, spelling, fallback)
            if type_ is None:
                raise SweeperError(
                    f"create {layout.name} first: the archive's types are not {dialect.title}'s"
                )
            parts.append(f"{sql.quoted(name)} {type_}".rstrip())
        if layout.key:  # not a primary key, since a child's may hold NULL
            parts.append(f"UNIQUE ({', '.join(map(sql.quoted, layout.key))})")
        return f"CREATE TABLE {sql.quoted(layout.name)} ({', '.join(parts)})"


def _insert(connection: sa.Connection, parts: list[_Part]) -> list[list[Key]]:
    """Insert the rows. Returns each one's key, followed by its address if the key may hold NULL."""
    placed = parts[0].table.dialect.insert_new(connection, list(map(_new_rows, parts)))
    if placed is None:
        tables = " or ".join(str(part.table) for part in parts)
        error = Taken if parts[0].is_root else SweeperError
        raise error(f"a live row of {tables} has a unique value of an archived one")
    for n, part in enumerate(parts):
        if len(placed[n]) < len(part.rows):
            placed[n] = _routed(connection, part) if part.unsure_oid else []
        if not placed[n]:
            raise SweeperError(f"a trigger on {part.table} dropped a restored row")
    return placed


def _new_rows(part: _Part) -> NewRows:
    table, rows, values = part.table, part.rows, part.values
    names = [name for name in rows[0] if not table.column(name).generated]
    if len(names) < len(rows[0]):
        values = all_unpacked([row[name] for name in names] for row in rows)
    returning = [*table.key, table.address] if table.has_null_keys else table.key
    return NewRows(table, [table.column(name) for name in names], values, returning)


def _routed(connection: sa.Connection, part: _Part) -> list[Key]:
    """The rows' keys, if a trigger has put them all into tables that inherit from theirs."""
    table = part.table
    keys = [tuple(unpack(row.get(column.name)) for column in table.key) for row in part.rows]
    query = sa.select(sa.func.count()).select_from(table.sql).where(table.among(table.key, keys))
    return keys if connection.scalar(query) == len(keys) else []


def _alterations(
    database: Database, connection: sa.Connection, part: _Part, placed: list[Key]
) -> Iterator[tuple[Record, str]]:
    """The families whose rows read back differently from the archive, each with how."""
    table, names = part.table, list(part.rows[0])
    live = _read_back(database, connection, table, names, placed)
    unplaced: set[Key] = set()
    if part.unsure_oid:
        own = table.dialect.part_id(table) == sql.bind(part.unsure_oid)
        unplaced = _read_back(database, connection, table, names, placed, own)
    for family, values in zip(part.families, part.values, strict=True):
        if values not in live:
            yield family, f"a trigger or a column's type in {table} changed what was archived"
        elif unplaced and values in unplaced:
            yield family, _UNPLACED.format(table)


def _read_back(
    database: Database,
    connection: sa.Connection,
    table: Table,
    names: list[str],
    placed: list[Key],
    *only: sql.Condition,
) -> set[Key]:
    """The new rows after their triggers. One with NULL in its key is found by its address."""
    width = len(table.key)
    keys, addresses = placed, []
    if table.has_null_keys:
        keys = [row[:width] for row in placed if None not in row[:width]]
        addresses = [row[width:] for row in placed if None in row[:width]]
    query = select_in_utc(table, names).where(*only)
    found: set[Key] = set()
    for columns, wanted in ((table.key, keys), ([table.address], addresses)):
        if wanted:
            found.update(database.tuples_on(connection, query.where(table.among(columns, wanted))))
    return found

"""Finds, locks and inserts rows in SQLite."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import sqlalchemy as sa

from sweeper.db.dialects.base import Dialect
from sweeper.db.dialects.row_operations import InsertOnConflict, NewRows
from sweeper.db.protocols import AnyTable, DatabaseLike, Key, TableLike
from sweeper.db.sql import Condition, Expression, bind, execute
from sweeper.db.table_info import Column, is_utf8, listed

_MOST_VALUES = 30_000  # under the limit on one statement's parameters
_DEFER_KEYS = "PRAGMA defer_foreign_keys = ON"  # until the transaction ends


class SQLiteRows(Dialect):
    row_address = Column("_rowid_", "INTEGER", "integer", nullable=False)
    address_is_indexed = True
    foreign_keys_are_optional = True
    large_objects = None

    def version(self, table: TableLike) -> list[Expression]:
        return []

    def part_id(self, table: TableLike) -> Expression:
        return sa.null()

    def among(self, table: TableLike, columns: Sequence[Column], keys: Sequence[Key]) -> Condition:
        left = sa.tuple_(*table.of(columns)) if len(columns) > 1 else table.of(columns)[0]
        return left.in_(_set_of(keys, len(columns)))

    def text_among(self, text: Expression, texts: Sequence[str]) -> Condition:
        return text.in_(_set_of([(each,) for each in texts], 1))

    def in_query(self, table: TableLike, query: sa.Select[*tuple[Any, ...]]) -> Condition:
        return sa.tuple_(*table.of(table.key)).in_(query)  # NOT EXISTS would be quadratic

    def selective(self, condition: Condition) -> Condition:
        return sa.func.likelihood(condition, sa.literal_column("0.0001"))

    def children(
        self, child: TableLike, pairs: Sequence[tuple[Expression, ...]], parents: Condition
    ) -> Condition:
        # A foreign key compares by the parent's collation, where IN would by the child's.
        key = child.of([child.address] if child.has_null_keys else child.key)
        joins = [theirs == own for own, theirs in pairs]
        return sa.tuple_(*key).in_(sa.select(*key).where(parents, *joins).correlate(None))

    def lock_rows(self, db: sa.Connection, table: TableLike, rows: Callable[[], Condition]) -> None:
        """A write transaction has locked the whole file already."""

    def modify(self, db: sa.Connection, statement: sa.Update | sa.Delete) -> int:
        db.execute(statement)  # whose count the driver gives only if it begins with its verb
        return int(db.execute(sa.select(sa.func.changes())).scalar_one())

    def delete_together(
        self, db: sa.Connection, rows: Mapping[AnyTable, Condition]
    ) -> dict[AnyTable, int]:
        execute(db, _DEFER_KEYS)
        # Counted apart, since a row that a cascade takes first is in no statement's count.
        counts = {t: sa.select(sa.func.count()).select_from(t.sql).where(rows[t]) for t in rows}
        gone = {table: db.execute(count).scalar_one() for table, count in counts.items()}
        for table, going in rows.items():
            db.execute(sa.delete(table.sql).where(going))
            gone[table] -= db.execute(counts[table]).scalar_one()
        return gone

    def check_deferred(self, db: sa.Connection) -> None:
        """No trigger waits for the commit."""

    def insert(self, table: sa.TableClause) -> InsertOnConflict:
        from sqlalchemy.dialects.sqlite import insert

        return insert(table)

    def insert_new(self, db: sa.Connection, inserts: Sequence[NewRows]) -> list[list[Key]] | None:
        execute(db, _DEFER_KEYS)
        placed = [list(_insert(db, new)) for new in inserts]
        return placed if list(map(len, placed)) == [len(new.rows) for new in inserts] else None

    def restored_type(
        self, database: DatabaseLike, source: str, spelling: str, fallback: str
    ) -> str:
        return ""  # a column with no type keeps every value as it is


def _insert(db: sa.Connection, new: NewRows) -> Iterator[Key]:
    step = _MOST_VALUES // len(new.columns)
    for start in range(0, len(new.rows), step):
        rows = new.rows[start : start + step]
        # Text that is not UTF-8 can be bound only as bytes.
        marks = [", ".join("?" if is_utf8(v) else "CAST(? AS TEXT)" for v in row) for row in rows]
        values = [v if is_utf8(v) else v.encode(errors="surrogateescape") for v in chain(*rows)]
        # DO NOTHING overrules a table's own ON CONFLICT REPLACE, and leaves its triggers' alone.
        statement = (
            f"INSERT INTO {new.table.qualified} ({listed(new.columns)})"
            f" VALUES ({'), ('.join(marks)}) ON CONFLICT DO NOTHING"
            f" RETURNING {listed(new.returning)}"
        )
        yield from map(tuple, db.exec_driver_sql(statement, tuple(values)))


def _set_of(keys: Sequence[Key], width: int) -> Any:
    """The right side of an IN, bound as one JSON value where that is exact."""
    values = keys if width > 1 else [key[0] for key in keys]
    if set(map(type, chain.from_iterable(keys))) - {int, str}:
        return values  # JSON carries no bytes, and might round a float
    # Literal columns, since those of `table_valued` are slow to build for each of many stores.
    parts = [f"json_extract(value, '$[{n}]')" for n in range(width)] if width > 1 else ["value"]
    each = sa.func.json_each(bind(json.dumps(values)))
    return sa.select(*map(sa.literal_column, parts)).select_from(each)

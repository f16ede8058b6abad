"""Finds, locks and inserts rows in PostgreSQL."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from sweeper.db.dialects.base import Dialect
from sweeper.db.dialects.postgresql import insertion
from sweeper.db.dialects.postgresql.large_objects import PostgresLargeObjects
from sweeper.db.dialects.row_operations import InsertOnConflict, NewRows
from sweeper.db.protocols import AnyTable, DatabaseLike, Key, TableLike
from sweeper.db.sql import Condition, Declared, Expression, bind, execute
from sweeper.db.table_info import Column

_UNIQUE_OR_EXCLUDED = ("23505", "23P01")


class PostgresRows(Dialect):
    row_address = Column("ctid", "tid", "other", nullable=False)
    address_is_indexed = False
    foreign_keys_are_optional = False
    large_objects = PostgresLargeObjects()

    def version(self, table: TableLike) -> list[Expression]:
        return [sa.cast(sa.literal_column(f"{table.qualified}.xmin"), sa.Text)]

    def part_id(self, table: TableLike) -> Expression:
        return sa.literal_column(f"{table.qualified}.tableoid::int8")

    def among(self, table: TableLike, columns: Sequence[Column], keys: Sequence[Key]) -> Condition:
        arrays = [
            sa.cast(bind(_array([key[n] for key in keys])), Declared(column.type + "[]"))
            for n, column in enumerate(columns)
        ]
        if len(arrays) == 1:
            return table.of(columns)[0] == sa.any_(arrays[0])
        return sa.tuple_(*table.of(columns)).in_(sa.select(*map(sa.func.unnest, arrays)))

    def text_among(self, text: Expression, texts: Sequence[str]) -> Condition:
        return text == sa.any_(bind(list(texts)))

    def in_query(self, table: TableLike, query: sa.Select[*tuple[Any, ...]]) -> Condition:
        # NOT IN would be quadratic once its set outgrows memory.
        pairs = zip(query.selected_columns, table.of(table.key), strict=True)
        return query.where(*(one == other for one, other in pairs)).correlate(table.sql).exists()

    def selective(self, condition: Condition) -> Condition:
        return condition  # its statistics count NULL apart

    def children(
        self, child: TableLike, pairs: Sequence[tuple[Expression, ...]], parents: Condition
    ) -> Condition:
        own, theirs = zip(*pairs, strict=True)
        return sa.tuple_(*own).in_(sa.select(*theirs).where(parents).correlate(None))

    def lock_rows(self, db: sa.Connection, table: TableLike, rows: Callable[[], Condition]) -> None:
        query = sa.select(sa.literal(1)).select_from(table.sql).where(rows())
        db.execute(sa.select(sa.func.count()).select_from(query.with_for_update().subquery()))

    def modify(self, db: sa.Connection, statement: sa.Update | sa.Delete) -> int:
        return db.execute(statement).rowcount

    def delete_together(
        self, db: sa.Connection, rows: Mapping[AnyTable, Condition]
    ) -> dict[AnyTable, int]:
        """Foreign keys are checked when a statement ends, so one statement does it all."""
        deletes = {table: sa.delete(table.sql).where(going) for table, going in rows.items()}
        if len(deletes) == 1:  # a table with a rule cannot be changed in a WITH
            return {table: db.execute(delete).rowcount for table, delete in deletes.items()}
        gone = [delete.returning(sa.literal_column("1")).cte() for delete in deletes.values()]
        counts = [sa.select(sa.func.count()).select_from(each).scalar_subquery() for each in gone]
        return dict(zip(rows, db.execute(sa.select(*counts)).one(), strict=True))

    def check_deferred(self, db: sa.Connection) -> None:
        execute(db, "SET CONSTRAINTS ALL IMMEDIATE")

    def insert(self, table: sa.TableClause) -> InsertOnConflict:
        from sqlalchemy.dialects.postgresql import insert

        return insert(table)

    def insert_new(self, db: sa.Connection, inserts: Sequence[NewRows]) -> list[list[Key]] | None:
        try:
            return insertion.insert(db, inserts)
        except sa.exc.IntegrityError as error:  # a table with a deferrable key refuses ON CONFLICT
            if getattr(error.orig, "sqlstate", None) in _UNIQUE_OR_EXCLUDED:
                return None
            raise

    def restored_type(
        self, database: DatabaseLike, source: str, spelling: str, fallback: str
    ) -> str | None:
        if source != self.name:
            return None
        return spelling if database.value(sa.select(sa.func.to_regtype(spelling))) else fallback


def _array(values: list[Any]) -> object:
    """Whole numbers and text as an array's literal, which psycopg takes far longer to write."""
    types = set(map(type, values))
    if types == {int}:
        return "{" + msgspec.json.encode(values).decode()[1:-1] + "}"
    if types == {str}:
        escaped = [value.replace("\\", "\\\\").replace('"', '\\"') for value in values]
        return '{"' + '","'.join(escaped) + '"}'
    return values

"""A link: a foreign key between two tables, or a join that the config declares in its place."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from sweeper.db.relations import ForeignKey
from sweeper.db.sql import Condition, Expression, labelled
from sweeper.db.table import Table
from sweeper.db.table_info import Column
from sweeper.errors import SweeperError

Query = sa.Select[*tuple[Any, ...]]


@dataclass(frozen=True)
class Link:
    """The rows of `child` that refer to a row of `parent`."""

    child: Table
    parent: Table
    pairs: tuple[tuple[str, str], ...]  # each of the child's columns, with the parent's
    cascades: bool = field(default=False, compare=False)  # a delete would remove or change them
    deletes: bool = field(default=False, compare=False)  # it would remove them
    is_declared: bool = field(default=False, compare=False)

    @staticmethod
    def of(child: Table, parent: Table, key: ForeignKey) -> "Link":
        pairs = ((_column(child, a).name, _column(parent, b).name) for a, b in key.pairs)
        return Link(child, parent, tuple(sorted(pairs)), key.cascades, key.deletes)

    @staticmethod
    def declared(child: Table, parent: Table, on: dict[str, str]) -> "Link":
        child.require(*on)
        parent.require(*on.values())
        pairs = ((child.column(a).name, parent.column(b).name) for a, b in on.items())
        return Link(child, parent, tuple(sorted(pairs)), is_declared=True)

    def __str__(self) -> str:
        return f"{self.child}({', '.join(own for own, _ in self.pairs)})"

    @property
    def columns(self) -> list[Column]:
        """The child's."""
        return [_column(self.child, own) for own, _ in self.pairs]

    @property
    def referred(self) -> list[Column]:
        """The parent's."""
        return [_column(self.parent, theirs) for _, theirs in self.pairs]

    def sides(self, referred: Sequence[Expression] = ()) -> list[tuple[Expression, ...]]:
        """Each pair of columns to compare. `referred` stands in for the parent's."""
        pairs = zip(
            self.child.of(self.columns), referred or self.parent.of(self.referred), strict=True
        )
        return [
            pair if self._can_compare(own, theirs) else tuple(sa.cast(c, sa.Text) for c in pair)
            for pair, own, theirs in zip(pairs, self.columns, self.referred, strict=True)
        ]

    def joins(self, referred: Sequence[Expression] = ()) -> list[Condition]:
        # The parent is on the left, since SQLite compares a key by the parent's collation.
        return [theirs == own for own, theirs in self.sides(referred)]

    def lookups(self, referred: Sequence[Expression] = ()) -> list[Condition]:
        """The joins, for finding the children of known parents by a column that is often NULL."""
        return list(map(self.child.dialect.selective, self.joins(referred)))

    def children(self, parents: Condition, *columns: Expression) -> Query:
        """Columns of the rows that refer to these parents."""
        chosen = sa.select(*labelled("k", self.parent.of(self.referred))).where(parents).subquery()
        joined = chosen.join(self.child.sql, sa.and_(*self.lookups(list(chosen.c))))
        return sa.select(*columns).select_from(joined)

    def has_parent(self, condition: Condition) -> Condition:
        """The child's rows whose parent meets the condition."""
        return sa.exists(sa.literal(1)).where(*self.joins(), condition).correlate(self.child.sql)

    def _can_compare(self, own: Column, theirs: Column) -> bool:
        is_alike = own.family == theirs.family or self.child.dialect.compares_any_types
        return is_alike or not self.is_declared


def equal(one: Iterable[Expression], other: Iterable[Expression]) -> list[Condition]:
    return [a == b for a, b in zip(one, other, strict=True)]


def _column(table: Table, name: str) -> Column:
    """By the database's name for it, which a mapping may give another meaning."""
    if column := table.info.column(name):
        return column
    raise SweeperError(f"a foreign key names {name!r}, which is no column of {table}")

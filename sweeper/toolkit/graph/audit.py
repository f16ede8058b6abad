"""Counts a family's rows for the audit. Each counts for the owner of its root."""

from collections import Counter
from collections.abc import Sequence

import sqlalchemy as sa

from sweeper.db.sql import labelled
from sweeper.db.table import Key, Table
from sweeper.engine.audit import Lines
from sweeper.engine.context import Pass
from sweeper.fleet.stores import Store
from sweeper.state.audit import Line
from sweeper.toolkit.accounting import RowAudit
from sweeper.toolkit.graph.family import Family
from sweeper.toolkit.graph.links import Link, Query
from sweeper.toolkit.graph.queries import Descendants


class FamilyCount:
    """The rows that deleting some roots would delete or unlink, by table and owner.

    With a connection, it counts for `RowAudit.record` in the transaction that has locked them. If
    the roots have one owner, it then reads no other table, and its counts are only placeholders.
    """

    def __init__(
        self,
        sweep: Pass,
        store: Store,
        family: Family,
        keys: Sequence[Key],
        connection: sa.Connection | None = None,
    ) -> None:
        self._family, self._connection = family, connection
        self._going = Descendants.of_keys(family, keys)
        self._audit = audit = RowAudit(sweep, store, family.root)
        self._roots = Counter({audit.line: len(keys)})
        if audit.ids:
            self._roots = audit.count(self._going.roots, connection)

    def all(self) -> Lines:
        family = self._family
        return sum(
            [*map(self.deleted, family.members), *map(self.unlinked, family.unlinks)], Lines()
        )

    def deleted(self, table: Table) -> Lines:
        if table is self._family.root:
            return self._roots
        if not self._audit.ids:
            rows = sa.select(sa.literal(1)).select_from(table.sql).where(self._going.rows(table))
            return self._count(rows, table, "deleted")
        columns = labelled("c", [*self._audit.ids, *table.identity])
        rows = sa.select(*columns).select_from(table.sql).where(self._going.joined(table))
        return self._count(self._once_each(rows, table), table, "deleted")

    def unlinked(self, link: Link) -> Lines:
        going, child, ids = self._going, link.child, self._audit.ids
        columns = labelled("c", [*ids, *link.parent.of(link.referred)])
        parents = sa.select(*columns).where(going.joined(link.parent)).subquery()
        owners, referred = list(parents.c)[: len(ids)], list(parents.c)[len(ids) :]
        source = parents.join(child.sql, sa.and_(*link.lookups(referred)))
        rows = sa.select(*labelled("c", [*owners, *child.identity])).select_from(source)
        if child in self._family.owning:
            rows = rows.where(going.rows(child).is_not(sa.true()))
        return self._count(self._once_each(rows, link.parent), child, "unlinked")

    def _once_each(self, rows: Query, member: Table) -> Query:
        """A row that belongs to several roots counts for one of them."""
        if self._family.has_one_path(member):
            return rows
        found, width = list(rows.subquery().c), len(self._audit.ids)
        place = sa.func.row_number().over(
            partition_by=found[width:], order_by=found[:width] or None
        )
        ranked = sa.select(*found, place.label("place")).subquery()
        return sa.select(ranked).where(ranked.c.place == 1)

    def _count(self, rows: Query, table: Table, action: str) -> Lines:
        def like(line: Line) -> Line:
            return line._replace(table=self._family.name(table), action=action)

        if self._connection and len(self._roots) == 1:
            return Counter(map(like, self._roots))
        lines = self._audit.count_query(rows, like(self._audit.line), self._connection)
        if self._connection:  # a child with no foreign key may yet arrive for any of the owners
            lines.update(dict.fromkeys(map(like, self._roots), 0))
        return lines

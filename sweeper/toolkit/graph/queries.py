"""The SQL that finds a family's rows, given a condition on its root."""

from collections.abc import Sequence

import sqlalchemy as sa

from sweeper.db.sql import Condition, Expression, labelled
from sweeper.db.table import Key, Table
from sweeper.toolkit.graph.family import Family
from sweeper.toolkit.graph.links import Link, Query, equal
from sweeper.toolkit.rows import Rows


class Descendants:
    """Some rows of a family's root, with all that belongs to them or refers to them.

    The SQL uses joins and WITH in place of nesting, which SQLite parses only about ten deep.
    """

    def __init__(self, family: Family, roots: Condition) -> None:
        self.family = family
        self.roots = roots
        self.key = family.root.of(family.root.key)
        self._by_table: dict[Table, sa.CTE] = {}

    @staticmethod
    def of_keys(family: Family, keys: Sequence[Key]) -> "Descendants":
        return Descendants(family, family.root.among(family.root.key, keys))

    @staticmethod
    def of_rows(family: Family, rows: Rows) -> "Descendants":
        """In a subquery, the user's own SQL cannot take a child's column for the root's."""
        key = rows.table.of(rows.table.key)
        chosen = rows.select(*labelled("c", key)).cte()
        return Descendants(family, sa.tuple_(*key).in_(sa.select(chosen).correlate(None)))

    def rows(self, table: Table) -> Condition:
        """A member's rows, as a condition on that table alone."""
        links = self.family.owning[table]
        if not links:
            return self.roots
        if len(links) == 1:
            return table.dialect.children(table, links[0].sides(), self.joined(links[0].parent))
        identity = self._by_every_path(table).c[len(self.key) :]
        return sa.tuple_(*table.identity).in_(sa.select(*identity).correlate(None))

    def count(self, table: Table) -> Query:
        return sa.select(sa.func.count()).select_from(table.sql).where(self.rows(table))

    def joined(self, table: Table) -> Condition:
        """Joins each of a member's rows to every one of these roots that it belongs to."""
        return sa.and_(*self._path(table), self.roots)

    def select(self, table: Table, *columns: Expression) -> Query:
        """The root's key, and then these columns, for each of a member's rows."""
        query = sa.select(*labelled("c", [*self.key, *columns])).select_from(table.sql)
        return query.where(self.joined(table))

    def referring(self, link: Link, *columns: Expression) -> Query:
        """The root's key, and then these columns, for each row that refers to a member's."""
        targets = self.select(link.parent, *link.parent.of(link.referred)).subquery()
        key, referred = list(targets.c)[: len(self.key)], list(targets.c)[len(self.key) :]
        source = targets.join(link.child.sql, sa.and_(*link.lookups(referred)))
        return sa.select(*labelled("c", [*key, *columns])).select_from(source)

    def edges(self, link: Link) -> Query:
        """For an internal link, the key of each root that is kept, and then of the one keeping it.

        The second is NULL where the referring row belongs to none of these roots.
        """
        width = len(self.key)
        referring = self.referring(link, *link.child.identity).subquery()
        owners = self.select(link.child, *link.child.identity).subquery()
        kept, keeper = list(referring.c)[:width], list(owners.c)[:width]
        same_row = equal(list(referring.c)[width:], list(owners.c)[width:])
        source = referring.outerjoin(owners, sa.and_(*same_row))
        is_another = keeper[0].is_(None) | ~sa.and_(*equal(kept, keeper))
        query = sa.select(*labelled("c", [*kept, *keeper])).select_from(source)
        return query.where(is_another).distinct()

    def is_referenced(self, link: Link) -> Condition:
        """The roots to whose family a row refers that is not part of it."""
        if link.child not in self.family.owning:
            return self._exists(*link.lookups(), *self._path(link.parent))
        kept = list(self.edges(link).subquery().c)[: len(self.key)]
        return self.family.root.dialect.in_query(self.family.root, sa.select(*kept))

    def has_foreign(self, link: Link, owners: Sequence[str], held: Condition) -> Condition:
        """The roots whose delete would remove or unlink a row of the link's child that must stay.

        That is one which is `held`, or differs from its root in one of the `owners` columns.
        """
        child, root = link.child, self.family.root
        if link in self.family.unlinks:
            found = list(self.referring(link, held, *map(child.id_text, owners)).subquery().c)
            key, (is_held, *ids) = found[: len(self.key)], found[len(self.key) :]
            differs = (id != root.id_text(name) for id, name in zip(ids, owners, strict=True))
            return self._exists(*equal(key, self.key), sa.or_(is_held, *differs))
        differs = (~child.matches(name, root, name) for name in owners)
        return self._exists(*self._path(child), sa.or_(held, *differs))

    def unlinked(self, link: Link) -> Condition:
        """The rows whose reference must be cleared: those that are not going themselves."""
        child = link.child
        found = link.children(self.joined(link.parent), *child.identity).correlate(None)
        referring = sa.tuple_(*child.identity).in_(found)
        if child not in self.family.owning:
            return referring
        return referring & self.rows(child).is_not(sa.true())

    def _exists(self, *conditions: Condition) -> Condition:
        return sa.exists(sa.literal(1)).where(*conditions).correlate(self.family.root.sql)

    def _path(self, table: Table) -> list[Condition]:
        links = self.family.owning[table]
        if len(links) > 1:
            return equal(self._by_every_path(table).c, [*self.key, *table.identity])
        return [*links[0].joins(), *self._path(links[0].parent)] if links else []

    def _by_every_path(self, table: Table) -> sa.CTE:
        """Each root's key with the identity of each of its rows in a table that has many paths."""
        if table not in self._by_table:
            self._by_table[table] = self._unite_paths(table)
        return self._by_table[table]

    def _unite_paths(self, table: Table) -> sa.CTE:
        links = self.family.owning[table]
        loops = [link for link in links if link.parent is table]
        referred = [column for link in loops for column in table.of(link.referred)]
        columns = labelled("c", [*self.key, *table.identity, *referred])
        paths = [
            sa.select(*columns).where(*link.joins(), self.joined(link.parent)).correlate(None)
            for link in links
            if link not in loops
        ]
        found = sa.union(*paths).cte()
        if not loops:
            return found

        # Rows that refer to their own table, to any depth. UNION ends a cycle.
        tree = sa.select(found).cte(recursive=True)
        width = len(self.key) + len(table.identity)
        rest = iter(list(tree.c)[width:])
        steps = [sa.and_(*link.lookups([next(rest) for _ in link.pairs])) for link in loops]
        deeper = sa.select(*list(tree.c)[: len(self.key)], *columns[len(self.key) :])
        whole = tree.union(deeper.where(sa.or_(*steps)).correlate(None))
        return sa.select(*list(whole.c)[:width]).distinct().cte()

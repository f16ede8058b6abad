"""A family: a table, the children that are deleted with it, and the keys that refer to them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from graphlib import CycleError, TopologicalSorter

import sqlalchemy as sa

from sweeper import Key, SweeperError, Table, Tables, relations, sql

from .settings import Child


@dataclass(frozen=True)
class Link:
    """The rows of `child` that point at a row of `parent`."""

    child: Table
    parent: Table
    pairs: frozenset[tuple[str, str]]
    cascades: bool = field(default=False, compare=False)
    deletes: bool = field(default=False, compare=False)

    @staticmethod
    def between(
        child: Table, parent: Table, pairs: Sequence[tuple[str, str]], *effects: bool
    ) -> "Link":
        real = frozenset((_spelt(child, own), _spelt(parent, theirs)) for own, theirs in pairs)
        return Link(child, parent, real, *effects)

    @property
    def columns(self) -> list[str]:
        return sorted(own for own, _ in self.pairs)

    def sides(self, child: sa.FromClause | None = None) -> Iterator[tuple[sql.Expression, ...]]:
        """Each pair of columns, as text where the database would not compare their types."""
        for own, theirs in sorted(self.pairs):
            pair = (self.child.sql if child is None else child).c[own], self.parent.sql.c[theirs]
            families = {self.child.column(own).family, self.parent.column(theirs).family}
            alike = len(families) == 1 or self.child.dialect.compares_any_types
            yield pair if alike else tuple(sa.cast(side, sa.Text) for side in pair)

    def joins(self, child: sa.FromClause | None = None) -> list[sql.Condition]:
        return [theirs == own for own, theirs in self.sides(child)]


class Family:
    """The `root` table and its declared children, which together are its `members`."""

    def __init__(self, tables: Tables, root: Table, children: Sequence[str | Child]) -> None:
        self.root = root
        self._tables = tables
        self._known = {root.info: root}
        self._parents: dict[Table, Link] = {}
        declared = [Child(child) if isinstance(child, str) else child for child in children]
        ons = {self._table(child.table): child.on for child in declared}
        if root in ons:
            raise SweeperError(f"{root} cannot be its own child")
        self.links = [link for table in (root, *ons) for link in self._inbound(table)]
        self._find_parents(ons)
        self.referrers = [link for link in self.links if link not in self._parents.values()]
        self.links = [*self._parents.values(), *self.referrers]
        self.members = self._parents_first()

    @property
    def children(self) -> list[Table]:
        return self.members[1:]

    def is_member(self, table: Table) -> bool:
        return table is self.root or table in self._parents

    def would_cascade(self, link: Link) -> bool:
        return link.cascades and not self.is_member(link.child)

    def ancestry(self, table: Table) -> list[Link]:
        """The links from a member up to the root."""
        link = self._parents.get(table)
        return [link, *self.ancestry(link.parent)] if link else []

    def is_referenced(self, link: Link) -> sql.Condition:
        """The root's rows whose family is pointed at by a row outside that family."""
        root, referrer = self.root, link.child.sql.alias()
        found = [*link.joins(referrer), *self.path(link.parent)]
        if link.child is root:
            same = [referrer.c[column.name] == root.sql.c[column.name] for column in root.key]
            found.append(~sa.func.coalesce(sa.and_(*same), sa.false(), type_=sa.Boolean))
        elif self.is_member(link.child):
            own = self.path(link.child, referrer)
            found.append(~sa.exists(sa.literal(1)).where(*own).correlate(root.sql, referrer))
        return sa.exists(sa.literal(1)).where(*found).correlate(root.sql)

    def has_foreign(self, child: Table) -> sql.Condition:
        """The root's rows that have a row of `child` whose `scope_id` is another scope's."""
        foreign = ~child.matches("scope_id", self.root, "scope_id")
        return sa.exists(sa.literal(1)).where(*self.path(child), foreign).correlate(self.root.sql)

    def path(self, table: Table, alias: sa.FromClause | None = None) -> list[sql.Condition]:
        """The joins from a member up to the root."""
        link = self._parents.get(table)
        return [*link.joins(alias), *self.path(link.parent)] if link else []

    def rows_of(self, table: Table, keys: Sequence[Key]) -> sql.Condition:
        """A member's rows that belong to these rows of the root."""
        if table is self.root:
            return table.among(table.key, keys)
        link = self._parents[table]
        return table.dialect.children(table, list(link.sides()), self.rows_of(link.parent, keys))

    def lock(self, connection: sa.Connection, keys: Sequence[Key]) -> None:
        """After this, the rows cannot change and nothing can come to refer to them."""
        for table in self.members:
            table.dialect.lock_rows(connection, table, partial(self.rows_of, table, keys))

    def _table(self, name: str) -> Table:
        table = self._tables.named(name)
        return self._known.setdefault(table.info, table)

    def _inbound(self, table: Table) -> Iterator[Link]:
        anywhere = Tables(self._tables.database, None, None)
        for reference in relations.references(anywhere.database, table.info):
            child = anywhere.named(reference.table)
            child = self._known.setdefault(child.info, child)
            yield Link.between(child, table, reference.pairs, reference.cascades, reference.deletes)

    def _find_parents(self, ons: dict[Table, dict[str, str]]) -> None:
        """Find each child's parent: the root, or else a child nearer to it."""
        waiting = dict(ons)
        while waiting:
            ready = {
                child: link for child, on in waiting.items() if (link := self._link(child, on))
            }
            if not ready:
                child = next(iter(waiting))
                raise SweeperError(f"{child} has no foreign key to {self.root}; give its `on`")
            self._parents |= ready
            waiting = {child: on for child, on in waiting.items() if child not in ready}

    def _link(self, child: Table, on: dict[str, str]) -> Link | None:
        if on:
            link = Link.between(child, self.root, list(on.items()))
            if not self.root.is_unique(*on.values()):
                raise SweeperError(f"the `on` of {child} must name a unique key of {self.root}")
            return link
        found = [k for k in self.links if k.child is child and self.is_member(k.parent)]
        if len(found) > 1:
            raise SweeperError(f"{child} has several foreign keys to choose from; give its `on`")
        return found[0] if found else None

    def _parents_first(self) -> list[Table]:
        order: TopologicalSorter[Table] = TopologicalSorter({self.root: ()})
        for link in self.links:
            if self.is_member(link.child) and link.child is not link.parent:
                order.add(link.child, link.parent)
        try:
            return list(order.static_order())
        except CycleError as error:
            names = " and ".join(sorted(set(map(str, error.args[1]))))
            raise SweeperError(f"{names} refer to each other, so neither can go first") from None


def _spelt(table: Table, name: str) -> str:
    table.require(name)
    return table.column(name).name

"""A family: a table, the tables whose rows go with its rows, and all that refers to them."""

from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

from msgspec import field

from sweeper.config.section import Name, Section
from sweeper.db import relations
from sweeper.db.table import Table
from sweeper.db.table_info import Column
from sweeper.errors import SweeperError
from sweeper.fleet.tables import Tables
from sweeper.toolkit.graph.links import Link

_OWNER_COLUMNS = ("scope_id", "tenant_id")


class Child(Section, frozen=True):
    """An entry of `children`."""

    table: Name
    on: dict[str, Name] = field(default_factory=dict)  # its columns, each with the parent's
    parent: Name | None = None  # by default the root, or whichever member its key leads to


class Family:
    """The `root` table and its children at any depth, which together are its `members`.

    Each link into a member is of one of three sorts:

    - `owning`: the child's rows go with the row that they refer to.
    - `unlinks`: they stay, and their reference is set to NULL.
    - `referrers`: they keep the row that they refer to, unless they are going too.

    No link owns the root's rows, so a cascade never takes a row that the job did not choose.
    """

    def __init__(
        self,
        tables: Tables,
        root: Table,
        children: Sequence[str | Child] = (),
        cascade: bool = False,
        unlink: Sequence[str] = (),
        staying: Sequence[str] = (),
    ) -> None:
        """No cascade is followed into a table that is `staying`. It is unlinked where it can be."""
        self.root = root
        self.tables = tables
        self._known = {root.info: root}
        self._cascade = cascade
        self._to_unlink = [self.named(name) for name in unlink]
        self._staying = [self.named(name) for name in staying]
        self.links = list(self._inbound(root))
        self.owning: dict[Table, list[Link]] = {root: []}

        declared = [Child(child) if isinstance(child, str) else child for child in children]
        self._grow({self.named(child.table): child for child in declared})
        self._add_other_paths()
        owning = [link for links in self.owning.values() for link in links]
        others = [link for link in self.links if link not in owning]
        self.unlinks = [link for link in others if self._is_unlinked(link)]
        self.referrers = [link for link in others if link not in self.unlinks]
        self.links = owning + others
        self._check_unlinks()
        self.members, self.is_cyclic = self._parents_first(owning)

    @property
    def children(self) -> list[Table]:
        return self.members[1:]

    @property
    def internal(self) -> list[Link]:
        """The referrers by which one row's family may keep another's."""
        return [link for link in self.referrers if link.child in self.owning]

    @property
    def external(self) -> list[Link]:
        """The referrers from tables that lose no rows."""
        return [link for link in self.referrers if link.child not in self.owning]

    def refers_to_itself(self, table: Table) -> bool:
        return any(link.child is link.parent is table for link in self.links)

    def has_one_path(self, table: Table) -> bool:
        """Whether each of a member's rows belongs to one row of the root at most."""
        links = self.owning[table]
        return len(links) <= 1 and all(self.has_one_path(link.parent) for link in links)

    def ancestry(self, table: Table) -> list[Link]:
        """The shortest run of links from a member up to the root."""
        links = self.owning[table]
        return [links[0], *self.ancestry(links[0].parent)] if links else []

    def name(self, table: Table) -> str:
        """A table as reports name it."""
        return self.tables.shown(table)

    def cleared(self, link: Link) -> list[Column]:
        """The columns that unlinking sets to NULL. One is enough, so those with other uses stay."""
        child = link.child
        free = [c for c in link.columns if c.nullable and not c.generated and c not in child.key]
        shared = [child.column(name) for name in _OWNER_COLUMNS]
        shared += [c for k in self.links if k.child is child and k != link for c in k.columns]
        return [column for column in free if column not in shared] or free

    def named(self, name: str) -> Table:
        """The table of that name, as the same object that the links have."""
        table = self.tables.named(name)
        return self._known.setdefault(table.info, table)

    def _inbound(self, table: Table) -> Iterator[Link]:
        anywhere = Tables(self.tables.database, None, None)
        for key in relations.references(anywhere.database, table.info):
            child = anywhere.named(key.table)
            yield Link.of(self._known.setdefault(child.info, child), table, key)

    def _is_unlinked(self, link: Link) -> bool:
        return link.child in self._to_unlink + self._staying and bool(self.cleared(link))

    def _is_followed(self, link: Link) -> bool:
        stays = link.child in self._staying or self._is_unlinked(link)
        return self._cascade and link.deletes and not stays

    def _grow(self, declared: dict[Table, Child]) -> None:
        """Add the children level by level, each by its link to the nearest member."""
        if self.root in declared:
            raise SweeperError(f"{self.root} cannot be its own child")
        while True:
            found = {k.child: k for k in reversed(self.links) if self._is_followed(k)}
            for table, child in declared.items():
                is_found = table in found and not (child.on or child.parent)
                if table not in self.owning and not is_found:
                    found.pop(table, None)
                    if link := self._declared_link(table, child):
                        found[table] = link
            new = sorted((table for table in found if table not in self.owning), key=str)
            if not new:
                break
            for table in new:
                self.owning[table] = [found[table]]
                self.links += self._inbound(table)

        for table, child in declared.items():
            if table not in self.owning and child.parent and child.on:
                raise SweeperError(f"list {child.parent}, the parent of {table}, under `children`")
            if table not in self.owning:
                parent = child.parent or self.root
                raise SweeperError(f"{table} has no foreign key to {parent}; give its `on`")

    def _declared_link(self, table: Table, child: Child) -> Link | None:
        """None while its parent is not yet a member."""
        parent = self.named(child.parent) if child.parent else self.root
        if parent not in self.owning:
            return None
        if child.on:
            link = Link.declared(table, parent, child.on)
            if not parent.is_unique(*child.on.values()):
                raise SweeperError(f"the `on` of {table} must name a unique key of {parent}")
            return next((known for known in self.links if known == link), link)
        keys = [
            k for k in self.links if k.child is table and (k.parent is parent or not child.parent)
        ]
        if len(keys) > 1:
            raise SweeperError(f"{table} has several foreign keys to choose from; give its `on`")
        return keys[0] if keys else None

    def _add_other_paths(self) -> None:
        """A cascade that leads back to an ancestor is not followed, and so stays a referrer."""
        for link in filter(self._is_followed, self.links):
            is_back = link.child is self.root or link.child in self._ancestors(link.parent)
            if not is_back and link not in self.owning[link.child]:
                self.owning[link.child].append(link)

    def _ancestors(self, table: Table) -> set[Table]:
        parents = {link.parent for link in self.owning[table]} - {table}
        return parents.union(*map(self._ancestors, parents))

    def _check_unlinks(self) -> None:
        for table in self._to_unlink:
            own = [link for link in self.links if link.child is table]
            if not own:
                raise SweeperError(f"{table} is under `unlink`, but has no key to {self.root}")
            if not any(link in self.unlinks for link in own):
                raise SweeperError(
                    f"{own[0]} cannot be unlinked: it must allow NULL, and not be a child's key"
                )
        for link in self.unlinks:
            cleared = self.cleared(link)
            for onward in self._inbound(link.child):
                if any(column in cleared for column in onward.referred):
                    raise SweeperError(
                        f"{link} cannot be unlinked, since {onward} refers to it;"
                        f" list {link.child} under `children` instead"
                    )

    def _parents_first(self, owning: list[Link]) -> tuple[list[Table], bool]:
        """The members in an order to insert them in, and whether their keys allow no such order."""

        def ordered(links: list[Link]) -> list[Table]:
            order: TopologicalSorter[Table] = TopologicalSorter({self.root: ()})
            for link in links:
                if link.child in self.owning and link.child is not link.parent:
                    order.add(link.child, link.parent)
            return list(order.static_order())

        try:
            return ordered(self.links), False
        except CycleError:
            return ordered(owning), True

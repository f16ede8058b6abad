"""Deletes that foreign keys would carry further than any plan, count or archive knows of."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

from sweeper.db import obstacles, relations
from sweeper.db.database import Database, Row
from sweeper.db.sql import Condition
from sweeper.db.table import Key, Table
from sweeper.errors import SweeperError
from sweeper.toolkit.graph.links import Link, Query

Read = Callable[[Query], Sequence[Row]]

_KEYS_AT_A_TIME = 2000


def refuse_cascades(database: Database, table: Table, *harmless: Table | None) -> None:
    """Raise if deleting from the table would remove or change another's rows, or cannot work."""
    obstacles.require_deletable(database, table)
    exempt = {other.qualified for other in harmless if other}
    for reference in relations.references(database, table.info):
        if reference.cascades and reference.table not in exempt:
            raise SweeperError(f"deleting from {table} would cascade into {reference.table}")


class Cascade:
    """All that foreign keys do when rows of one table are deleted, to any depth."""

    def __init__(self, database: Database, root: Table, find: Callable[[str], Table]) -> None:
        """`find` gives the table that has a qualified name."""
        self._find = find
        self._tables = {root.qualified: root}
        self._references = cache(partial(relations.references, database))
        self._first = self._deleting_from(root)
        self._onward: dict[Link, list[Link]] = {}
        waiting = list(self._first)
        while waiting:
            if (link := waiting.pop()) not in self._onward:
                self._onward[link] = self._after(link)
                waiting += self._onward[link]

    @property
    def tables(self) -> list[Table]:
        """The root, and every table that a delete may reach."""
        return list(self._tables.values())

    def follow(self, rows: Condition, read: Read) -> Iterator[tuple[Link, Condition]]:
        """Each link that deleting the root's `rows` spreads along, with the parents that go.

        A key is followed once along each link, so a cycle ends.
        """
        waiting = [(link, rows) for link in self._first]
        seen: dict[Link, set[Key]] = defaultdict(set)
        while waiting:
            link, parents = waiting.pop()
            yield link, parents
            for onward in self._onward[link]:
                columns = link.child.of(onward.referred)
                found = map(tuple, read(link.children(parents, *columns)))
                keys = list({key for key in found if None not in key} - seen[onward])
                seen[onward].update(keys)
                for start in range(0, len(keys), _KEYS_AT_A_TIME):
                    some = keys[start : start + _KEYS_AT_A_TIME]
                    waiting.append((onward, link.child.among(onward.referred, some)))

    def links_into(self, child: Table) -> list[Link]:
        """Every key of `child` to a table that the delete may reach, cascading or not."""
        return [
            Link.of(child, parent, reference)
            for parent in self.tables
            for reference in self._references(parent.info)
            if reference.table == child.qualified
        ]

    def _after(self, link: Link) -> list[Link]:
        if link.deletes:
            return self._deleting_from(link.child)
        # The rows stay, but a key to a column that changes may cascade on update.
        changed = {own.lower() for own, _ in link.pairs}
        return [
            self._link(link.child, reference, deletes=False)
            for reference in self._references(link.child.info)
            if any(theirs.lower() in changed for _, theirs in reference.pairs)
        ]

    def _deleting_from(self, table: Table) -> list[Link]:
        references = self._references(table.info)
        return [self._link(table, each, each.deletes) for each in references if each.cascades]

    def _link(self, parent: Table, reference: relations.ForeignKey, deletes: bool) -> Link:
        if reference.table not in self._tables:
            self._tables[reference.table] = self._find(reference.table)
        return replace(Link.of(self._tables[reference.table], parent, reference), deletes=deletes)

"""Deletes rows with their families, within the caller's transaction."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import sqlalchemy as sa

from sweeper.caching import cached_property
from sweeper.db import obstacles, side_effects
from sweeper.db.sql import Condition
from sweeper.db.table import Key, Table
from sweeper.engine.audit import Lines
from sweeper.engine.context import Pass
from sweeper.errors import SweeperError
from sweeper.fleet.stores import Store
from sweeper.toolkit.accounting import RowAudit
from sweeper.toolkit.graph.audit import FamilyCount
from sweeper.toolkit.graph.family import Family
from sweeper.toolkit.graph.links import Link
from sweeper.toolkit.graph.ordering import order_rows
from sweeper.toolkit.graph.queries import Descendants
from sweeper.toolkit.rows import Rows

T = TypeVar("T")


@dataclass
class Removed:
    """What one transaction did."""

    keys: list[Key] = field(default_factory=list)  # of the root's rows
    deleted: Counter[Table] = field(default_factory=Counter)
    unlinked: Counter[Table] = field(default_factory=Counter)


class Deleter:
    """The steps of a delete: `lock`, find what is `deletable`, `unlink`, and `delete`.

    A row stays if one that would go with it or be unlinked is another owner's, or under a legal
    hold. In a batch, `unlink` and `delete` record in the audit what they change.
    """

    def __init__(self, sweep: Pass, store: Store, family: Family) -> None:
        self.family = family
        self.audit = RowAudit(sweep, store, family.root)
        self._sweep, self._store = sweep, store
        self._database = family.tables.database

    @property
    def owned(self) -> list[Link]:
        """The links to rows that would change with a root, and whose own owner can keep it."""
        family = self.family
        changing = [family.owning[child][0] for child in family.children] + family.unlinks
        if self._sweep.legal_holds.in_force:
            return [link for link in changing if self._names_owners(link.child)]
        return [link for link in changing if self._shared_owners(link.child)]

    def is_kept_by(self, going: Descendants, link: Link) -> Condition:
        """The roots that stay for a row of one of the `owned` links."""
        held = self._sweep.legal_holds.known_rows(self._store, link.child)
        return going.has_foreign(link, self._shared_owners(link.child), held)

    def affected(self, keys: Sequence[Key]) -> Lines:
        """For the audit, all that deleting these roots would now delete or unlink."""
        return FamilyCount(self._sweep, self._store, self.family, keys).all()

    @cached_property
    def has_triggers(self) -> bool:
        return side_effects.possible(self._database, [table.info for table in self.family.members])

    @property
    def can_be_kept(self) -> bool:
        """Whether anything but the root's own condition can keep a row."""
        return bool(self.family.referrers or self.owned)

    def require_possible(self) -> None:
        """Raise if the database would refuse one of the steps, whatever the rows."""
        for table in self.family.members[::-1]:  # a child first, whose fault its parent shares
            obstacles.require_deletable(self._database, table)
        for link in self.family.unlinks:
            cleared = [column.name for column in self.family.cleared(link)]
            obstacles.require_updatable(self._database, link.child, cleared)

    def write(self, transaction: Callable[[sa.Connection], T]) -> T:
        """Run the steps in a transaction.

        SQLite follows a cascade row by row, and only 1,000 deep. These steps leave its keys nothing
        to do, so where they loop they are switched off, unless a trigger may need them.
        """
        family = self.family
        loops = family.is_cyclic or any(map(family.refers_to_itself, family.members))
        is_unchecked = loops and family.root.dialect.foreign_keys_are_optional
        return self._database.write(transaction, ddl=is_unchecked and not self.has_triggers)

    def lock(self, connection: sa.Connection, keys: Sequence[Key]) -> None:
        """After this the roots cannot change, and nothing can come to refer to their families."""
        family, going = self.family, Descendants.of_keys(self.family, keys)
        for table in family.members:
            if table is family.root or any(link.parent is table for link in family.links):
                table.dialect.lock_rows(connection, table, partial(going.rows, table))

    def deletable(
        self, connection: sa.Connection, rows: Rows, keys: Sequence[Key]
    ) -> list[list[Key]]:
        """The keys that are among `rows` and that nothing keeps, in groups and in order."""
        family, fetch = self.family, partial(self._database.tuples_on, connection)
        going, width = Descendants.of_keys(family, keys), len(family.root.key)
        kept: list[Condition] = [*map(going.is_referenced, family.external)]
        kept += [self.is_kept_by(going, link) for link in self.owned]
        free = set(fetch(rows.where(going.roots, *(~each for each in kept)).select(*going.key)))
        edges = [(r[:width], r[width:]) for k in family.internal for r in fetch(going.edges(k))]
        return order_rows([key for key in keys if key in free], edges).groups

    def unlink(self, connection: sa.Connection, keys: Sequence[Key]) -> Counter[Table]:
        """Clear the references from rows that stay."""
        family, going = self.family, Descendants.of_keys(self.family, keys)
        unlinked: Counter[Table] = Counter()
        if not family.unlinks:
            return unlinked
        count = FamilyCount(self._sweep, self._store, family, keys, connection)
        for link in family.unlinks:
            table, referring = link.child, going.unlinked(link)
            nulls = dict.fromkeys(table.of(family.cleared(link)), sa.null())
            update = sa.update(table.sql).where(referring).values(nulls)
            counted = count.unlinked(link)
            unlinked[table] += (changed := table.dialect.modify(connection, update))
            self.audit.record(counted, changed)
            # With LIMIT 1, PostgreSQL expects an early match and compares every pair of rows.
            left = sa.select(sa.func.count()).select_from(table.sql).where(referring)
            if connection.scalar(left):
                raise SweeperError(f"a trigger or policy kept {link} from being unlinked")
        return unlinked

    def delete(self, connection: sa.Connection, keys: Sequence[Key]) -> Counter[Table]:
        """Delete families that are locked, deletable and unlinked. Children go first."""
        family, going = self.family, Descendants.of_keys(self.family, keys)
        order = family.members[::-1]
        deleted: Counter[Table] = Counter()
        count = FamilyCount(self._sweep, self._store, family, keys, connection)
        counted = {table: count.deleted(table) for table in order}
        for tables in [order] if family.is_cyclic else [[table] for table in order]:
            rows = {table: going.rows(table) for table in tables}
            if family.is_cyclic or family.refers_to_itself(tables[0]):
                deleted.update(family.root.dialect.delete_together(connection, rows))
            else:
                statement = sa.delete(tables[0].sql).where(rows[tables[0]])
                deleted[tables[0]] = family.root.dialect.modify(connection, statement)
        if deleted[family.root] != len(keys):
            raise SweeperError(f"a trigger or policy on {family.root} changed what was deleted")
        for table in order:
            self.audit.record(counted[table], deleted[table])
        return deleted

    def _names_owners(self, table: Table) -> bool:
        return any(self._sweep.owner_columns(self._store, table)) or "tenant_id" in table

    def _shared_owners(self, child: Table) -> list[str]:
        """The columns in which both the root and the child say whose a row is."""
        tenant, scope = self._sweep.owner_columns(self._store, self.family.root)
        names = [tenant, scope if self._sweep.fleet.settings else None]
        return [name for name in names if name and name in child]

"""Deletes a scope's rows from a shared table, unless another scope's rows would go with them."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

import sqlalchemy as sa

from sweeper.caching import cached_property
from sweeper.config.fleet import TableSettings
from sweeper.db import relations
from sweeper.db.sql import Condition
from sweeper.db.table import Table
from sweeper.db.table_info import split_name
from sweeper.engine.context import Pass
from sweeper.errors import SweeperError
from sweeper.fleet.tables import Tables
from sweeper.fleet.units import Scope
from sweeper.toolkit.graph.cascades import Cascade, Read
from sweeper.toolkit.graph.links import Link
from sweeper.toolkit.rows import Rows

_WAY_OUT = "remove or detach those rows first"


class ScopeRows:
    """One scope's rows in one table, with a delete that spares the rows of other scopes.

    A row is "foreign" if its `scope_id` is another scope's or, in a table with no `scope_id`, if
    its `tenant_id` is another tenant's.
    """

    def __init__(self, sweep: Pass, scope: Scope, tables: Tables, rows: Rows) -> None:
        self.rows = rows
        self._sweep, self._scope, self._tables = sweep, scope, tables
        self._database = rows.database
        self._cascade = Cascade(rows.database, rows.table, self._table)

    @property
    def reached(self) -> list[Table]:
        """The other tables that the delete cascades into."""
        return self._cascade.tables[1:]

    def check(self) -> None:
        """Raise if the delete would now cascade into a foreign row."""
        self._check_cascades(self.rows, self._database.rows)

    def remove(self, batch: Rows) -> int:
        """Delete a batch, in a transaction that is rolled back if it touches a foreign row."""
        alone = self._database.dialect.writes_are_exclusive
        transaction = self._check_then_delete if alone else self._delete_then_check
        return self._database.write(partial(transaction, batch))

    def _check_then_delete(self, batch: Rows, connection: sa.Connection) -> int:
        """There is no other writer, so what the check finds is still true at the delete."""
        self._check_cascades(batch, lambda query: connection.execute(query).all())
        with self._compare_counts(connection) if self._has_hidden_effects else nullcontext():
            return self._delete(batch, connection)

    def _delete_then_check(self, batch: Rows, connection: sa.Connection) -> int:
        """The delete locks every row that it reaches, and a second connection still sees them.

        To lock them before the delete would need the UPDATE privilege.
        """
        with self._compare_losses(connection) if self._has_hidden_effects else nullcontext():
            gone = self._delete(batch, connection)
            self._check_cascades(batch, self._database.rows)
        return gone

    def _delete(self, batch: Rows, connection: sa.Connection) -> int:
        gone = connection.execute(batch.delete()).rowcount
        self._database.confirm_unchanged(connection, *self._cascade.tables)
        return gone

    def _check_cascades(self, rows: Rows, read: Read) -> None:
        for link, parents in self._cascade.follow(rows.condition, read):
            if (foreign := self._foreign_rows(link)) is None:
                continue
            if read(link.children(parents, sa.literal(1)).where(foreign).limit(1)):
                raise SweeperError(
                    f"deleting its rows from {rows.table} would cascade into a scope's rows in"
                    f" {link.child}; {_WAY_OUT}"
                )

    def _foreign_rows(self, link: Link) -> Condition | None:
        """The condition for the foreign rows among those that a link reaches. None if none can be.

        A row with no owner column is foreign if it refers to a foreign row, and to none of ours.
        """
        if self._has_owners(link.child):
            return None if _names_its_scope(link) else self._is_foreign(link.child)
        keys = [k for k in self._cascade.links_into(link.child) if self._has_owners(k.parent)]
        if not keys or self._has_owners(link.parent):
            return None
        theirs = (key.has_parent(self._is_foreign(key.parent)) for key in keys)
        ours = (key.has_parent(~self._is_foreign(key.parent)) for key in keys)
        return sa.or_(*theirs) & ~sa.or_(*ours)

    @cached_property
    def _has_hidden_effects(self) -> bool:
        """Whether a delete may do more than the keys show: by a trigger, or through a view."""
        triggers = partial(relations.delete_triggers, self._database)
        maybe_view = not self.rows.table.info.unique_keys
        if maybe_view and self._database.dialect.deletes_through_views:
            return True
        return any(triggers(table.info) for table in self._cascade.tables)

    @contextmanager
    def _compare_counts(self, connection: sa.Connection) -> Iterator[None]:
        """Raise if any table has fewer foreign rows after the block than before."""
        every = map(self._table, relations.table_names(self._database))
        counts = {t: _count(t, self._is_foreign(t)) for t in every if self._has_owners(t)}
        before = {table: connection.execute(count).scalar_one() for table, count in counts.items()}
        yield
        for table, count in counts.items():
            if connection.execute(count).scalar_one() < before[table]:
                raise self._hidden_delete_error(table)

    @contextmanager
    def _compare_losses(self, connection: sa.Connection) -> Iterator[None]:
        """Raise if the database counted more deletes in a table than the scope lost rows there."""
        with self._database.dialect.count_losses(connection, self.rows.table.info) as losses:
            yield
        for name, lost in losses.items():
            if self._has_owners(table := self._table(name)):
                own = _count(table, self._is_foreign(table).is_not(sa.true()))
                if lost > self._database.value(own) - connection.scalar(own):
                    raise self._hidden_delete_error(table)

    def _hidden_delete_error(self, table: Table) -> SweeperError:
        return SweeperError(
            f"deleting its rows from {self.rows.table} would, by a trigger or through a view,"
            f" delete another scope's rows in {table}; {_WAY_OUT}"
        )

    def _has_owners(self, table: Table) -> bool:
        return "scope_id" in table or ("tenant_id" in table and self._scope.tenant_id is not None)

    def _is_foreign(self, table: Table) -> Condition:
        name = "scope_id" if "scope_id" in table else "tenant_id"
        own = self._scope.id if name == "scope_id" else self._scope.tenant_id or ""
        if table.column(name).type == "uuid":  # the directory may hold it as text, in capitals
            own = own.lower()
        return table.id_text(name) != own

    def _table(self, qualified: str) -> Table:
        return self._mapped.get(qualified) or Tables(self._database, None, None).named(qualified)

    @cached_property
    def _mapped(self) -> dict[str, Table]:
        """The tables under [fleet.tables], whose columns may have other names."""
        fleet = self._sweep.fleet.settings
        mappings: dict[str, TableSettings] = fleet.tables if fleet else {}
        found = []
        for name, mapping in mappings.items():
            real = mapping.name or name
            schema = None if split_name(real)[0] else self._tables.schema
            if info := self._database.table_info(real, schema):
                found.append(Table(info, mapping))
        return {table.qualified: table for table in found}


def _names_its_scope(link: Link) -> bool:
    """Whether the child's `scope_id` is a key to a table that has one row for each scope."""
    scope_id = link.child.column("scope_id").name.lower()
    keyed = "scope_id" in link.child and any(own.lower() == scope_id for own, _ in link.pairs)
    return keyed and link.parent.is_unique("scope_id")


def _count(table: Table, condition: Condition) -> sa.Select[int]:
    return sa.select(sa.func.count()).select_from(table.sql).where(condition)

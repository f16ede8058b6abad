"""The directory: the platform's tables of tenants, scopes and verticals."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from sweeper.caching import cached_property
from sweeper.db.database import Row
from sweeper.db.sql import Condition, Expression, bind, fragment
from sweeper.db.table import Table
from sweeper.errors import PassFailed, SweeperError
from sweeper.fleet.tables import Tables
from sweeper.fleet.units import Scope, as_text

_ROWS_AT_A_TIME = 5000


class Directory:
    """Selects scopes from the platform's `scopes` table, and offers conditions to select by."""

    def __init__(
        self,
        tables: Tables,
        where: str | None,
        placeholders: Sequence[str],
        unmigrated: Callable[[], set[str]],
    ) -> None:
        # The rows that are the sweeper's to work on.
        self.included = fragment(where).is_(sa.true()) if where else sa.true()
        self._repeated: list[str] = []  # ids that an excluded row shares with an included one
        self._unmigrated = unmigrated
        self.tables = tables
        self.database = tables.database
        self._values = list(dict.fromkeys(["scope_id", "tenant_id", *placeholders]))

    @cached_property
    def scopes(self) -> Table:
        table = self.tables["scopes"]
        if not table.is_unique("scope_id"):
            self._repeated = self._repeated_ids(table)
        return table

    @cached_property
    def excluded(self) -> list[str]:
        """The ids of the scopes that `[fleet] where` leaves out."""
        return [scope.id for scope in self.select(~self.included, excluded_too=True)]

    @property
    def active(self) -> Condition:
        return self.scopes.has_status("active")

    @property
    def primary(self) -> Condition:
        """The scopes that are neither forks nor previews."""
        return sa.and_(~self.forked, sa.func.coalesce(self.scopes.text("kind"), "") != "preview")

    @property
    def forked(self) -> Condition:
        """The scopes that are forks. An empty `forked_from` names no source."""
        return sa.func.coalesce(self.scopes.text("forked_from"), "") != ""

    @cached_property
    def callable(self) -> Condition:
        """The scopes whose app may be called: active, primary, and with no failed migration."""
        if not self.has(self.active) and (unknown := self.unknown_statuses()):
            raise PassFailed(
                f"the directory has no active scope, and the status {unknown[0]!r} means nothing"
                " here; map it with `values` under [fleet.tables.scopes]"
            )
        return sa.and_(self.active, self.primary, ~self.migration_failed)

    @cached_property
    def migration_failed(self) -> Condition:
        """The scopes whose migration failed, according to the platform or to one of our jobs."""
        flagged = self.scopes["migration_failed_version"].is_not(None)
        if failed := self._unmigrated():
            return sa.or_(flagged, self.scopes.text_among("scope_id", failed))
        return flagged

    def is_scope(self, scope: Scope) -> Condition:
        return sa.and_(self.scopes["scope_id"] == bind(scope.key), self.included)

    def select(
        self,
        *conditions: Condition,
        target: Expression | None = None,
        source: sa.FromClause | None = None,
        excluded_too: bool = False,
    ) -> Iterator[Scope]:
        """The scopes that meet the conditions, streamed, each with `target` if one is given.

        `excluded_too` adds those that `where` leaves out, marked as having no storage, since they
        may share another's store.
        """
        query = sa.select(
            self.forked,
            sa.or_(self.scopes.has_status("provisioning", "reaped"), ~self.included),
            sa.null() if target is None else target,
            *(self.scopes[name].label(f"value_{n}") for n, name in enumerate(self._values)),
        )
        query = query.select_from(self.scopes.sql if source is None else source).where(*conditions)
        if not excluded_too:
            query = query.where(self.included)
        elif self._repeated:
            query = query.where(self.included | ~self.scopes.text_among("scope_id", self._repeated))
        try:
            yield from map(self._scope, self.database.stream(query, _ROWS_AT_A_TIME))
        except SweeperError as error:
            raise PassFailed(f"the directory cannot be read: {error}") from None

    def lookup(self, keys: Sequence[Any]) -> dict[str, Scope]:
        """The scopes that a store's rows name. The store may hold ids in another type."""
        scopes = self.scopes
        if scopes.dialect.compares_any_types:
            spellings = [*keys, *(str(key) for key in keys if isinstance(key, int))]
            chosen = scopes.among([scopes.column("scope_id")], [(key,) for key in spellings])
        else:  # a cast to the column's type would fail on a stray id
            chosen = scopes.text_among("scope_id", map(as_text, keys))
        return {scope.id: scope for scope in self.select(chosen, excluded_too=True)}

    def has(self, *conditions: Condition) -> bool:
        """Whether any included scope meets the conditions."""
        any_row = sa.select(sa.literal(1)).select_from(self.scopes.sql).where(*conditions)
        return self.database.value(any_row.where(self.included).limit(1)) is not None

    def unknown_statuses(self) -> list[str]:
        """A few of the stored statuses that the config does not map."""
        known = self.scopes.has_status("provisioning", "active", "suspended", "archived", "reaped")
        query = sa.select(self.scopes.text("status")).select_from(self.scopes.sql).distinct()
        return sorted(
            row[0] for row in self.database.rows(query.where(self.included, ~known).limit(5))
        )

    def _repeated_ids(self, table: Table) -> list[str]:
        """The ids that an excluded row shares with an included one. Raises if two are included."""
        key, included = table["scope_id"], sa.func.count(sa.case((self.included, 1)))
        query = sa.select(key, included).where(key.is_not(None)).group_by(key)
        repeated = self.database.rows(query.having(sa.func.count() > 1, included > 0))
        for found, count in repeated:
            if count > 1:
                raise PassFailed(
                    f"{table} has the scope_id {as_text(found)!r} more than once;"
                    " map scope_id to a column that tells all scopes apart"
                )
        return [as_text(found) for found, _ in repeated]

    def _scope(self, row: Row) -> Scope:
        forked, no_storage, target, key, tenant = row[:5]
        scope_id = as_text(key)
        values = {
            name: as_text(value) if isinstance(value, bytes) else value
            for name, value in zip(self._values, row[3:], strict=True)
        }
        return Scope(
            id=scope_id,
            scope_id=scope_id,
            tenant_id=None if tenant is None else as_text(tenant),
            target=None if target is None else as_text(target),
            problem=_problem(values | {"version": target}),
            values=values,
            key=key,
            forked=bool(forked),
            has_storage=not no_storage,
        )


def _problem(values: dict[str, Any]) -> str | None:
    """Why a row cannot be used. Escaping a bad value would make it name something else."""
    if values["scope_id"] is None:
        return "its scope_id in the directory is NULL"
    for name, value in values.items():
        if isinstance(value, str) and value != as_text(value):
            return f"its {name} in the directory is not valid text"
    return None

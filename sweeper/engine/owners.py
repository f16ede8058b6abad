"""How a table's rows say whose they are."""

from contextlib import suppress
from typing import NamedTuple
from uuid import UUID

import sqlalchemy as sa

from sweeper.db.sql import Condition
from sweeper.db.table import Table
from sweeper.fleet.stores import Store

# To the guard, a tenant's id has this before it, since a scope may have the same.
TENANT = "tenant "


class OwnerColumns(NamedTuple):
    """The columns that hold a row's tenant and its scope, where a table has them."""

    tenant: str | None
    scope: str | None

    @staticmethod
    def of(store: Store, table: Table, tenant_column: str | None) -> "OwnerColumns":
        """In a scope's own store, every row is that scope's."""
        tenant = tenant_column if tenant_column and tenant_column in table else None
        return OwnerColumns(tenant, "scope_id" if not store.scope and "scope_id" in table else None)


def spellings(id: str) -> set[str]:
    """The ways in which a database may hold an id that a person typed, each in lower case."""
    # SQLite lowers only ASCII letters.
    found = {id.lower(), id.encode().lower().decode()}
    with suppress(ValueError):
        found |= {str(uuid := UUID(id)), uuid.hex}
    if id.isascii() and id.isdigit():
        found |= {number := id.lstrip("0") or "0", f"{number}.0"}
    return found


def spelt_as(table: Table, column: str, ids: set[str]) -> Condition:
    """The rows with one of these `spellings`. To spare too many costs less than to miss one."""
    return table.dialect.text_among(sa.func.lower(table.id_text(column)), sorted(ids))

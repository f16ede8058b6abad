"""What we may do in a database, by its catalog's word or its file's mode. Nothing is tried."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import sqlalchemy as sa

from sweeper.db.database import Database
from sweeper.db.table_info import TableInfo, quoted

Privilege = Literal["SELECT", "INSERT", "UPDATE", "DELETE", "ALTER"]

BYPASS_POLICIES = "give the role BYPASSRLS, or set row_security = true if it sees every row anyway"

_READ_ONLY = sa.text(
    "SELECT pg_is_in_recovery() OR current_setting('default_transaction_read_only')::bool"
)
_ON_TABLE = {
    "ALTER": "pg_has_role(relowner, 'USAGE')",
    "UPDATE": "has_any_column_privilege(oid, 'UPDATE')",  # enough to lock a row
}
_ON_COLUMNS = """(SELECT bool_and(has_column_privilege(oid, name, :privilege))
    FROM unnest(CAST(:columns AS text[])) name)"""
_ON_SCHEMA = sa.text("""
SELECT current_user, name, has_schema_privilege(name, 'CREATE')
FROM coalesce(CAST(:schema AS text), current_schema(), 'public') name""")


class Lack(NamedTuple):
    text: str
    mend: str


def on_table(
    database: Database, info: TableInfo, privilege: Privilege, columns: Sequence[str] = ()
) -> Iterator[Lack]:
    if privilege != "SELECT":
        yield from _to_write(database)
    if info.dialect == "sqlite":
        return
    name = quoted(info.schema, info.name)
    whole = _ON_TABLE.get(privilege, "has_table_privilege(oid, :privilege)")
    test = _ON_COLUMNS if columns else whole
    facts = f"current_user, {test}, row_security_active(oid)"
    query = sa.text(f"SELECT {facts} FROM pg_class WHERE oid = to_regclass(:name)")
    values = {"name": name, "privilege": privilege, "columns": list(columns)}
    ((role, allowed, filtered),) = database.rows(query, values)
    if filtered and not database.access.row_security:
        yield Lack(f"policies may hide rows of {info} from the role {role}", BYPASS_POLICIES)
    if not allowed:
        some = f" ({', '.join(map(quoted, columns))})" if columns else ""
        grant = f"GRANT {privilege}{some} ON {name}"
        mend = f"ALTER TABLE {name} OWNER" if privilege == "ALTER" else grant
        yield Lack(f"the role {role} may not {privilege} {info}", f"{mend} TO {quoted(role)}")


def to_create(database: Database, schema: str | None) -> Iterator[Lack]:
    """What stands in the way of making a table."""
    yield from _to_write(database)
    if database.url.dialect != "sqlite":
        ((role, name, allowed),) = database.rows(_ON_SCHEMA, {"schema": schema})
        if not allowed:
            yield Lack(
                f"the role {role} may not create tables in the schema {name}",
                f"GRANT CREATE ON SCHEMA {quoted(name)} TO {quoted(role)}",
            )


def on_path(path: Path) -> Iterator[Lack]:
    if not os.access(path, os.W_OK):
        mend = f"give uid {os.getuid()} write access to it, on a volume that is not read-only"
        yield Lack(f"{path} cannot be written", mend)


def _to_write(database: Database) -> Iterator[Lack]:
    if database.url.dialect == "sqlite":
        path = Path(database.url.address)
        if path.exists():
            yield from on_path(path)
        yield from on_path(path.parent)  # its journal goes there
    elif database.value(_READ_ONLY):
        mend = "connect to the primary, with default_transaction_read_only off"
        yield Lack(f"{database.url} takes no writes", mend)

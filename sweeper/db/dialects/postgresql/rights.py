"""What a PostgreSQL role may do, according to the catalog."""

from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from sweeper.db.dialects.base import Dialect
from sweeper.db.dialects.rights import Lack, Privilege, Verb
from sweeper.db.protocols import DatabaseLike
from sweeper.db.table_info import TableInfo, quoted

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
# The publications that would need a key of the table, if it has none. CASE spares the others a
# reading of all published tables.
_UNMET_PUBLICATION = sa.text("""
SELECT CASE WHEN relkind = 'r' AND relreplident <> 'f' AND NOT EXISTS (
    SELECT FROM pg_index WHERE indrelid = c.oid AND indimmediate
        AND (relreplident = 'd' AND indisprimary OR relreplident = 'i' AND indisreplident))
THEN (SELECT min(pubname) FROM pg_publication JOIN pg_publication_tables USING (pubname)
    WHERE schemaname = n.nspname AND tablename = c.relname
        AND CASE WHEN :updates THEN pubupdate ELSE pubdelete END) END
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = to_regclass(:name)""")


class PostgresRights(Dialect):
    def lacks_to_write(self, database: DatabaseLike) -> Iterator[Lack]:
        if database.value(_READ_ONLY):
            fix = "connect to the primary, with default_transaction_read_only off"
            yield Lack(f"{database.url} takes no writes", fix)

    def lacks_on_table(
        self, database: DatabaseLike, table: TableInfo, privilege: Privilege, columns: Sequence[str]
    ) -> Iterator[Lack]:
        name = quoted(table.schema, table.name)
        whole = _ON_TABLE.get(privilege, "has_table_privilege(oid, :privilege)")
        test = _ON_COLUMNS if columns else whole
        facts = f"current_user, {test}, row_security_active(oid)"
        query = sa.text(f"SELECT {facts} FROM pg_class WHERE oid = to_regclass(:name)")
        values = {"name": name, "privilege": privilege, "columns": list(columns)}
        ((role, allowed, filtered),) = database.rows(query, values)
        if filtered and not database.options.row_security:
            yield Lack(f"policies may hide rows of {table} from the role {role}", BYPASS_POLICIES)
        if not allowed:
            some = f" ({', '.join(map(quoted, columns))})" if columns else ""
            grant = f"GRANT {privilege}{some} ON {name}"
            fix = f"ALTER TABLE {name} OWNER" if privilege == "ALTER" else grant
            yield Lack(f"the role {role} may not {privilege} {table}", f"{fix} TO {quoted(role)}")

    def change_obstacle(
        self, database: DatabaseLike, table: TableInfo, verb: Verb, columns: Sequence[str] = ()
    ) -> Lack | None:
        if verb == "INSERT":  # it needs no replica identity
            return None
        name = quoted(table.schema, table.name)
        query = _UNMET_PUBLICATION.bindparams(name=name, updates=verb == "UPDATE")
        if publication := database.value(query):
            return Lack(
                f"it is in the publication {publication}, and has no replica identity",
                f"give it a primary key, or run ALTER TABLE {name} REPLICA IDENTITY FULL",
            )
        return None

    def lacks_to_create(self, database: DatabaseLike, schema: str | None) -> Iterator[Lack]:
        ((role, name, allowed),) = database.rows(_ON_SCHEMA, {"schema": schema})
        if not allowed:
            yield Lack(
                f"the role {role} may not create tables in the schema {name}",
                f"GRANT CREATE ON SCHEMA {quoted(name)} TO {quoted(role)}",
            )

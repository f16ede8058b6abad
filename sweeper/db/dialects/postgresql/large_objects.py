"""PostgreSQL's large objects, of which a row holds only the number."""

from collections.abc import Iterable

import msgspec
import sqlalchemy as sa

from sweeper.db.dialects.large_objects import LargeObject, LargeObjects
from sweeper.db.protocols import DatabaseLike, TableLike
from sweeper.db.sql import Condition, execute
from sweeper.db.table_info import TableInfo, quoted
from sweeper.errors import SweeperError

# Follows each column's type through domains, arrays and composite types.
_COLUMNS = sa.text("""
WITH RECURSIVE part (name, type, listed, nested) AS (
    SELECT attname, atttypid, false, false FROM pg_attribute
    WHERE attrelid = to_regclass(:name) AND attnum > 0 AND NOT attisdropped
    UNION SELECT name, coalesce(a.atttypid, nullif(typbasetype, 0), typelem),
        listed OR typelem <> 0, nested OR typrelid <> 0
    FROM part JOIN pg_type t ON t.oid = type
    LEFT JOIN pg_attribute a ON attrelid = typrelid AND attnum > 0 AND NOT attisdropped)
SELECT name, listed, nested FROM part WHERE type = 'oid'::regtype ORDER BY name""")
_RIGHTS = "aclexplode(coalesce(lomacl, acldefault('L', lomowner)))"
_CHOSEN = "FROM pg_largeobject_metadata WHERE oid = ANY (CAST(:numbers AS oid[]))"
# 262144 opens for reading, and 2 seeks from the end.
_SIZES = sa.text(f"""
SELECT oid::int8, CASE WHEN current_setting('is_superuser')::bool
    OR current_setting('lo_compat_privileges')::bool
    OR EXISTS (SELECT FROM {_RIGHTS} WHERE privilege_type = 'SELECT'
        AND (grantee = 0 OR pg_has_role(grantee, 'USAGE')))
    THEN lo_lseek64(lo_open(oid, 262144), 0, 2) END {_CHOSEN}""")
_READ = sa.text(f"""
SELECT oid::int8, lo_get(oid), pg_get_userbyid(lomowner), (
    SELECT coalesce(json_agg(json_build_array(privilege_type, rolname)), '[]')::text
    FROM {_RIGHTS} LEFT JOIN pg_roles r ON r.oid = grantee WHERE grantee <> lomowner)
{_CHOSEN} ORDER BY oid""")
_CREATE = sa.text("SELECT lo_from_bytea(CAST(:number AS oid), :content)::int8")
_ROLES = sa.text("""
SELECT rolname, pg_has_role(oid, CASE WHEN current_setting('server_version_num')::int < 160000
    THEN 'MEMBER' ELSE 'SET' END) FROM pg_roles WHERE rolname = ANY (CAST(:names AS name[]))""")
_OBJECTS = sa.table("pg_largeobject_metadata", sa.column("oid"), sa.column("xmin")).alias()


class PostgresLargeObjects(LargeObjects):
    def exist(self, connection: sa.Connection) -> bool:
        return connection.scalar(sa.select(_OBJECTS.c.oid).limit(1)) is not None

    def columns(self, database: DatabaseLike, info: TableInfo) -> dict[str, str]:
        found = {column.name: "text" for column in info.columns if column.type == "text"}
        names = {"name": quoted(info.schema, info.name)}
        for name, listed, nested in database.rows(_COLUMNS, names):
            if nested:
                raise SweeperError(
                    f"{info}.{name} has an oid inside a composite type, where a large object would"
                    " not be copied; give the oid a column of its own"
                )
            found[name] = "oid[]" if listed else "oid"
        return found

    def written_with_row(self, table: TableLike, column: str, numbers: Iterable[int]) -> Condition:
        return sa.and_(
            _OBJECTS.c.oid.in_([sa.literal_column(str(number)) for number in numbers]),
            sa.cast(_OBJECTS.c.oid, sa.Text) == table.sql.c[column],
            _OBJECTS.c.xmin == sa.literal_column(f"{table.qualified}.xmin"),
        )

    def sizes(self, connection: sa.Connection, wanted: Iterable[int]) -> dict[int, int | None]:
        return dict(connection.execute(_SIZES, _chosen(wanted)).all())

    def read(self, connection: sa.Connection, wanted: Iterable[int]) -> dict[int, LargeObject]:
        return {
            number: LargeObject(content, owner, list(map(tuple, msgspec.json.decode(grants))))
            for number, content, owner, grants in connection.execute(_READ, _chosen(wanted))
        }

    def create(self, connection: sa.Connection, copy: LargeObject, number: int) -> tuple[int, bool]:
        number = connection.scalar(_CREATE, {"number": str(number), "content": copy.content})
        names = [copy.owner, *(role for _, role in copy.grants if role)]
        roles: dict[str, bool] = dict(connection.execute(_ROLES, {"names": names}).all())
        owned = roles.get(copy.owner, False)
        grants = copy.grants if owned else [*copy.grants, ("ALL", copy.owner)]
        for privilege, role in grants:
            if privilege in ("SELECT", "UPDATE", "ALL") and (role is None or role in roles):
                grantee = quoted(role) or "PUBLIC"
                execute(connection, f"GRANT {privilege} ON LARGE OBJECT {number} TO {grantee}")
        if owned:
            execute(connection, f"ALTER LARGE OBJECT {number} OWNER TO {quoted(copy.owner)}")
        return number, owned


def _chosen(wanted: Iterable[int]) -> dict[str, str]:
    return {"numbers": "{" + ",".join(map(str, wanted)) + "}"}

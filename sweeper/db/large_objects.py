"""PostgreSQL's large objects, of which a row holds only the number."""

import re
from collections.abc import Iterable, Mapping

import msgspec
import sqlalchemy as sa

from sweeper.db.database import Database
from sweeper.db.sql import execute
from sweeper.db.table_info import TableInfo, quoted
from sweeper.errors import SweeperError

# For the objects of one row together, since they are held in memory.
MOST_BYTES = 64 << 20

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
_NUMBER = re.compile(r"(?<=[{, ])\d+|^\d+")  # not the bounds in `[0:1]={7,8}`
_is_number = re.compile(r"[1-9][0-9]{4,9}").fullmatch  # PostgreSQL numbers objects from 16384
_LARGEST_OID = 2**32 - 1


class LargeObject(msgspec.Struct, frozen=True):
    content: bytes
    owner: str
    grants: list[tuple[str, str | None]]  # each privilege with its role, or None for PUBLIC


def columns(database: Database, info: TableInfo) -> dict[str, str]:
    """The columns that may name large objects, each with its plain type.

    That is `oid`, `oid[]` or `text`, where Hibernate keeps the number of a `@Lob String` as digits.
    """
    if info.dialect != "postgresql":
        return {}
    found = {column.name: "text" for column in info.columns if column.type == "text"}
    for name, listed, nested in database.rows(_COLUMNS, {"name": quoted(info.schema, info.name)}):
        if nested:
            raise SweeperError(
                f"{info}.{name} has an oid inside a composite type, where a large object would"
                " not be copied; give the oid a column of its own"
            )
        found[name] = "oid[]" if listed else "oid"
    return found


def numbers(value: object, plain_type: str = "oid") -> list[int]:
    """The numbers in a value of such a column. Not every one need name an object."""
    if plain_type == "text":
        is_oid = isinstance(value, str) and _is_number(value) and int(value) <= _LARGEST_OID
        return [int(str(value))] if is_oid else []
    return [] if value is None else list(map(int, _NUMBER.findall(str(value))))


def renumbered(value: str, new: Mapping[int, int]) -> str:
    """A value of such a column, with some of its numbers replaced."""
    return _NUMBER.sub(lambda old: str(new.get(int(old[0]), old[0])), value)


def sizes(connection: sa.Connection, wanted: Iterable[int]) -> dict[int, int | None]:
    """The size of each that names an object, or None if the role may not read it."""
    return dict(connection.execute(_SIZES, _chosen(wanted)).all())


def obstacle(found: Mapping[int, int | None]) -> str | None:
    """Why one row's objects, given by their `sizes`, cannot be copied."""
    for number, size in found.items():
        if size is None:
            return (
                f"the role may not read the large object {number}; make it a member of the"
                f" object's owner, or GRANT SELECT ON LARGE OBJECT {number} to it"
            )
    if (total := sum(size or 0 for size in found.values())) > MOST_BYTES:
        return (
            f"its large objects have {total} bytes, and at most {MOST_BYTES} are copied with a"
            " row; export them with lo_export, and clear the column"
        )
    return None


def read(connection: sa.Connection, wanted: Iterable[int]) -> dict[int, LargeObject]:
    """Each that names an object. Ask for their `sizes` first."""
    return {
        number: LargeObject(content, owner, list(map(tuple, msgspec.json.decode(grants))))
        for number, content, owner, grants in connection.execute(_READ, _chosen(wanted))
    }


def create(connection: sa.Connection, copy: LargeObject, number: int = 0) -> tuple[int, bool]:
    """Make an object, under a new number by default. Returns it, and whether it has its owner.

    Roles that do not exist are passed over. An owner that we may not give it to may read and write.
    """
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

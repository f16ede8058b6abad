"""What PostgreSQL's catalog says of a table."""

import msgspec
import sqlalchemy as sa

from sweeper.db import zones
from sweeper.db.dialects.base import Dialect
from sweeper.db.protocols import DatabaseLike
from sweeper.db.table_info import Column, Family, TableInfo, quoted, split_name, unless_null
from sweeper.errors import SweeperError

# The server alone knows its `localtime`. If that has kept one offset, a POSIX rule can name it.
_ZONE = """coalesce(CASE current_setting('TimeZone') WHEN 'localtime' THEN (
        SELECT 'UTC' || to_char(make_interval(secs => -min(east)), 'HH24:MI') FROM (
            SELECT extract(timezone FROM now() - n * interval '1 month') AS east
            FROM generate_series(-12, 120) n) offsets
        HAVING min(east) = max(east))
    END, current_setting('TimeZone'))"""
# The zones in which the table `c` may be written instead of the session's, as JSON.
# Prisma and Rails write UTC even where a column's default is the database's clock.
# Other sessions may have another zone than ours: that of the database, or of a role that has one
# in this database, or has one everywhere and may write the table.
_RIVAL_ZONES = """to_json(ARRAY(
    SELECT 'UTC' FROM pg_class WHERE relnamespace = c.relnamespace
        AND relname IN ('_prisma_migrations', 'ar_internal_metadata')
    UNION (SELECT DISTINCT ON (setrole) split_part(setting, '=', 2)
        FROM pg_db_role_setting LEFT JOIN pg_database d ON d.oid = setdatabase,
            unnest(setconfig) setting
        WHERE lower(split_part(setting, '=', 1)) = 'timezone' AND CASE
            WHEN setdatabase <> 0 THEN datname = current_database()
            WHEN setrole = 0 THEN true
            ELSE EXISTS (SELECT FROM pg_roles w WHERE pg_has_role(setrole, w.oid, 'MEMBER')
                AND has_any_column_privilege(w.oid, c.oid, 'INSERT, UPDATE')) END
        ORDER BY setrole, setdatabase DESC)
    EXCEPT SELECT current_setting('TimeZone') ORDER BY 1))::text"""
# Of the table `c`. A foreign key to it shows as a trigger on it. It holds no oid and no partition's
# name, so it is the same in every store, under any search path, and after a partition is added.
_FINGERPRINT = """(
    WITH RECURSIVE tree AS (SELECT c.oid
        UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid)
    SELECT md5(coalesce(string_agg(fact, ' ' ORDER BY fact COLLATE "C"), '')) FROM (
        SELECT ROW(r.relname, attname, typname, atttypmod)::text AS fact
            FROM tree JOIN pg_class r USING (oid) JOIN pg_attribute ON attrelid = r.oid
            JOIN pg_type y ON y.oid = atttypid
            WHERE attnum > 0 AND NOT attisdropped AND (r.oid = c.oid OR NOT r.relispartition)
        UNION SELECT ROW(tgtype, tgenabled, md5(prosrc), r.relnamespace::regnamespace, r.relname,
                k.conkey)::text
            FROM tree JOIN pg_trigger ON tgrelid = tree.oid JOIN pg_proc p ON p.oid = tgfoid
            LEFT JOIN pg_class r ON r.oid = tgconstrrelid
            LEFT JOIN pg_constraint k ON k.oid = tgconstraint WHERE tgtype & 8 <> 0
        UNION SELECT rulename::text FROM pg_rewrite WHERE ev_class = c.oid AND ev_type = '4'
    ) facts)"""
_FINGERPRINT_NOW = sa.text(f"SELECT {_FINGERPRINT} FROM pg_class c WHERE oid = to_regclass(:name)")

_TABLE_INFO = sa.text(f"""
SELECT n.nspname, c.relname, {_FINGERPRINT}, {_ZONE}, {_RIVAL_ZONES},
    (SELECT json_agg(json_build_array(a.attname, format_type(a.atttypid, a.atttypmod),
            coalesce(base.typname, t.typname), NOT a.attnotnull, a.attgenerated <> '',
            CASE a.attgenerated WHEN '' THEN pg_get_expr(coalesce(adbin, t.typdefaultbin), 0) END)
            ORDER BY a.attnum)::text
        FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
        LEFT JOIN pg_type base ON base.oid = t.typbasetype
        LEFT JOIN pg_attrdef ON adrelid = c.oid AND adnum = a.attnum
        WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped),
    (SELECT json_agg(json_build_array(i.indisprimary, ARRAY(
            SELECT a.attname FROM unnest(i.indkey) WITH ORDINALITY k (attnum, place)
            JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = k.attnum
            WHERE k.place <= i.indnkeyatts ORDER BY k.place))
            ORDER BY i.indisprimary DESC, i.indexrelid)::text
        FROM pg_index i WHERE i.indrelid = c.oid AND i.indisunique AND i.indisvalid
            AND i.indpred IS NULL AND i.indexprs IS NULL)
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid = coalesce(to_regclass(:exact), to_regclass(:folded))
""")
_FAMILIES: dict[str, Family] = {
    **dict.fromkeys(["text", "varchar", "bpchar", "name"], "text"),
    **dict.fromkeys(["int2", "int4", "int8"], "integer"),
    **dict.fromkeys(["numeric", "float4", "float8"], "number"),
    **dict.fromkeys(["json", "jsonb"], "json"),
    "bytea": "bytes",
    "timestamptz": "timestamptz",
    "timestamp": "timestamp",
    "date": "date",
}


class PostgresCatalog(Dialect):
    def table_info(self, database: DatabaseLike, name: str, schema: str | None) -> TableInfo | None:
        own_schema, table = split_name(name)
        if own_schema and schema is not None:  # every scope would work on the one table
            raise SweeperError(f"{name} names a schema, but [fleet] gives each scope its own")
        # A name is tried as written, then as unquoted SQL reads it. A scope's schema is exact.
        names = {
            "exact": quoted(own_schema or schema, table),
            "folded": quoted(own_schema.lower() if own_schema else schema, table.lower()),
        }
        plain = database.in_schema(None)  # so that its types stay qualified
        plain.uses_utc = False
        if found := plain.rows(_TABLE_INFO, names):
            return _table_info(*found[0])
        exists = sa.select(sa.func.to_regnamespace(quoted(schema)))
        if schema is not None and database.value(exists) is None:
            raise SweeperError(f"{database.url}: the schema {schema!r} does not exist")
        return None

    def fingerprint(self, db: sa.Connection, table: TableInfo) -> str | None:
        found: str | None = db.scalar(_FINGERPRINT_NOW, {"name": quoted(table.schema, table.name)})
        return found

    def glance(self, database: DatabaseLike, table: TableInfo, query: sa.ClauseElement) -> None:
        """A server has no quicker way than a transaction."""


def _table_info(
    schema: str,
    table: str,
    fingerprint: str,
    zone: str,
    rivals_json: str,
    columns_json: str | None,
    keys_json: str | None,
) -> TableInfo:
    found = msgspec.json.decode(columns_json or "[]")
    columns = tuple(
        Column(name, declared, _FAMILIES.get(base, "other"), nullable, generated, unless_null(sql))
        for name, declared, base, nullable, generated, sql in found
    )
    keys = msgspec.json.decode(keys_json or "[]", type=list[tuple[bool, tuple[str, ...]]])
    primary = next((key for is_primary, key in keys if is_primary), ())
    unique = tuple(key for _, key in keys)
    rivals = tuple(map(zones.from_setting, msgspec.json.decode(rivals_json)))
    return TableInfo(
        "postgresql", schema, table, columns, primary, unique, fingerprint, zone, rivals
    )

"""PostgreSQL, directly or through PgBouncer: no setting outlives its transaction."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any, ClassVar

import msgspec
import psycopg
import sqlalchemy as sa
from psycopg.adapt import AdaptersMap
from psycopg.types.string import TextLoader

from sweeper.db import instants
from sweeper.db.database import Database
from sweeper.db.rights import BYPASS_POLICIES
from sweeper.db.table_info import Column, Family, TableInfo, quoted, split_name, unless_null
from sweeper.errors import Denied, Locked, SweeperError, TimedOut, Transient

CONNECT_TIMEOUT = 5
# The server enforces the statement timeout. This is how much longer we wait for a frozen one.
_GRACE = 2
_QUERY_CANCELED, _LOCK_NOT_AVAILABLE = "57014", "55P03"
# Lost connections, deadlocks and serialisation failures, too many clients, restarts.
_TRANSIENT = ("08", "40", "53300", "57P0", "25P03")
_PERMANENT_AT_CONNECT = ("authentication failed", "does not exist", "no password", "pg_hba.conf")

# The zone, the order of dates and the style of intervals give the user's SQL its meaning, so they
# stay as the database, the role or the URL has them. `ISO` only says how dates are printed.
_SETTINGS = """
SELECT set_config('statement_timeout', %s, true), set_config('lock_timeout', %s, true),
    set_config('idle_in_transaction_session_timeout', %s, true),
    set_config('DateStyle', coalesce(%s::text, current_setting('DateStyle')), true),
    set_config('extra_float_digits', '3', true),
    set_config('jit', 'off', true), set_config('cursor_tuple_fraction', '1', true),
    set_config('row_security', %s, true), set_config('search_path',
        concat_ws(', ', %s::text, nullif(current_setting('search_path'), '')), true)
"""
_STYLES = """
SELECT current_setting('TimeZone'), current_setting('DateStyle'), current_setting('IntervalStyle')
"""
_SET_STYLES = """
SELECT set_config('TimeZone', %s, true), set_config('DateStyle', %s, true),
    set_config('IntervalStyle', %s, true)
"""
_UTC_STYLES = ("UTC", "ISO, YMD", "postgres")
# The server alone knows its `localtime`. If that has kept one offset, a POSIX rule can name it.
_ZONE = """coalesce(CASE current_setting('TimeZone') WHEN 'localtime' THEN (
        SELECT 'UTC' || to_char(make_interval(secs => -min(east)), 'HH24:MI') FROM (
            SELECT extract(timezone FROM now() - n * interval '1 month') AS east
            FROM generate_series(-12, 120) n) offsets
        HAVING min(east) = max(east))
    END, current_setting('TimeZone'))"""
# Prisma and Rails write UTC even where a column's default is the database's clock.
_RIVAL_ZONE = """(SELECT 'UTC' FROM pg_class WHERE relnamespace = c.relnamespace
    AND relname IN ('_prisma_migrations', 'ar_internal_metadata') LIMIT 1)"""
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

_SHAPE = sa.text(f"""
SELECT n.nspname, c.relname, {_FINGERPRINT}, {_ZONE}, {_RIVAL_ZONE},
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


class _Connection(psycopg.Connection[Any]):
    patience: float | None = None

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        try:
            return super().wait(gen, interval, timeout or self.patience)
        except psycopg.errors._WaitTimeout:
            self.pgconn.finish()
            raise psycopg.OperationalError("the server stopped answering") from None


class Postgres(Database):
    engine_url = "postgresql+psycopg://"
    engine_options: ClassVar[Mapping[str, Any]] = {"use_native_hstore": False}
    _driver_error = psycopg.Error

    def table_info(self, name: str, schema: str | None) -> TableInfo | None:
        own_schema, table = split_name(name)
        if own_schema and schema is not None:  # every scope would work on the one table
            raise SweeperError(f"{name} names a schema, but [fleet] gives each scope its own")
        # A name is tried as written, then as unquoted SQL reads it. A scope's schema is exact.
        names = {
            "exact": quoted(own_schema or schema, table),
            "folded": quoted(own_schema.lower() if own_schema else schema, table.lower()),
        }
        plain = self.in_schema(None)  # so that its types stay qualified
        plain._in_utc = False
        for found in plain.rows(_SHAPE, names):
            return _table_info(*found)
        exists = sa.select(sa.func.to_regnamespace(quoted(schema)))
        if schema is not None and self.value(exists) is None:
            raise SweeperError(f"{self.url}: the schema {schema!r} does not exist")
        return None

    @contextmanager
    def utc_block(self, connection: sa.Connection) -> Iterator[None]:
        styles = tuple(connection.exec_driver_sql(_STYLES).one())
        connection.exec_driver_sql(_SET_STYLES, _UTC_STYLES)
        yield
        connection.exec_driver_sql(_SET_STYLES, styles)

    def _fingerprint(self, connection: sa.Connection, info: TableInfo) -> str | None:
        name = quoted(info.schema, info.name)
        fingerprint: str | None = connection.scalar(_FINGERPRINT_NOW, {"name": name})
        return fingerprint

    def _connect(self) -> psycopg.Connection[Any]:
        connection = _Connection.connect(
            self.url.address,
            password=self.url.password,
            context=None if self.access.own else _text_adapters(),
            prepare_threshold=None,  # PgBouncer would send a prepared name to the wrong server
            connect_timeout=CONNECT_TIMEOUT,
            client_encoding="UTF8",
            fallback_application_name="sweeper",
        )
        # Under a stricter default, a statement would not see what committed while it waited.
        connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
        connection.patience = self.access.statement_timeout + _GRACE
        return connection

    def _begin(self, connection: sa.Connection, *, write: bool, ddl: bool) -> None:
        driver: Any = connection.connection.dbapi_connection
        driver.read_only = None if write else True
        access = self.access
        timeouts = access.statement_timeout, access.lock_timeout, access.idle_timeout
        limits = [f"{round(t * 1000)}ms" for t in timeouts]
        schema = self._schema and quoted(self._schema)
        dates = None if ddl else "ISO"  # a migration may turn dates into text, and we read none
        connection.exec_driver_sql(_SETTINGS, (*limits, dates, str(access.row_security), schema))
        if self._in_utc:
            connection.exec_driver_sql(_SET_STYLES, _UTC_STYLES)

    def _translate(self, error: BaseException) -> SweeperError:
        code = getattr(error, "sqlstate", None) or ""
        # The primary message alone: the detail quotes the row's values.
        problem = error.diag.message_primary if code and isinstance(error, psycopg.Error) else error
        # libpq quotes a URL that it cannot parse, and a store's must not be printed.
        message = f"{self.url}: {str(problem).replace(self.url.address, str(self.url))}"
        if code == _QUERY_CANCELED:
            return TimedOut(message)
        if code == _LOCK_NOT_AVAILABLE:
            return Locked(message)
        if "permission denied for" in message:  # its code also stands for a policy on one row
            return Denied(message)
        if "affected by row-level security" in message:
            return SweeperError(f"{message}; {BYPASS_POLICIES}")
        disconnected = not code and isinstance(error, psycopg.OperationalError)
        refused = any(words in message for words in _PERMANENT_AT_CONNECT)
        transient = code.startswith(_TRANSIENT) or (disconnected and not refused)
        return (Transient if transient else SweeperError)(message)


@cache
def _text_adapters() -> AdaptersMap:
    """The user's values arrive as text, which loses no digit and has room for infinity."""
    adapters = AdaptersMap(psycopg.adapters)
    for known in psycopg.adapters.types:
        loader = instants.UtcLoader if known.name in instants.TYPES else TextLoader
        if known.name not in ("bool", "int2", "int4", "int8", "bytea"):
            adapters.register_loader(known.oid, loader)
        if known.array_oid:
            adapters.register_loader(known.array_oid, loader)
    return adapters


def _table_info(
    schema: str,
    table: str,
    fingerprint: str,
    zone: str,
    rival_zone: str | None,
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
    return TableInfo(
        "postgresql", schema, table, columns, primary, unique, fingerprint, zone, rival_zone
    )

"""PostgreSQL's transactions and errors. No setting outlives its transaction, for PgBouncer."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from sweeper.config.urls import DatabaseUrl
from sweeper.db.dialects.base import Dialect
from sweeper.db.dialects.postgresql.rights import BYPASS_POLICIES
from sweeper.db.protocols import DatabaseLike
from sweeper.db.table_info import quoted
from sweeper.errors import Denied, Locked, Rejected, SweeperError, TimedOut, Transient

_QUERY_CANCELED, _LOCK_NOT_AVAILABLE = "57014", "55P03"
# Lost connections, deadlocks and serialisation failures, too many clients, restarts.
_TRANSIENT = ("08", "40", "53300", "57P0", "25P03")
# Constraints, triggers, a view's CHECK OPTION, and the errors of PL/pgSQL.
_REJECTED = ("23", "09", "27", "44", "P0")
# A text that is no value of its type, or is out of its range. The message quotes it.
_QUOTES_VALUE = ("22P02", "22003", "22007", "22008", "22009", "22015")
_PERMANENT_AT_CONNECT = ("authentication failed", "does not exist", "no password", "pg_hba.conf")

# The zone, the order of dates and the style of intervals give the user's SQL its meaning, so they
# stay as the database, the role or the URL has them. `ISO` only says how dates are printed.
_SETTINGS = """
SELECT current_setting('transaction_read_only'),
    set_config('statement_timeout', %s, true), set_config('lock_timeout', %s, true),
    set_config('idle_in_transaction_session_timeout', %s, true),
    set_config('DateStyle', coalesce(%s::text, current_setting('DateStyle')), true),
    set_config('extra_float_digits', '3', true),
    set_config('jit', 'off', true), set_config('cursor_tuple_fraction', '1', true),
    set_config('row_security', %s, true), set_config('search_path',
        concat_ws(', ', %s::text, coalesce(%s::text, nullif(current_setting('search_path'), ''))),
        true)
"""
_STYLES = """
SELECT current_setting('TimeZone'), current_setting('DateStyle'), current_setting('IntervalStyle')
"""
_SET_STYLES = """
SELECT set_config('TimeZone', %s, true), set_config('DateStyle', %s, true),
    set_config('IntervalStyle', %s, true)
"""
_UTC_STYLES = ("UTC", "ISO, YMD", "postgres")


class PostgresConnections(Dialect):
    writes_are_exclusive = False

    @property
    def driver_error(self) -> type[Exception]:
        import psycopg

        return psycopg.Error

    def create_engine(self, **options: Any) -> sa.Engine:
        return sa.create_engine("postgresql+psycopg://", use_native_hstore=False, **options)

    def connect(self, database: DatabaseLike) -> Any:
        from sweeper.db.dialects.postgresql import driver

        return driver.connect(database)

    def servers(self, url: DatabaseUrl) -> list[str]:
        from sweeper.db.dialects.postgresql.addresses import Address

        return Address(url.conninfo).servers

    def idle_for(self, driver: Any) -> float:
        return max(0.0, time.monotonic() - float(driver.idle_since))

    def begin(self, database: DatabaseLike, db: sa.Connection, *, write: bool, ddl: bool) -> bool:
        driver: Any = db.connection.dbapi_connection
        driver.read_only = None if write else True
        options = database.options
        timeouts = options.statement_timeout, options.lock_timeout, options.idle_timeout
        limits = [f"{round(t * 1000)}ms" for t in timeouts]
        path = database.schema and quoted(database.schema), database.url.search_path
        dates = None if ddl else "ISO"  # a migration may turn dates into text, and we read none
        settings = (*limits, dates, str(options.row_security), *path)
        read_only = db.exec_driver_sql(_SETTINGS, settings).scalar() == "on"
        if database.uses_utc:
            db.exec_driver_sql(_SET_STYLES, _UTC_STYLES)
        return not (write and read_only)

    @contextmanager
    def utc_block(self, db: sa.Connection) -> Iterator[None]:
        styles = tuple(db.exec_driver_sql(_STYLES).one())
        db.exec_driver_sql(_SET_STYLES, _UTC_STYLES)
        yield
        db.exec_driver_sql(_SET_STYLES, styles)

    def fetch(self, db: sa.Connection, run: Callable[[], list[Any]]) -> list[Any]:
        return run()

    def translate(self, database: DatabaseLike, error: BaseException) -> SweeperError:
        import psycopg

        url, code = database.url, getattr(error, "sqlstate", None) or ""
        details = error.diag if code and isinstance(error, psycopg.Error) else None
        # The primary message alone: the detail quotes the row's values.
        problem = str(details.message_primary if details else error)
        if code in _QUOTES_VALUE:
            problem = re.sub('".*"', '"***"', problem, flags=re.S)
        message = f"{url}: {problem}"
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
        if code.startswith(_TRANSIENT) or (disconnected and not refused):
            return Transient(message)
        # A trigger's RAISE may give any code that it likes.
        raised = details is not None and details.source_function == "exec_stmt_raise"
        return (Rejected if raised or code.startswith(_REJECTED) else SweeperError)(message)

"""Runs the user's statements on PostgreSQL, in a session that no other client ever gets.

VACUUM and a procedure that commits cannot run in a transaction, so their timeouts and search path
must be the session's. PgBouncer hands a session on once the server reports that it is ready, and
the server reports that only in answer to a Sync. So this sends none: it uses libpq's pipeline mode,
asks for each result with a Flush, and ends by disconnecting. PgBouncer then closes the session.
"""

import math
import selectors
import time
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGconn, PGresult

from sweeper.db import lexer
from sweeper.db.dialects.postgresql.driver import ANSWER_GRACE
from sweeper.db.dialects.postgresql.syntax import SYNTAX
from sweeper.db.dialects.script import Script
from sweeper.db.table_info import quoted
from sweeper.errors import Denied, SweeperError, TimedOut

_POLL = 0.1
_LONGEST_TIMEOUT = 2**31 - 1  # milliseconds
_CHANGES = (b"INSERT", b"UPDATE", b"DELETE", b"MERGE")
_DISCONNECTED = ("080", "57P")


# The cast fails if the store's schema is missing.
_SETTINGS = """
SELECT set_config('statement_timeout', $1, false), set_config('lock_timeout', $2, false),
    set_config('row_security', $3, false), set_config('search_path',
        concat_ws(', ', nullif($4, ''),
            coalesce(nullif($5, ''), nullif(current_setting('search_path'), ''))), false),
    CAST(nullif($4, '') AS regnamespace)
"""
# So that the statement of a killed worker ends too. PostgreSQL 14 and later can tell.
_WATCH_CLIENT = """
SELECT set_config(name, '1s', false) FROM pg_settings
WHERE name = 'client_connection_check_interval' AND version() ~* 'linux'
"""
_OUTSIDE_SCHEMA = """
SELECT CAST(relnamespace AS regnamespace) FROM pg_class
WHERE oid = to_regclass($1) AND relnamespace <> to_regnamespace($2) AND relpersistence <> 't'
"""
# The names of the tables that a statement writes to or drops.
_TARGETS = (
    r"(?:DELETE FROM|(?:INSERT|MERGE) INTO|UPDATE|TRUNCATE(?: TABLE)?"
    r"|(?:ALTER|DROP) (?:TABLE|INDEX|SEQUENCE|(?:MATERIALIZED )?VIEW)) (?:CONCURRENTLY )?"
    r"(?:IF EXISTS )?(?:ONLY )?(\S+ (?:[.,] \S+ )*)"
)


class PostgresScript(Script):
    """Each statement gets a transaction of its own from the server, unless it cannot have one."""

    def start(self) -> None:
        driver: Any = self.db.connection.dbapi_connection
        driver.idle_since = math.inf  # it does not see the statements sent through libpq
        driver.add_notice_handler(self._note_skipped)
        self._skipped: list[str] = []
        self._driver: psycopg.Connection[Any] = driver
        self._libpq: PGconn = self._driver.pgconn
        self._libpq.enter_pipeline_mode()
        options, schema = self.database.options, self.database.schema
        timeouts = _milliseconds(options.statement_timeout), _milliseconds(self.lock_timeout)
        path = quoted(schema) if schema else "", self.database.url.search_path or ""
        self._execute(_SETTINGS, *timeouts, str(options.row_security), *path)
        self._execute(_WATCH_CLIENT)

    def run(self, statement: str) -> int:
        tokens = lexer.code(statement, SYNTAX)
        if any(lexer.find("^COPY .*(?:FROM|TO) (?:STDIN|STDOUT) ", tokens)):
            raise SweeperError("COPY has no STDIN or STDOUT here; run psql as a `command`")
        self._refuse_tables_of_others(tokens)
        # It waits for other transactions without blocking them, and a timeout would spoil an index.
        if any(token.word == "CONCURRENTLY" for token in tokens):
            usual = self._value("SHOW lock_timeout")
            self._set_lock_timeout("0")
            rows = self._run(statement)
            self._set_lock_timeout(usual or "0")
        else:
            rows = self._run(statement)
        self._fail_if_skipped(tokens)
        return rows

    def _run(self, statement: str) -> int:
        try:
            _, result = self._execute(statement)
        except psycopg.OperationalError as error:
            if error.sqlstate and not error.sqlstate.startswith(_DISCONNECTED):
                raise
            raise SweeperError(
                f"{self.database.url}: the connection was lost, so the statement may or may not"
                " have taken effect; it was not repeated"
            ) from None
        changes = (result.command_status or b"").startswith(_CHANGES)
        return (result.command_tuples or 0) if changes else 0

    def _refuse_tables_of_others(self, tokens: list[lexer.Token]) -> None:
        """In a store that lacks a table, its bare name would mean one further along the path."""
        if not (schema := self.database.schema):
            return
        for _, names in lexer.find(_TARGETS, tokens):
            for number, name in enumerate(names):
                neighbours = [token.word for token in names[max(0, number - 1) : number + 2]]
                if name.kind not in ("word", "name") or "." in neighbours:
                    continue
                if other := self._value(_OUTSIDE_SCHEMA, name.text, quoted(schema)):
                    raise SweeperError(
                        f"the schema {schema!r} has no {name.text}; if you mean the one in"
                        f" {other}, write {other}.{name.text}"
                    )

    def _note_skipped(self, notice: psycopg.errors.Diagnostic) -> None:
        if (notice.source_function or "").startswith("vacuum_is_"):
            self._skipped.append(notice.message_primary or "")

    def _fail_if_skipped(self, tokens: list[lexer.Token]) -> None:
        """VACUUM and ANALYZE only warn of a table that the role may not work on."""
        skipped, self._skipped = self._skipped, []
        names = [token.value if token.kind == "name" else token.text.lower() for token in tokens]
        for message in skipped:
            if any(f'"{name}"' in message for name in names):
                raise Denied(f"{self.database.url}: {message}")

    def _set_lock_timeout(self, timeout: str) -> None:
        self._execute("SELECT set_config('lock_timeout', $1, false)", timeout)

    def _value(self, query: str, *values: str) -> str | None:
        first, _ = self._execute(query, *values)
        value = first.get_value(0, 0) if first.ntuples else None
        return None if value is None else value.decode()

    def _execute(self, statement: str, *values: str) -> tuple[PGresult, PGresult]:
        """Run a statement and commit. Return its first row and its closing result."""
        libpq = self._libpq
        self._deadline = time.monotonic() + self.database.options.statement_timeout + ANSWER_GRACE
        self._stop: BaseException | None = None
        libpq.send_query_params(statement.encode(), [value.encode() for value in values])
        libpq.set_single_row_mode()  # so that no query's rows pile up in memory
        # Sent at once, so that a frozen worker holds no locks. A lone COMMIT would log a warning.
        libpq.send_query_params(b"BEGIN", None)
        libpq.send_query_params(b"COMMIT", None)
        libpq.send_flush_request()
        answer, _, _ = self._answer(), self._answer(), self._answer()
        return answer

    def _answer(self) -> tuple[PGresult, PGresult]:
        """The first and the last result of the next statement in the pipeline."""
        first = last = None
        while result := self._next_result():
            if result.status == ExecStatus.FATAL_ERROR:
                error = psycopg.errors.error_from_result(result)
                if self._stop and isinstance(error, psycopg.errors.QueryCanceled):
                    raise self._stop
                raise error if error.sqlstate else psycopg.OperationalError(str(error))
            first, last = first or result, result
        assert first and last
        return first, last

    def _next_result(self) -> PGresult | None:
        libpq = self._libpq
        while (unsent := libpq.flush()) or libpq.is_busy():
            self._cancel_if_unwanted()
            with selectors.DefaultSelector() as selector:
                events = selectors.EVENT_READ | (selectors.EVENT_WRITE if unsent else 0)
                selector.register(libpq.socket, events)
                selector.select(_POLL)
            libpq.consume_input()
        return libpq.get_result()

    def _cancel_if_unwanted(self) -> None:
        """Only the server's answer says whether a cancelled statement committed all the same."""
        overdue = time.monotonic() > self._deadline
        if self._stop:
            if overdue:
                raise psycopg.OperationalError("the server stopped answering")
            return
        try:
            self.check()
            if overdue:  # the user's own SET may have lifted the server's timeout
                timeout = self.database.options.statement_timeout
                raise TimedOut(f"{self.database.url}: timed out after {timeout:g}s")
        except BaseException as stop:
            self._stop = stop
            with suppress(psycopg.Error):
                self._driver.cancel_safe(timeout=ANSWER_GRACE)
            self._deadline = time.monotonic() + ANSWER_GRACE


def _milliseconds(seconds: float) -> str:
    return str(min(round(seconds * 1000), _LONGEST_TIMEOUT))

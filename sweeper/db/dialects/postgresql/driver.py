"""Connects with psycopg. It is slow to import, so this module is loaded only when needed."""

import re
import time
from datetime import UTC, datetime
from functools import cache
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import AdaptersMap, Loader
from psycopg.types.string import TextLoader

from sweeper.db.database import Database

_CONNECT_TIMEOUT = 5
# The server enforces the statement timeout. This is how much longer we wait for a frozen one.
_GRACE = 2
_TYPES_WITH_INSTANTS = ("timestamptz", "tstzrange", "tstzmultirange")
_INSTANT = re.compile(r"(\d{4,})(-\d\d-\d\d \d\d:\d\d:\d\d)(\.\d+)?([+-][\d:]+)( BC)?")
_CALENDAR_REPEATS = 400  # years


def connect(database: Database) -> psycopg.Connection[Any]:
    connection = _Connection.connect(
        database.url.address,
        password=database.url.password,
        context=None if database.access.own else _text_adapters(),
        prepare_threshold=None,  # PgBouncer would send a prepared name to the wrong server
        connect_timeout=_CONNECT_TIMEOUT,
        client_encoding="UTF8",
        fallback_application_name="sweeper",
    )
    # Under a stricter default, a statement would not see what committed while it waited.
    connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
    connection.answer_timeout = database.access.statement_timeout + _GRACE
    return connection


class _Connection(psycopg.Connection[Any]):
    """A connection that gives up on a server that has stopped answering."""

    answer_timeout: float | None = None

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        timeout, started = timeout or self.answer_timeout, time.monotonic()
        try:
            return super().wait(gen, interval, timeout)
        except psycopg.OperationalError as error:
            # An error that the server sent has a code.
            if error.sqlstate or timeout is None or time.monotonic() - started < timeout:
                raise
            self.pgconn.finish()
            raise psycopg.OperationalError("the server stopped answering") from None


@cache
def _text_adapters() -> AdaptersMap:
    """The user's values arrive as text, which loses no digit and has room for infinity."""
    adapters = AdaptersMap(psycopg.adapters)
    for known in psycopg.adapters.types:
        loader = _UtcLoader if known.name in _TYPES_WITH_INSTANTS else TextLoader
        if known.name not in ("bool", "int2", "int4", "int8", "bytea"):
            adapters.register_loader(known.oid, loader)
        if known.array_oid:
            adapters.register_loader(known.array_oid, loader)
    return adapters


class _UtcLoader(Loader):
    """Gives the text that a session in UTC would. Keys, cursors and ids are compared as text."""

    def load(self, data: Buffer) -> str:
        text = str(data, "utf-8")
        return text if text.endswith("+00") else _INSTANT.sub(_in_utc, text)


def _in_utc(found: re.Match[str]) -> str:
    digits, rest, fraction, offset, before_christ = found.groups("")
    year = 1 - int(digits) if before_christ else int(digits)
    # PostgreSQL has years that Python lacks, so use one with the same calendar.
    stand_in = 2000 + year % _CALENDAR_REPEATS
    moment = datetime.fromisoformat(f"{stand_in}{rest}{offset}").astimezone(UTC)
    year += moment.year - stand_in
    year, era = (year, "") if year > 0 else (1 - year, " BC")
    return f"{year:04}{moment.isoformat(' ')[4:19]}{fraction}+00{era}"

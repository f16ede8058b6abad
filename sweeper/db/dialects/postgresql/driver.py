"""Connects with psycopg. It is slow to import, so this module is loaded only when needed."""

import math
import os
import re
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any, TypeVar, cast

import psycopg
from psycopg.abc import Buffer, PQGen
from psycopg.adapt import AdaptersMap, Loader
from psycopg.types.string import TextLoader

from sweeper.db.dialects.postgresql.addresses import Address
from sweeper.db.protocols import DatabaseLike

T = TypeVar("T")

_CONNECT_TIMEOUT = 5
_EXIT_TIMEOUT = 0.5
# The server enforces the statement timeout. This is how much longer we wait for a frozen one.
ANSWER_GRACE = 2
_TYPES_WITH_INSTANTS = ("timestamptz", "tstzrange", "tstzmultirange")
_INSTANT = re.compile(r"(\d{4,})(-\d\d-\d\d \d\d:\d\d:\d\d)(\.\d+)?([+-][\d:]+)( BC)?")
_CALENDAR_REPEATS = 400  # years


def connect(database: DatabaseLike) -> psycopg.Connection[Any]:
    address = Address(database.url.conninfo)
    options: dict[str, Any] = address.name_option(database.options.job) | address.trust_options()
    attempt = partial(
        _Connection.connect,
        database.url.conninfo,
        password=database.url.password,
        context=None if database.options.own else _text_adapters(),
        prepare_threshold=None,  # PgBouncer would send a prepared name to the wrong server
        connect_timeout=_CONNECT_TIMEOUT,
        client_encoding="UTF8",
        **options,
    )
    connection = _to_primary(attempt) if address.leaves_host_open else attempt()
    # Under a stricter default, a statement would not see what committed while it waited.
    connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
    connection.answer_timeout = database.options.statement_timeout + ANSWER_GRACE
    return connection


def _to_primary(attempt: Callable[..., "_Connection"]) -> "_Connection":
    """Connect to the host that takes writes, or else to any. libpq would take the first."""
    try:
        return attempt(target_session_attrs="read-write")
    except psycopg.OperationalError as error:
        if "session is read-only" not in str(error):
            raise
    return attempt()


class _Connection(psycopg.Connection[Any]):
    """A connection that gives up on a server that has stopped answering."""

    answer_timeout = math.inf
    idle_since = math.inf  # on the monotonic clock

    def wait(self, gen: PQGen[T], *args: Any, **kwargs: Any) -> T:
        self.idle_since = math.inf
        try:
            return super().wait(self._timed(gen), *args, **kwargs)
        finally:
            self.idle_since = time.monotonic()

    def close(self) -> None:
        """Wait for the server to hang up too. Until then it counts this against its limits."""
        if self.closed:
            return
        with socket.socket(fileno=os.dup(self.fileno())) as copy:
            super().close()
            with suppress(OSError):
                copy.settimeout(_EXIT_TIMEOUT)
                while copy.recv(4096):
                    pass

    def _timed(self, operation: PQGen[T]) -> PQGen[T]:
        """The operation with a deadline. psycopg resumes it often, even if nothing has arrived."""
        deadline = time.monotonic() + self.answer_timeout
        try:
            awaited = next(operation)
            while time.monotonic() < deadline:
                awaited = operation.send((yield awaited))
        except StopIteration as end:
            return cast(T, end.value)
        self.pgconn.finish()
        raise psycopg.OperationalError("the server stopped answering")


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

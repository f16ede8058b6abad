"""Applying a file to a store, together with its marker."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial

import sqlalchemy as sa

from sweeper import Pass, Step, Store, SweeperError, instant, sql

from .files import File
from .history import History
from .postgres import check_search_path, confined
from .verifying import Verifier

_COLUMNS = (
    "version bigint PRIMARY KEY, name text NOT NULL, checksum text NOT NULL,"
    " applied_at text NOT NULL"
)


class Migration:
    app_needs_it = True

    def __init__(self, sweep: Pass, history: History) -> None:
        files = history.files
        summary = " ".join([history.marker_table, *(f"{f.number}:{f.checksum}" for f in files)])
        self.target = f"{files[-1].number}-{hashlib.sha256(summary.encode()).hexdigest()[:16]}"
        self.witness: str | None = None  # a store that has the highest file that was applied
        self._highest = -1
        self._sweep = sweep
        self._history = history
        fleet = sweep.fleet.settings
        schema_each = fleet and "{" in (fleet.schema or "")
        self._verifier = Verifier(sweep, history.marker_table) if schema_each else None

    def steps(self, store: Store) -> list[Step]:
        missing = self._history.missing(store)
        if self._sweep.plan:
            for file in missing:
                self._sweep.note(f"would apply {file.name}")
        return [partial(self._apply, store, file) for file in missing]

    def _apply(self, store: Store, file: File, connection: sa.Connection) -> None:
        dialect, schema = store.database.url.dialect, store.tables.schema
        with _keys_checked(connection) if dialect == "sqlite" else confined(connection, schema):
            if not self._mark(store, file, connection):
                return
            with self._verified(store, file, connection):
                for line, statement in file.statements[dialect]:
                    with _blaming(f"{file.name}, line {line}"):
                        sql.execute(connection, statement)
                    if "search_path" in statement.lower() and schema:
                        check_search_path(connection, schema)
        with self._sweep.lock:
            if file.number > self._highest:
                self.witness, self._highest = store.id, file.number

    def _verified(
        self, store: Store, file: File, connection: sa.Connection
    ) -> AbstractContextManager[None]:
        if self._verifier and store.tables.schema:
            return self._verifier.watching(connection, store.id, store.tables.schema, file)
        return nullcontext()

    def _mark(self, store: Store, file: File, connection: sa.Connection) -> bool:
        """False if the file is applied already, as when the answer to a commit was lost.

        The marker goes in first, so that its key stops a rival before that runs anything.
        """
        table = sql.quoted(store.tables.schema, self._history.marker_table)
        sql.execute(connection, f"CREATE TABLE IF NOT EXISTS {table} ({_COLUMNS})")
        marks = self._history.markers(store)
        marker = file.number, file.name, file.checksum, instant(self._sweep.now())
        found = connection.scalar(sa.select(marks.c.checksum).where(marks.c.version == file.number))
        if found is None:
            connection.execute(marks.insert().values(marker))
        elif found != file.checksum:
            raise SweeperError(f"someone else has just applied another file {file.number}")
        return found is None


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    """The database turns the error into one of ours later, and puts its notes in front."""
    try:
        yield
    except sa.exc.DBAPIError as error:
        error.add_note(place)
        raise


@contextmanager
def _keys_checked(connection: sa.Connection) -> Iterator[None]:
    """SQLite's foreign keys are off during DDL. Rows that were orphans before are let be."""
    before: Counter[tuple[str, str]] = Counter()
    with suppress(sa.exc.OperationalError):  # a malformed key, which this file may be mending
        before = _orphans(connection)
    yield
    if new := _orphans(connection) - before:
        (child, parent), count = new.most_common(1)[0]
        raise SweeperError(
            f"a foreign key would break: {count} rows of {child} would have no row in {parent}"
        )


def _orphans(connection: sa.Connection) -> Counter[tuple[str, str]]:
    found = connection.exec_driver_sql("PRAGMA foreign_key_check")
    return Counter((child, parent) for child, _, parent, _ in found)

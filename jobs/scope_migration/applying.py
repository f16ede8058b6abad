"""Applies a file to a store, together with its marker."""

import hashlib
from functools import partial

import sqlalchemy as sa

from sweeper import Database, LongStep, Pass, Step, Store, SweeperError, instant, sql

from .files import File
from .history import History
from .lone import refuse_invalid
from .progress import Progress, unfinished
from .stepwise import Stepwise
from .verifying import Verifier

_COLUMNS = (
    "version bigint PRIMARY KEY, name text NOT NULL, checksum text NOT NULL,"
    " applied_at text NOT NULL"
)


class Migration:
    """The folder as a schema change: one step for each file that a store lacks."""

    app_needs_it = True

    def __init__(self, sweep: Pass, history: History) -> None:
        files = history.files
        summary = " ".join([history.marker_table, *(f"{f.number}:{f.checksum}" for f in files)])
        self.target = f"{files[-1].number}-{hashlib.sha256(summary.encode()).hexdigest()[:16]}"
        self.latest_store: str | None = None  # one that got the highest file in this pass
        self._highest = -1
        self._places = {file.name: place for place, file in enumerate(files)}
        self._sweep = sweep
        self._history = history
        fleet = sweep.fleet.settings
        schema_each = fleet and "{" in (fleet.schema or "")
        self._verifier = Verifier(sweep, history.marker_table) if schema_each else None

    def steps(self, store: Store) -> list[Step | LongStep]:
        taken, missing = self._history.needs(store)
        if taken:
            verb = "would take" if self._sweep.plan else "taking"
            self._sweep.note(f"{verb} up a store at {taken[-1].name}")
        if self._sweep.plan:
            for file in missing:
                self._sweep.note(f"would apply {file.name}")
        steps: list[Step | LongStep] = [partial(self._take_up, store, taken)] if taken else []
        begun = unfinished(store, self._history.marker_table) if missing else set()
        return steps + [self._step(store, file, begun) for file in missing]

    def _step(self, store: Store, file: File, begun: set[int]) -> Step | LongStep:
        """A file that was begun outside a transaction goes on so, even if its marking is gone."""
        if file.outside_transaction or file.number in begun:
            return LongStep(partial(self._apply_stepwise, store, file))
        return partial(self._apply, store, file)

    def _take_up(self, store: Store, files: list[File], connection: sa.Connection) -> None:
        """Mark the files that another tool has applied, without running them."""
        for file in files:
            self._mark(store, file, connection)

    def _apply(self, store: Store, file: File, connection: sa.Connection) -> None:
        dialect = store.database.dialect
        editor = dialect.schema_editor(connection, store.tables.schema)
        with editor.script():
            if not self._mark(store, file, connection):
                return
            if self._verifier and editor.schema:
                self._verifier.apply(editor, store, file)
            else:
                for statement in file.statements[dialect.syntax]:
                    file.execute(editor, statement)
            refuse_invalid(store.database, connection, file.statements[dialect.syntax])
        self._note_applied(store, file)

    def _apply_stepwise(self, store: Store, file: File, database: Database) -> None:
        progress = Progress(store, self._history.marker_table, file)

        def finish(connection: sa.Connection) -> None:
            if self._mark(store, file, connection):
                progress.close(connection)

        verifier = self._verifier if store.tables.schema else None
        Stepwise(self._sweep, store, database, file, progress, verifier).run()
        database.write(finish, ddl=True)
        self._note_applied(store, file)

    def _note_applied(self, store: Store, file: File) -> None:
        with self._sweep.lock:
            if (place := self._places[file.name]) > self._highest:
                self.latest_store, self._highest = store.id, place

    def _mark(self, store: Store, file: File, connection: sa.Connection) -> bool:
        """Insert the file's marker. Return False if it is there, as after a commit's lost reply.

        The marker goes in first, so that its key stops another worker before that runs anything.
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

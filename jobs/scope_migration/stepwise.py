"""Runs a file outside a transaction, so that a crash neither repeats nor skips a statement.

A statement that a transaction can hold commits with the record of it. Any other is recorded as
begun, and after a crash the store's indexes tell how it ended.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

import sqlalchemy as sa

from sweeper import Database, Index, Pass, SchemaEditor, Store, SweeperError, TimedOut, sql

from .files import File
from .lone import Lone, as_lone, refuse_invalid
from .progress import Progress
from .statements import Statement
from .verifying import Verifier

_TEMPORARY = re.compile(r"\b(CREATE|INTO)\s+((LOCAL|GLOBAL)\s+)?TEMP(ORARY)?\b", re.I)


@dataclass
class Stepwise:
    """One file in one store."""

    sweep: Pass
    store: Store
    database: Database  # the store's, with short waits for locks
    file: File
    progress: Progress
    verifier: Verifier | None

    def __post_init__(self) -> None:
        syntax = self.database.dialect.syntax
        self._statements = self.file.statements[syntax]
        self._lone = [as_lone(statement.text, syntax) for statement in self._statements]

    def run(self) -> None:
        """Run the statements that the store has not."""
        if self.verifier:
            self.verifier.check_aim(self.store, self.file)
        place = self.database.write(self.progress.open, ddl=True)
        while place < len(self._statements):
            self.sweep.permit()
            if lone := self._lone[place]:
                end = place + 1
                self._run_lone(place, lone)
            else:
                end = self._end_of_transaction(place)
                self.database.write(partial(self._run_together, place, end), ddl=True)
            place = end

    def _end_of_transaction(self, start: int) -> int:
        """Each statement commits alone, so that its locks go at once.

        That gains nothing where a write locks the whole database, and there a table's rebuild
        needs its statements together. So does a temporary table.
        """
        end, is_temporary = start + 1, _TEMPORARY.search(self._statements[start].text)
        if is_temporary or self.database.dialect.writes_are_exclusive:
            while end < len(self._statements) and not self._lone[end]:
                end += 1
        return end

    def _run_together(self, start: int, end: int, connection: sa.Connection) -> None:
        if not self.progress.advance(connection, start, end):
            return
        with self._editor(connection, start) as editor:
            if self.verifier:
                self.verifier.apply(editor, self.store, self.file, slice(start, end))
            else:
                for statement in self._statements[start:end]:
                    self.file.execute(editor, statement)
            refuse_invalid(self.database, connection, self._statements[start:end])

    def _run_lone(self, place: int, lone: Lone) -> None:
        def attempt() -> None:
            leftovers = self.database.write(partial(self._begin, place, lone), ddl=True)
            if leftovers is None:
                return
            try:
                self._script(place, lone, [*map(_drop, leftovers), self._statements[place].text])
            except SweeperError:
                self._clean_up(place, lone)
                raise

        if lone.is_repeatable:
            self.database.options.retry(attempt)
        else:
            attempt()
        self.database.write(partial(self._end, place, lone), ddl=True)

    def _begin(self, place: int, lone: Lone, connection: sa.Connection) -> list[Index] | None:
        """Return the indexes to drop first, or None if an earlier try has done the work."""
        now = self._indexes(connection, place, lone)
        before = self.progress.begun(connection, place)
        has_finished = False if before is None else lone.has_finished(now, before)
        if has_finished is None:
            raise self.progress.doubt(place)
        if has_finished:
            return None
        leftovers = lone.leftovers(now, before)
        self.progress.begin(connection, place, [i.id for i in now if i not in leftovers])
        return leftovers

    def _end(self, place: int, lone: Lone, connection: sa.Connection) -> None:
        now = self._indexes(connection, place, lone)
        with self._naming(place):
            index = lone.built(now)
        if index and self.verifier:
            with self._editor(connection, place) as editor:
                self.verifier.compare_index(editor, self.store, self.file, place, index.name)
        self.progress.advance(connection, place, place + 1)

    def _clean_up(self, place: int, lone: Lone) -> None:
        """Drop what a failed build has left, which slows writes and may refuse some."""

        def find(connection: sa.Connection) -> list[Index]:
            before = self.progress.begun(connection, place)
            return lone.leftovers(self._indexes(connection, place, lone), before)

        with suppress(SweeperError):  # the next try drops it then
            if lone.relation and (leftovers := self.store.database.write(find, ddl=True)):
                self._script(place, lone, list(map(_drop, leftovers)))

    def _script(self, place: int, lone: Lone, texts: list[str]) -> None:
        # One that cannot be tried again gets the usual time for a lock.
        wait = (self.database if lone.is_repeatable else self.store.database).options.lock_timeout
        schema = self.store.tables.schema
        own_path = [f"SET search_path = {sql.quoted(schema)}"] if schema else []
        settings = [statement.text for statement in self._settings(place)]
        with self._naming(place), self.database.script(wait, self.sweep.check_cancelled) as run:
            for text in [*settings, *own_path, *texts]:
                run(text)

    def _indexes(self, connection: sa.Connection, place: int, lone: Lone) -> list[Index]:
        if not lone.relation:
            return []
        with self._naming(place), self._editor(connection, place):
            return self.database.dialect.indexes(connection, lone.relation)

    @contextmanager
    def _editor(self, connection: sa.Connection, place: int) -> Iterator[SchemaEditor]:
        """An editor with all that the file has set before this statement."""
        editor = self.database.dialect.schema_editor(connection, self.store.tables.schema)
        with editor.script():
            for setting in self._settings(place):
                self.file.execute(editor, setting)
            yield editor

    def _settings(self, place: int) -> list[Statement]:
        earlier = zip(self._statements[:place], self._lone, strict=False)
        setting = self.database.dialect.syntax.lasting_setting
        return [each for each, lone in earlier if not lone and re.match(setting, each.text)]

    @contextmanager
    def _naming(self, place: int) -> Iterator[None]:
        """Add the statement's place to an error, and keep its type for the retries."""
        try:
            yield
        except SweeperError as error:
            fix = "; raise `statement_timeout`" if isinstance(error, TimedOut) else ""
            error.args = (f"{self.file.name}, line {self._statements[place].line}: {error}{fix}",)
            raise


def _drop(index: Index) -> str:
    return f"DROP INDEX CONCURRENTLY IF EXISTS {index.qualified}"

"""A store's record of how far it has got in a file that runs outside a transaction."""

import hashlib
from collections.abc import Sequence

import msgspec
import sqlalchemy as sa

from sweeper import Store, SweeperError, sql

from .files import File
from .statements import Statement

_COLUMNS = "version bigint PRIMARY KEY, done integer NOT NULL, digest text NOT NULL, begun text"


def progress_table(marker_table: str) -> str:
    return f"{marker_table[:54]}_progress"


def unfinished(store: Store, marker_table: str) -> set[int]:
    """The numbers of the files that the store has begun."""
    table = store.tables.find(progress_table(marker_table))
    return {row[0] for row in store.database.rows(sa.select(table["version"]))} if table else set()


class Progress:
    """A row in a table that exists only while some file is unfinished.

    `done` counts the statements that have committed, and `digest` stands for their text. `begun`
    is set while the next runs outside a transaction, so that after a crash it is known to be in
    doubt.
    """

    def __init__(self, store: Store, marker_table: str, file: File) -> None:
        self._store, self._file = store, file
        self._statements = file.statements[store.database.dialect.syntax]
        name = progress_table(marker_table)
        self._quoted = sql.quoted(store.tables.schema, name)
        names = "version", "done", "digest", "begun"
        self._table = sa.table(name, *map(sa.column, names), schema=store.tables.schema)
        self._row = self._table.c.version == file.number

    def open(self, connection: sa.Connection) -> int:
        """Return how many statements are done. Raise if the file no longer starts with them."""
        sql.execute(connection, f"CREATE TABLE IF NOT EXISTS {self._quoted} ({_COLUMNS})")
        insert = self._store.database.dialect.insert_if_absent(self._table)
        connection.execute(insert.values(version=self._file.number, done=0, digest=_digest([])))
        query = sa.select(self._table.c.done, self._table.c.digest).where(self._row)
        done, digest = connection.execute(query).one()
        if digest and digest != _digest(self._statements[:done]):
            raise SweeperError(
                f"{self._file.name} was edited in its first {done} statements, which this store has"
                " run; put them back, or to run the whole file again:"
                f" DELETE FROM {self._quoted} WHERE version = {self._file.number}"
            )
        return int(done)

    def advance(self, connection: sa.Connection, start: int, end: int) -> bool:
        """Record these statements as done. False if they are, as after a commit's lost reply."""
        update = self._update(start).values(
            done=end, digest=_digest(self._statements[:end]), begun=None
        )
        return bool(connection.execute(update).rowcount)

    def begin(self, connection: sa.Connection, place: int, indexes: list[int]) -> None:
        """Record that a statement is about to run, with the ids of the indexes there are."""
        begun = msgspec.json.encode([_digest([self._statements[place]]), indexes]).decode()
        if not connection.execute(self._update(place).values(begun=begun)).rowcount:
            raise SweeperError(f"someone else is applying {self._file.name}")

    def begun(self, connection: sa.Connection, place: int) -> list[int] | None:
        """The ids that `begin` was given, or None if this very statement has not been begun."""
        stored = connection.scalar(sa.select(self._table.c.begun).where(self._row))
        digest, indexes = msgspec.json.decode(stored) if stored else (None, None)
        return indexes if digest == _digest([self._statements[place]]) else None

    def doubt(self, place: int) -> SweeperError:
        return SweeperError(
            f"{self._file.name}, line {self._statements[place].line}: the statement was begun, and"
            " may have taken effect. Check the store. To run it again:"
            f" UPDATE {self._quoted} SET begun = NULL WHERE version = {self._file.number}."
            f" To skip it, also set done = {place + 1}, digest = ''"
        )

    def close(self, connection: sa.Connection) -> None:
        connection.execute(self._table.delete().where(self._row))
        if not connection.scalar(sa.select(sa.func.count()).select_from(self._table)):
            sql.execute(connection, f"DROP TABLE {self._quoted}")

    def _update(self, done: int) -> sa.Update:
        return self._table.update().where(self._row, self._table.c.done == done)


def _digest(statements: Sequence[Statement]) -> str:
    return hashlib.sha256("\0".join(each.text for each in statements).encode()).hexdigest()[:16]

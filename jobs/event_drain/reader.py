"""Reads a store's rows as events, and later tells which are still as they were read."""

import marshal
from collections.abc import Iterable, Iterator, Sequence

import sqlalchemy as sa

from sweeper import Scope, Store, SweeperError, sql

from .envelopes import PlainEnvelope
from .identity import Identity
from .large_objects import Row
from .payloads import Refused
from .queries import INLINE, Position, Queries


class Reader:
    """Reads and encodes the rows of one store that meet the condition `within`."""

    def __init__(self, job: str, store: Store, queries: Queries, within: sql.Condition) -> None:
        self._database = store.database.in_utc()
        self._queries = queries
        self._within = within
        self._identity = None
        if isinstance(queries.envelope, PlainEnvelope):
            self._identity = Identity(job, store, queries.table, queries.ids_repeat)
        self._versions: dict[Position, object] = {}  # of the rows that are being iterated

    def read(self, keys: Sequence[Position]) -> Iterator[Row | None]:
        """The rows in the order of their keys, and None for one that is no longer there."""
        queries, width = self._queries, len(self._queries.key)
        chosen = self._chosen(keys)
        found = self._database.tuples(queries.rows(chosen))
        start = width + len(queries.version)
        by_key = {row[:width]: row[start:] for row in found}
        if len(by_key) < len(found):  # as in tables that inherit, which no key spans
            raise SweeperError(f"pending rows of {queries.table} cannot be told apart by id")
        versions = {row[:width]: row[width] for row in found} if queries.version else {}
        rows: Iterable[Row | None] = map(by_key.get, keys)
        truncated = {key for key, row in by_key.items() if row[-1] and len(row[-1]) == INLINE}
        if queries.large_objects:
            rows = queries.large_objects.fill(self._database, rows, chosen)

        def iterate() -> Iterator[Row | None]:
            self._versions = versions  # only now, since the next rows are read ahead
            for key, row in zip(keys, rows, strict=True):
                yield self._with_whole_payload(key, row) if row and key in truncated else row

        return iterate()

    def encode(self, key: Position, row: Row, scope: Scope | None) -> bytes:
        if isinstance(row[-1], Refused):
            raise row[-1]
        line = self._queries.envelope.encode(row, scope)
        return self._identity.add_to(line, key[0]) if self._identity else line

    def ack_key(self, key: Position, row: Row) -> Position:
        """The key of a row that has just been read, followed by its version if that matters."""
        if not self._queries.checks_unchanged:
            return key
        return (*key, self._versions[key] if self._queries.version else _row_hash(row))

    def unchanged(
        self, connection: sa.Connection, ack_keys: Sequence[Position]
    ) -> tuple[sql.Condition, int]:
        """A condition for the rows that are as they were read, and how many others have changed.

        It holds for the rest of the transaction, which must be one that writes.
        """
        queries, width = self._queries, len(self._queries.key)
        if not queries.checks_unchanged:
            return self._chosen(ack_keys), 0
        read = set(ack_keys)
        query = queries.versions(self._chosen([key[:-1] for key in ack_keys]))
        now = self._database.tuples_on(connection, query)
        if not queries.version:
            now = [(*row[:width], _row_hash(row[width:])) for row in now]
        same = [key for key in now if key in read]
        if not same:
            return sa.false(), len(now)
        condition = self._chosen([key[:-1] for key in same])
        for version in queries.version:  # PostgreSQL lets others write meanwhile
            condition &= version == sa.any_(sql.bind(list({key[-1] for key in same})))
        return condition, len(now) - len(same)

    def _chosen(self, keys: Sequence[Position]) -> sql.Condition:
        return sa.and_(self._queries.table.among(self._queries.key, keys), self._within)

    def _with_whole_payload(self, key: Position, row: Row) -> Row | None:
        if isinstance(row[-1], Refused):
            return row
        whole = self._database.rows(self._queries.whole_payload(self._chosen([key])))
        return (*row[:-1], whole[0][0]) if whole else None


def _row_hash(row: Row) -> int:
    """A hash for this process only. Formats after 2 may write equal values differently."""
    return hash(marshal.dumps(row, 2))

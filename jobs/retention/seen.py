"""Remembers the keys that a restore has met, which may be too many to hold in memory."""

import sqlite3
from collections.abc import Sequence

from sweeper import PassFailed

from .records import Value, encode

_CREATE = """
PRAGMA journal_mode = OFF;
PRAGMA cache_size = -32000;
CREATE TABLE seen (source, key, number, PRIMARY KEY (source, key)) WITHOUT ROWID
"""
_ADD = "INSERT OR IGNORE INTO seen SELECT :source, value, :first + key FROM json_each(:keys)"
_ADDED = """
SELECT given.key FROM json_each(:keys) AS given CROSS JOIN seen
WHERE source = :source AND seen.key = given.value AND number = :first + given.key ORDER BY 1
"""


class SeenKeys:
    """A set of keys for each store and table, in a temporary file that SQLite removes itself."""

    def __init__(self) -> None:
        self._sources: dict[tuple[str, str], int] = {}
        self._count = 0
        self._file = sqlite3.connect("", isolation_level=None)
        self._file.executescript(_CREATE)

    def add(self, store: str, table: str, keys: Sequence[tuple[Value, ...]]) -> Sequence[int]:
        """Add the keys, and return the positions of those that are new."""
        source = self._sources.setdefault((store, table), len(self._sources))
        given = {"source": source, "first": self._count, "keys": encode(keys).decode()}
        self._count += len(keys)
        try:
            if self._file.execute(_ADD, given).rowcount == len(keys):
                return range(len(keys))
            return [position for (position,) in self._file.execute(_ADDED, given)]
        except sqlite3.OperationalError as error:
            raise PassFailed(f"the restore cannot use its temporary file: {error}") from None

    def close(self) -> None:
        self._file.close()

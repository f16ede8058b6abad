"""Keeps erased subjects out of restores, even from a copy of an object that was not rewritten.

Each tombstone is in both the state and the sink, so it outlives the loss or rollback of either.
"""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import msgspec

from sweeper.caching import cached_property
from sweeper.engine.context import Pass
from sweeper.ids import ulid
from sweeper.sinks.base import CHUNK
from sweeper.state import archives
from sweeper.state.archives import Entry
from sweeper.toolkit.archive.catalog import Catalog, Damaged
from sweeper.toolkit.archive.places import places_in
from sweeper.toolkit.archive.subjects import Tombstone, Wanted

Read = Callable[[], Iterator[bytes]]


class Tombstones:
    """The subjects that have been erased from one job's archive."""

    def __init__(self, sweep: Pass, catalog: Catalog) -> None:
        self._sweep, self._catalog = sweep, catalog
        self._memo = sweep.memo("erased")
        self._folder = f"{sweep.job.name}/erased/"

    @cached_property
    def all(self) -> dict[str, Tombstone]:
        found = msgspec.convert(self._memo.all(), dict[str, Tombstone])
        for name in set(self._catalog.sink.names(self._folder)) - found.keys():
            if (tombstone := self._catalog.read_json(name, Tombstone)) is None:
                raise Damaged(f"the tombstone {name} in {self._catalog.sink} cannot be read")
            found[name] = tombstone
        return found

    def add(self, new: Tombstone) -> None:
        """Store it, unless an earlier try at the same erasure has, and nothing is newer."""
        with self._sweep.job_state.read() as tx:
            newest = archives.newest(tx, self._sweep.job.name)
        name = f"{self._folder}{ulid(new.until)}.json"
        for known, each in self.all.items():
            is_current = newest is None or each.until >= newest
            if is_current and each == msgspec.structs.replace(new, until=each.until):
                name, new = known, each
        self._memo.put({name: msgspec.to_builtins(new)})
        if not self._catalog.sink.has(name):
            self._catalog.sink.put(name, msgspec.json.encode(new))

    @contextmanager
    def applied(self, entry: Entry) -> Iterator[tuple[Read, list[int]]]:
        """How to read the object without its erased items, and the positions of those `kept`."""
        sweep, read = self._sweep, partial(self._catalog.read, entry)
        places = places_in(entry)
        later = [
            each
            for each in self.all.values()
            if entry.archived_at <= each.until and any(map(each.includes, places))
        ]
        sifted = None
        if later and sweep.job.sift:
            sifted = sweep.job.sift(sweep, sweep.job.settings, read, Wanted(later))
        if not (sifted and sifted.found):
            yield read, entry.kept
            return
        sweep.warn(f"{entry.name} holds items that were erased, which were left out")
        with tempfile.TemporaryFile() as file:

            def read_copy() -> Iterator[bytes]:
                file.seek(0)
                return iter(partial(file.read, CHUNK), b"")

            sifted.write(file)
            yield read_copy, sifted.renumbered(entry.kept)

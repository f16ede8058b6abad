"""Moving one file: pack it, store it, read it back, and remove it if it is still the same.

To be removed it is first renamed, so that the last look and the removal concern one file, whatever
happens at its path meanwhile.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from sweeper import Archive, Damaged, Entry, MissingObject, Pass, SweeperError

from . import objects, permissions
from .limits import Limits, scratch
from .objects import Header
from .owners import Owner
from .tree import Spot, is_being_written, shown


class Changed(SweeperError):
    """The file is not as it was found, and stays."""


def labels(header: Header) -> dict[str, str]:
    return {"owner": header.owner, "path": shown(header.path)}


class Mover:
    def __init__(self, sweep: Pass, archive: Archive, limits: Limits) -> None:
        self._sweep = sweep
        self._archive = archive
        self._limits = limits

    def move(self, owner: Owner, path: PurePosixPath, found: os.stat_result) -> Entry:
        """Returns once the file is gone, with its entry still to be settled."""
        self._sweep.permit(destroying=True)
        with owner.tree.spot(path) as spot, spot.open() as file:
            _insist(file, spot, found)
            if not os.access(".", os.W_OK, dir_fd=spot.folder):
                raise SweeperError("its folder is read-only, so it could not be removed")
            header = Header(
                path,
                owner.id,
                owner.scope_id,
                found.st_size,
                found.st_mtime_ns,
                permissions.read(file.fileno()),
                owner.tree.permissions_above(path),
            )
            entry = self._store(header, file, spot, found)
            self._sweep.permit(destroying=True)
            aside = _aside(spot, entry)
            try:
                _insist(file, spot, found)
                spot.set_aside(aside)
                _insist(file, aside, found, renamed=True)
                aside.unlink()
            except (Changed, OSError):
                self._put_back(spot, aside, owner.name(path))
                self._archive.write_receipt(entry, kept=[0])
                raise
        return entry

    def recover(self, owner: Owner, entry: Entry) -> None:
        """Settle what a crash left. In doubt the file counts as gone, which keeps its copy."""
        stayed = not entry.verified
        if entry.verified:
            try:
                header, content = objects.read(self._archive.read(entry))
                with suppress(FileNotFoundError), owner.tree.spot(header.path) as spot:
                    self._put_back(spot, _aside(spot, entry), owner.name(header.path))
                    stayed = spot.holds(content)
            except (Damaged, MissingObject) as error:
                self._sweep.units.add_error(entry.name, error)
        self._archive.write_receipt(entry, kept=[0] if stayed else [])

    def _store(self, header: Header, file: BinaryIO, spot: Spot, found: os.stat_result) -> Entry:
        with scratch() as packed:
            path = Path(packed.name)
            with self._limits.room(path.parent, header.size):
                objects.write(packed, header, self._limits.paced(_chunks(file, header.size)))
            _insist(file, spot, found)
            with self._limits.room(self._archive.folder, packed.tell()):
                # A failed verification leaves here as `Damaged`, which fails the pass.
                return self._archive.store(
                    path,
                    objects.SUFFIX,
                    items=1,
                    store=header.owner,
                    scope_id=header.scope_id,
                    labels=labels(header),
                )

    def _put_back(self, spot: Spot, aside: Spot, name: str) -> None:
        if aside.stat() and not spot.take(aside):
            self._sweep.warn(f"a new {name} appeared, so the earlier is beside it as {aside.name}")


def _aside(spot: Spot, entry: Entry) -> Spot:
    return spot.beside(f".sweeper-{PurePosixPath(entry.name).name.partition('.')[0]}.moving")


def _chunks(file: BinaryIO, size: int) -> Iterator[bytes]:
    while size:
        if not (chunk := file.read(min(size, objects.CHUNK))):
            raise Changed
        size -= len(chunk)
        yield chunk


def _insist(file: BinaryIO, spot: Spot, found: os.stat_result, *, renamed: bool = False) -> None:
    """Raise unless the open file and the one at `spot` are both the one that was found."""

    def mark(seen: os.stat_result) -> tuple[int, ...]:
        changed_at = 0 if renamed else seen.st_ctime_ns
        return seen.st_dev, seen.st_ino, seen.st_size, seen.st_mtime_ns, seen.st_mode, changed_at

    if is_being_written(file):
        raise Changed
    there = spot.stat()
    if there is None or not mark(found) == mark(there) == mark(os.fstat(file.fileno())):
        raise Changed

"""Moves one file: packs it, stores it, reads it back, and removes it if it has not changed.

The file is renamed before the last check, so that the check and the removal are of the same file,
whatever appears at its path meanwhile.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from sweeper import Archive, Damaged, Entry, MissingObject, Pass, SweeperError

from . import objects, permissions
from .limits import Limits, temporary_file
from .objects import FileHeader
from .owners import Owner
from .tree import Location, is_being_written, printable


class Changed(SweeperError):
    """The file has changed since it was found, so it stays."""


def labels(header: FileHeader) -> dict[str, str]:
    return {"owner": header.owner, "path": printable(header.path)}


class Mover:
    """Moves files to the archive, one at a time."""

    def __init__(self, sweep: Pass, archive: Archive, limits: Limits) -> None:
        self._sweep = sweep
        self._archive = archive
        self._limits = limits

    def move(self, owner: Owner, path: PurePosixPath, found: os.stat_result) -> Entry:
        """Archive and remove a file. The caller then writes the receipt for the entry."""
        self._sweep.permit(destroying=True)
        with owner.tree.locate(path) as location, location.open() as file:
            _require_unchanged(file, location, found)
            if not os.access(".", os.W_OK, dir_fd=location.folder):
                raise SweeperError("its folder is read-only, so it could not be removed")
            header = FileHeader(
                path,
                owner.id,
                owner.scope_id,
                found.st_size,
                found.st_mtime_ns,
                permissions.read(file.fileno()),
                owner.tree.permissions_above(path),
            )
            entry = self._store(header, file, location, found)
            self._sweep.permit(destroying=True)
            aside = _aside(location, entry)
            try:
                _require_unchanged(file, location, found)
                location.rename_to(aside)
                _require_unchanged(file, aside, found, renamed=True)
                aside.unlink()
            except (Changed, OSError):
                self._put_back(location, aside, owner.name(path))
                self._archive.write_receipt(entry, kept=[0])
                raise
        return entry

    def recover(self, owner: Owner, entry: Entry) -> None:
        """Write the receipt that a crash left out. If unsure, say deleted: that keeps the copy."""
        stayed = not entry.verified
        if entry.verified:
            try:
                header, content = objects.read(self._archive.read(entry))
                with suppress(FileNotFoundError), owner.tree.locate(header.path) as location:
                    self._put_back(location, _aside(location, entry), owner.name(header.path))
                    stayed = location.has_content(content)
            except (Damaged, MissingObject) as error:
                self._sweep.units.add_error(entry.name, error)
        self._archive.write_receipt(entry, kept=[0] if stayed else [])

    def _store(
        self, header: FileHeader, file: BinaryIO, location: Location, found: os.stat_result
    ) -> Entry:
        with temporary_file() as packed:
            path = Path(packed.name)
            with self._limits.reserve(path.parent, header.size):
                objects.write(packed, header, self._limits.throttled(_chunks(file, header.size)))
            _require_unchanged(file, location, found)
            with self._limits.reserve(self._archive.folder, packed.tell()):
                # A failed verification leaves here as `Damaged`, which fails the pass.
                return self._archive.store(
                    path,
                    objects.SUFFIX,
                    items=1,
                    store=header.owner,
                    scope_id=header.scope_id,
                    labels=labels(header),
                )

    def _put_back(self, location: Location, aside: Location, name: str) -> None:
        if aside.stat() and not location.link_from(aside):
            self._sweep.warn(f"a new {name} appeared, so the earlier is beside it as {aside.name}")


def _aside(location: Location, entry: Entry) -> Location:
    """The temporary name that a file has just before it is removed."""
    return location.beside(f".sweeper-{PurePosixPath(entry.name).name.partition('.')[0]}.moving")


def _chunks(file: BinaryIO, size: int) -> Iterator[bytes]:
    while size:
        if not (chunk := file.read(min(size, objects.CHUNK))):
            raise Changed
        size -= len(chunk)
        yield chunk


def _require_unchanged(
    file: BinaryIO, location: Location, found: os.stat_result, *, renamed: bool = False
) -> None:
    """Raise unless the open file and the one at `location` are both the one that was found."""

    def identity(seen: os.stat_result) -> tuple[int, ...]:
        changed_at = 0 if renamed else seen.st_ctime_ns
        return seen.st_dev, seen.st_ino, seen.st_size, seen.st_mtime_ns, seen.st_mode, changed_at

    if is_being_written(file):
        raise Changed
    there = location.stat()
    if there is None or not identity(found) == identity(there) == identity(os.fstat(file.fileno())):
        raise Changed

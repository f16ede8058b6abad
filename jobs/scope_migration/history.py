"""Which files a store lacks, by its table of markers and by another tool's table."""

import re
from dataclasses import dataclass, replace
from itertools import count, takewhile
from typing import NamedTuple

import sqlalchemy as sa

from sweeper import PassFailed, Store, SweeperError

from .files import CODE, File
from .names import Sort, Version, hashed, identify
from .tool_tables import TOOLS, Record, read_record

MARKER_TABLE = "sweeper_migrations"
_TAKEN_UP = re.compile(r"(.*) \(applied by [\w-]+\)")


class Marker(NamedTuple):
    """A row of the marker table."""

    name: str
    checksum: str
    sort: Sort
    version: Version
    taken_up: bool  # another tool applied the file


class Needs(NamedTuple):
    """What a store needs."""

    markers: list[File]  # for the files that another tool has applied, under their markers' names
    files: list[File]


@dataclass(frozen=True)
class History:
    """The folder's files, to be compared with the markers of those that a store has applied."""

    files: list[File]
    marker_table: str
    history_table: str | None = None
    provider: str | None = None  # the only database that the files are for

    @property
    def last(self) -> File | None:
        """The file with the highest version."""
        return next((f for f in reversed(self.files) if f.identity.sort != "repeatable"), None)

    def needs(self, store: Store) -> Needs:
        """What the store lacks. If the folder contradicts its markers, the pass fails."""
        if self.provider not in (None, store.database.dialect.name):
            raise PassFailed(
                f"migration_lock.toml says that the files are for {self.provider}, and {store.id}"
                f" is in {store.database.dialect.name}; set `folder` to those written for it"
            )
        markers = self._applied(store)
        record = self._record(store, markers)
        marked = [m.version for m in markers.values() if m.sort != "repeatable"]
        reached = max([*marked, *([*record.applied, record.floor] if record else [])], default=())
        self._check_markers(store, markers, reached)
        lacking = self._lacking(markers, reached)
        taken = self._taken_up(record, markers, lacking, reached) if record else []
        files = [file for file in lacking if not (record and record.has(file.identity.version))]
        if files:
            _check_order(store, files[0], markers, record)
        # A store that is ahead has a newer release's repeatable files too.
        if not self.last or reached <= self.last.identity.version:
            files += self._repeats(markers, record)
        if refusal := next((file.refusal for file in files if file.refusal), None):
            raise PassFailed(refusal)
        return Needs(taken, files)

    def markers(self, store: Store) -> sa.TableClause:
        names = "version", "name", "checksum", "applied_at"
        return sa.table(self.marker_table, *map(sa.column, names), schema=store.tables.schema)

    def _of(self, sort: Sort) -> list[File]:
        return [file for file in self.files if file.identity.sort == sort]

    def _applied(self, store: Store) -> dict[int, Marker]:
        if store.tables.find(self.marker_table) is None:
            return {}
        marks = self.markers(store)
        rows = store.database.rows(sa.select(marks.c.version, marks.c.name, marks.c.checksum))
        return {row[0]: _marker(*row) for row in rows}

    def _record(self, store: Store, markers: dict[int, Marker]) -> Record | None:
        """What the folder's own tool has applied to the store."""
        tools = [file.tool for file in self.files if file.tool]
        usual = TOOLS[tools[-1]].table if tools else None
        table = usual if self.history_table is None else self.history_table
        if not table or table == self.marker_table or not (record := read_record(store, table)):
            return None
        if self.history_table:
            return record
        shared = [file for file in self.files if record.has(file.identity.version)]
        if markers and record.applied and not record.floor and not shared:
            return None  # it is about some other folder
        unmarked = [file for file in shared if file.number not in markers]
        if unmarked and (record.tool not in tools or self.marker_table != MARKER_TABLE):
            raise PassFailed(
                f"{record.tool}'s {table} in {store.id} has the version of {unmarked[0].name}, but"
                f' may be about another folder; set `history_table` to "{table}" or to ""'
            )
        return record

    def _is_lost(self, version: Version, reached: Version) -> bool:
        """Whether the folder should hold an applied version that it has no file for.

        One past the last file is a newer release's, and a baseline stands for those up to it.
        """
        if any(version <= file.identity.version <= reached for file in self._of("baseline")):
            return False
        return self.last is not None and version <= self.last.identity.version

    def _check_markers(self, store: Store, markers: dict[int, Marker], reached: Version) -> None:
        files = {file.number: file for file in self.files}
        for number, marker in markers.items():
            if number in files and marker.checksum not in (files[number].checksum, CODE):
                raise PassFailed(
                    f"{files[number].name} was edited after it was applied to {store.id};"
                    " put it back, and make the change in a new file"
                )
            gone = number not in files and marker.sort == "versioned"
            if gone and self._is_lost(marker.version, reached):
                raise PassFailed(
                    f"{marker.name} was applied to {store.id}, but is not in the folder"
                )

    def _lacking(self, markers: dict[int, Marker], reached: Version) -> list[File]:
        """The versioned files with no marker. A new store starts from the latest baseline."""
        start = [] if reached else self._of("baseline")[-1:]
        floors = [marker.version for marker in markers.values() if marker.sort == "baseline"]
        floor = max([*floors, *(file.identity.version for file in start)], default=())
        later = [file for file in self._of("versioned") if file.identity.version > floor]
        return start + [file for file in later if file.number not in markers]

    def _taken_up(
        self, record: Record, markers: dict[int, Marker], lacking: list[File], reached: Version
    ) -> list[File]:
        """The files that only the tool's table records. Raise if it contradicts the folder."""
        for marker in markers.values():
            undone = marker.taken_up and not record.has(marker.version)
            if undone and any(file.identity.version == marker.version for file in self.files):
                raise SweeperError(
                    f"{marker.name} is no longer in {record.table}; if {record.tool} undid it,"
                    f" apply it again with {record.tool}, or delete its row from"
                    f" {self.marker_table} if no later file is there"
                )
        known = {file.identity.version for file in self._of("versioned")}
        for version, entry in record.applied.items():
            # Where only the latest version is recorded, a later one may be any folder's.
            unproven = version == record.floor and bool(lacking)
            if version not in known and (unproven or self._is_lost(version, reached)):
                raise SweeperError(
                    f"{record.table} has {entry.label}, which is not in the folder; add its file,"
                    ' or set `history_table` to "" if that table is about another folder'
                )
        taken = [file for file in lacking if record.has(file.identity.version)]
        for file in taken:
            applied = record.applied.get(file.identity.version)
            recorded = applied.checksum if applied else None
            if recorded and file.tool_checksums and recorded not in file.tool_checksums:
                raise SweeperError(
                    f"{file.name} was edited after {record.tool} applied it; put it back, or"
                    f" correct its checksum in {record.table} if the edit changes nothing"
                )
        return [replace(file, name=f"{file.name} (applied by {record.tool})") for file in taken]

    def _repeats(self, markers: dict[int, Marker], record: Record | None) -> list[File]:
        """The repeatable files that have changed. Each run of one has a marker of its own."""
        due = []
        for file in self._of("repeatable"):
            label = file.identity.label
            runs = list(takewhile(markers.__contains__, (_run(label, n) for n in count())))
            if runs:
                current = markers[runs[-1]].checksum == file.checksum
            else:
                current = record is not None and record.repeated.get(label) in file.tool_checksums
            if not current:
                due.append(replace(file, number=_run(label, len(runs))))
        return due


def _run(label: str, earlier_runs: int) -> int:
    return hashed(f"run {earlier_runs} of {label}")


def _marker(number: int, name: str, checksum: str) -> Marker:
    taken_up = _TAKEN_UP.fullmatch(name)
    name = taken_up[1] if taken_up else name
    if number < 0 and (identity := identify(name)):
        return Marker(name, checksum, identity.sort, identity.version, bool(taken_up))
    return Marker(name, checksum, "versioned", (number,), bool(taken_up))


def _check_order(
    store: Store, file: File, markers: dict[int, Marker], record: Record | None
) -> None:
    """Raise if the store has something that comes after the first file that it lacks."""
    version = file.identity.version
    if record and record.applied and (highest := max(record.applied)) > version:
        raise SweeperError(
            f"{record.table} has {record.applied[highest].label} but not the earlier {file.name};"
            f" apply that with {record.tool}, or give it a later version if no store has it"
        )
    later = [m for m in markers.values() if m.sort != "repeatable" and m.version > version]
    if later:
        name = max(later, key=lambda marker: marker.version).name
        raise PassFailed(
            f"{file.name} is numbered below {name}, which was applied to {store.id}; give it a"
            " higher number"
        )

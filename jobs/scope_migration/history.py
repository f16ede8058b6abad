"""Which files a store lacks, by its table of markers."""

from dataclasses import dataclass

import sqlalchemy as sa

from sweeper import PassFailed, Store

from .files import File


@dataclass(frozen=True)
class History:
    """The folder's files, to be compared with the markers of those that a store has applied."""

    files: list[File]
    marker_table: str

    def missing(self, store: Store) -> list[File]:
        """The files that the store lacks. If the folder contradicts its markers, the pass fails."""
        applied = self._applied(store)
        files = {file.number: file for file in self.files}
        for number, (name, checksum) in applied.items():
            if number in files and files[number].checksum != checksum:
                raise PassFailed(
                    f"{files[number].name} was edited after it was applied to {store.id};"
                    " put it back, and make the change in a new file"
                )
            # A marker past the last file is a newer release's, and no mistake.
            if number not in files and number < self.files[-1].number:
                raise PassFailed(f"{name} was applied to {store.id}, but is not in the folder")
        missing = [file for file in self.files if file.number not in applied]
        if missing and missing[0].number < (last := max(applied, default=0)):
            raise PassFailed(
                f"{missing[0].name} is numbered below {applied[last][0]}, which was applied to"
                f" {store.id}; give it a number above {last}"
            )
        return missing

    def _applied(self, store: Store) -> dict[int, tuple[str, str]]:
        if store.tables.find(self.marker_table) is None:
            return {}
        marks = self.markers(store)
        rows = store.database.rows(sa.select(marks.c.version, marks.c.name, marks.c.checksum))
        return {number: (name, checksum) for number, name, checksum in rows}

    def markers(self, store: Store) -> sa.TableClause:
        names = "version", "name", "checksum", "applied_at"
        return sa.table(self.marker_table, *map(sa.column, names), schema=store.tables.schema)

"""The free pages of a SQLite file."""

from collections.abc import Mapping

import sqlalchemy as sa

from sweeper.db.dialects.space import FreeSpace, Storage
from sweeper.db.dialects.sqlite.connections import driver_of
from sweeper.db.protocols import AnyTable, DatabaseLike

_INCREMENTAL = 2
_PAGES = sa.text("""
SELECT freelist_count, page_count, page_size, auto_vacuum
FROM pragma_freelist_count, pragma_page_count, pragma_page_size, pragma_auto_vacuum""")
_VACUUM = (
    "New rows will reuse it. VACUUM gives it back, but locks the file and needs room for two"
    " copies of its data. Run PRAGMA auto_vacuum = INCREMENTAL just before, and later passes will"
    " give space back themselves"
)
_LATER = "Later passes will give it back, as PRAGMA incremental_vacuum would now"


class SQLiteStorage(Storage):
    def free_space(
        self, database: DatabaseLike, deleted: Mapping[AnyTable, int]
    ) -> list[FreeSpace]:
        ((free, pages, page_size, mode),) = database.rows(_PAGES)
        advice = _LATER if mode == _INCREMENTAL else _VACUUM
        return [FreeSpace(database.url.address, free * page_size, pages * page_size, False, advice)]

    def spare_pages(self, database: DatabaseLike) -> int | None:
        ((free, _, _, mode),) = database.rows(_PAGES)
        return free if mode == _INCREMENTAL else None

    def release(self, database: DatabaseLike, pages: int) -> int:
        def vacuum(db: sa.Connection) -> int:
            before = db.execute(_PAGES).one()
            driver = driver_of(db)
            # One at a time, since the driver ends the statement after its first page.
            for _ in range(pages):
                driver.execute("PRAGMA incremental_vacuum(1)").close()
            return int((before.page_count - db.execute(_PAGES).one().page_count) * before.page_size)

        released = database.write(vacuum)
        # With a write-ahead log the file shrinks only at a checkpoint. This one waits for nobody.
        database.rows(sa.text("PRAGMA wal_checkpoint(PASSIVE)"))
        return released

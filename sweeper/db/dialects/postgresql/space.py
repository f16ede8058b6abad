"""Estimates the free space in PostgreSQL's tables, which only an extension could measure."""

from collections.abc import Mapping

import sqlalchemy as sa

from sweeper.db.dialects.space import FreeSpace, Storage
from sweeper.db.protocols import AnyTable, DatabaseLike, TableLike

_SAMPLE_BYTES = 8 << 20
# The bytes of the table and of those that inherit from it: in all, and of the rows' own pages.
_SIZES = sa.text("""
WITH RECURSIVE tree(id) AS (
    SELECT CAST(to_regclass(:name) AS oid)
    UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = id)
SELECT coalesce(sum(pg_table_size(id)), 0), coalesce(sum(pg_relation_size(id)), 0) FROM tree""")


class PostgresStorage(Storage):
    def free_space(
        self, database: DatabaseLike, deleted: Mapping[AnyTable, int]
    ) -> list[FreeSpace]:
        return [_estimate(database, table, rows) for table, rows in deleted.items() if rows]

    def spare_pages(self, database: DatabaseLike) -> None:
        """Only a rewrite of the table gives them back."""

    def release(self, database: DatabaseLike, pages: int) -> int:
        return 0


def _estimate(database: DatabaseLike, table: TableLike, deleted: int) -> FreeSpace:
    """The deleted rows' share of the table. Those that are left are counted in a sample."""
    ((size, heap),) = database.rows(_SIZES, {"name": table.qualified})
    free = 0
    if int(heap):  # a view has none
        share = min(1, _SAMPLE_BYTES / int(heap))
        sample = sa.tablesample(table.sql, sa.func.system(100 * share))
        left = int(database.value(sa.select(sa.func.count()).select_from(sample))) / share
        free = int(int(size) * deleted / (deleted + left))
    advice = (
        f"New rows will reuse it once the table is vacuumed. VACUUM FULL {table.qualified} gives it"
        " back, but locks the table and needs room for a copy; pg_repack needs only a brief lock"
    )
    return FreeSpace(str(table), free, int(size), True, advice)

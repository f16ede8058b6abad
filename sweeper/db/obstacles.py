"""Foresees deletes and updates that the database would refuse, whatever the rows and rights."""

from collections.abc import Sequence

from sweeper.db.database import Database
from sweeper.db.table import Table
from sweeper.errors import Obstructed


def require_deletable(database: Database, table: Table) -> None:
    """Raise if no delete from the table could work."""
    if found := database.dialect.change_obstacle(database, table.info, "DELETE"):
        raise Obstructed(f"no row of {table} can be deleted: {found.text}", found.fix)


def require_updatable(database: Database, table: Table, columns: Sequence[str]) -> None:
    """Raise if no update of these columns could work."""
    if found := database.dialect.change_obstacle(database, table.info, "UPDATE", columns):
        what = f"{', '.join(columns)} of {table}"
        raise Obstructed(f"{what} cannot be updated: {found.text}", found.fix)

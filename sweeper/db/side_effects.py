"""The rows that a delete removes or changes beside its own, through triggers and rules."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager

import sqlalchemy as sa

from sweeper.db import dialects
from sweeper.db.database import Database
from sweeper.db.dialects.large_objects import LARGE_OBJECTS as LARGE_OBJECTS
from sweeper.db.table_info import TableInfo


def possible(database: Database, tables: Sequence[TableInfo]) -> bool:
    """Whether deleting from the tables fires a trigger or a rule."""
    return database.dialect.has_side_effects(database, tables)


def foreseen(database: Database, tables: Sequence[TableInfo]) -> list[str]:
    """The other tables whose rows seem to be removed or changed. Only `counted` is sure."""
    return database.dialect.foresee_side_effects(database, tables)


def counted(
    db: sa.Connection,
    tables: Sequence[TableInfo],
    updated: Mapping[TableInfo, list[str]] | None = None,
) -> AbstractContextManager[Counter[str]]:
    """Count by table all rows that are deleted or updated while the block deletes from `tables`.

    `updated` names the columns that the block sets too.
    """
    return dialects.of(db).count_changes(db, tables, updated or {})

"""Puts back the references that a pass set to NULL."""

from collections.abc import Sequence

import sqlalchemy as sa

from sweeper import Table, sql

from .records import Layout, Values, unpack


def relink(connection: sa.Connection, table: Table, layout: Layout, rows: Sequence[Values]) -> None:
    """Set each row's reference where it is still NULL, and the rest of its key is as it was."""
    if not rows:
        return
    marks = {name: sql.bind(name=f"sweeper_{n}") for n, name in enumerate(layout.columns)}
    as_left = [
        table[name].is_(None) if name in layout.cleared else table[name] == mark
        for name, mark in marks.items()
    ]
    update = sa.update(table.sql).where(*as_left)
    update = update.values({table[name]: marks[name] for name in layout.cleared})
    values = [{marks[name].key: unpack(value) for name, value in row.items()} for row in rows]
    connection.execute(update, values)

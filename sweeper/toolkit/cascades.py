"""Deletes that foreign keys would carry further than any plan, count or archive knows of."""

import sqlalchemy as sa

from sweeper.db import relations
from sweeper.db.database import Database
from sweeper.db.table import Table
from sweeper.errors import SweeperError
from sweeper.fleet.tables import Tables
from sweeper.toolkit.delete import Rows


def refuse_cascades(database: Database, table: Table, *harmless: Table | None) -> None:
    """Raise if deleting from the table would remove or change another's rows."""
    exempt = {other.qualified for other in harmless if other}
    for reference in relations.references(database, table.shape):
        if reference.cascades and reference.table not in exempt:
            raise SweeperError(f"deleting from {table} would cascade into {reference.table}")


def follow_within_scope(rows: Rows, known: list[Table]) -> list[Table]:
    """The tables that deleting one scope's rows cascades into. Raises if it reaches another's.

    Those that are `known` may have their own name for `scope_id`.
    """
    parent, mapped, reached = rows.table, {table.qualified: table for table in known}, []
    for reference in relations.references(rows.database, parent.shape):
        if not reference.cascades:
            continue
        child = mapped.get(reference.table) or Tables(rows.database, None, None).named(
            reference.table
        )
        reached.append(child)
        if "scope_id" in child and _is_used_by_another_scope(rows, child, reference.pairs):
            raise SweeperError(f"deleting its rows would cascade into a scope's rows in {child}")
    return reached


def _is_used_by_another_scope(rows: Rows, child: Table, pairs: tuple[tuple[str, str], ...]) -> bool:
    parent, other = rows.table, child.sql.alias()
    if child.column("scope_id") in [child.column(own) for own, _ in pairs]:
        return False  # the key itself says whose they are
    joins = [parent[theirs] == other.c[child.column(own).name] for own, theirs in pairs]
    owners = other.c[child.column("scope_id").name], parent["scope_id"]
    theirs, ours = (sa.cast(owner, sa.Text) for owner in owners)
    return bool(rows.where(sa.exists().where(*joins, theirs != ours)).count(limit=1))

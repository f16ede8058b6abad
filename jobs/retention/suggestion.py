"""The retention job that `sweeper init` proposes for a table."""

import re
from contextlib import suppress

import msgspec
import sqlalchemy as sa

from sweeper import (
    Rows,
    Suggestion,
    SweeperError,
    Table,
    Tables,
    samples,
    sql,
)

from .family import Family, Link
from .settings import Child
from .survey import require_key

# The best column to go by comes first. A row that was changed lately is still in use.
_PREFERRED = ("expir", "updated|modified", "creat|insert|occurred", "")


def suggest(tables: Tables, table: Table) -> Suggestion | None:
    formats = samples.time_columns(tables.database, table)
    names = [column for column in formats if not re.search("birth", column.name, re.I)]
    column = next((c for p in _PREFERRED for c in names if re.search(p, c.name, re.I)), None)
    if column is None:
        return None
    require_key(table)
    if expires := re.search(_PREFERRED[0], column.name, re.I):
        job = Suggestion(f"Deletes the rows of {table} whose {column.name} has passed.")
    else:
        job = Suggestion(f"Deletes the rows of {table} whose {column.name} is a year old.")
    if status := next((c for c in ("status", "state") if c in table), None):
        job.summary += f" Add a `where` if rows of some {status} must stay."
    job.set("every", "1h")
    job.set("expires_column" if expires else "age_column", column.name)
    job.set("retain", not expires and "365d", "How long a row is kept. Only you can know.")
    job.set("time_format", formats[column], "Guessed from the first rows' values.")
    if column.family in ("timestamp", "date"):
        job.set("time_zone", "UTC", "The column has no zone. Name the one that your app writes.")
    family, children = _cascade(tables, table)
    for link in family.links:  # a plan reads them all
        Rows(tables.database, link.child, sa.true()).count(0)
    job.set(
        "children",
        msgspec.to_builtins(children),
        "Their rows go with their parent, as ON DELETE CASCADE would have it.",
    )
    spared = [_unreferenced(family, k) for k in family.referrers if family.would_cascade(k)]
    job.set("where", " AND ".join(spared), "Spares rows whose deletion would change other tables.")
    return job


def _cascade(tables: Tables, table: Table) -> tuple[Family, list[str | Child]]:
    """The table's family, with every table that its deletes cascade into and that can join it."""
    children: list[str | Child] = []
    family, tried = Family(tables, table, children), {table.shape}
    while link := next((k for k in family.links if k.deletes and k.child.shape not in tried), None):
        tried.add(link.child.shape)
        name = tables.spelling(link.child)
        by_key = [Child(name, dict(sorted(link.pairs)))] if link.parent is table else []
        forms: list[str | Child] = [name, *by_key]
        for child in forms:
            with suppress(SweeperError):
                family = Family(tables, table, [*children, child])
                children.append(child)
                break
    return family, children


def _unreferenced(family: Family, link: Link) -> str:
    chain = [link, *family.ancestry(link.parent)]
    joins = [
        f"{k.child.qualified}.{sql.quoted(own)} = {k.parent.qualified}.{sql.quoted(theirs)}"
        for k in chain
        for own, theirs in sorted(k.pairs)
    ]
    tables = ", ".join(k.child.qualified for k in chain)
    return f"NOT EXISTS (SELECT 1 FROM {tables} WHERE {' AND '.join(joins)})"

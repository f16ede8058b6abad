"""Finds which old rows other rows keep, and explains a key that is in the way."""

import json
from collections.abc import Sequence

import sqlalchemy as sa

from sweeper import Descendants, Family, Key, Link, Rows, SweeperError, order_rows, sql

from .settings import Settings

# They are held in memory. Rows with further references wait for a later pass.
_MOST_EDGES = 200_000
# A reply may keep its thread for a while. This many old rows in a line behind it is a chain.
_CHAIN = 3


class Chains:
    """The old rows that other old rows' families refer to, and the order in which they can go."""

    def __init__(self, family: Family, rows: Rows, time: sql.Expression) -> None:
        self.is_partial = False  # there were too many references to read
        self._rows, self._time = rows, time
        going = Descendants.of_rows(family, rows)
        self._edges = {link: self._read(going, link) for link in family.internal}
        edges = [edge for own in self._edges.values() for edge in own]
        referred = dict.fromkeys(kept for kept, _ in edges)
        keys = referred | dict.fromkeys(keeper for _, keeper in edges if keeper[0] is not None)
        groups, self._kept = order_rows(list(keys), edges)
        self.groups = [group for group in groups if group[0] in referred]

    @property
    def keys(self) -> list[Key]:
        return [key for group in self.groups for key in group]

    def endless(self) -> SweeperError | None:
        """An error if a row that stays keeps a chain of old ones, which no waiting will free."""
        links = [
            link
            for link, edges in self._edges.items()
            if any(self._kept.get(kept, 0) >= _CHAIN for kept, _ in edges)
        ]
        if not links:
            return None
        count = f"{'over ' if self.is_partial else ''}{len(self._kept)}"
        names = json.dumps(sorted({str(link.child) for link in links}))
        return SweeperError(
            f"{count} old rows are chained to newer ones by {' and '.join(map(str, links))}, and"
            f" will stay for as long as the chain grows; set `unlink = {names}` to cut it"
        )

    def _read(self, going: Descendants, link: Link) -> list[tuple[Key, Key]]:
        """The newest first, since that is the end from which a chain can go."""
        width, rows = len(going.key), self._rows
        edges = going.edges(link).subquery()
        labels = sql.labelled("k", [*going.key, self._time])
        *key, time = rows.select(*labels).subquery().c
        same = [one == other for one, other in zip(key, edges.c, strict=False)]
        newest = [column.desc() for column in (time, *key)]
        query = sa.select(edges).where(*same).order_by(*newest).limit(_MOST_EDGES)
        found = [(row[:width], row[width:]) for row in rows.database.tuples(query)]
        if len(found) < _MOST_EDGES:
            return found
        self.is_partial = True
        return [edge for edge in found if edge[0] != found[-1][0]]


def cascade_refusal(family: Family, settings: Settings) -> tuple[str, list[str]]:
    """The keys with which the job would pass, and what a delete would do to each other table."""
    needs_cascade = any(link.deletes for link in family.external)
    whole = settings.family(family.tables, family.root, cascade=needs_cascade)
    changed = [link for link in whole.external if link.cascades]
    unlink = _names(whole, [link for link in changed if whole.cleared(link)])
    keys = ["`cascade = true`"] if needs_cascade else []
    if unlink:
        keys.append(f"`unlink = {json.dumps([*settings.unlink, *unlink])}`")
    if others := _names(whole, [link for link in changed if not whole.cleared(link)]):
        keys.append(f"{json.dumps(others)} under `children`")

    known = {table.info for table in family.members}
    removed = [whole.name(table) for table in whole.members if table.info not in known]
    effects = [f"remove rows of {', '.join(removed)}"] if removed else []
    if changed:
        names = dict.fromkeys(whole.name(link.child) for link in changed)
        effects.append(f"change rows of {', '.join(names)}")
    return " and ".join(keys), effects


def _names(family: Family, links: Sequence[Link]) -> list[str]:
    return list(dict.fromkeys(family.tables.spelling(link.child) for link in links))

"""Builds the guard's tallies of rows: in all, by store, and by scope in a shared store."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import sqlalchemy as sa

from sweeper.db.sql import Expression, bind
from sweeper.db.table import Table
from sweeper.engine.approvals.tally import Tally
from sweeper.engine.context import Pass
from sweeper.errors import SweeperError
from sweeper.fleet.units import as_text
from sweeper.toolkit.graph.family import Family
from sweeper.toolkit.graph.queries import Descendants
from sweeper.toolkit.rows import NO_SCOPE, Rows

# A sample of this many rows for each eligible row proves most scopes to be within `max_share`.
# Counting each scope separately would scan the table once for each, unless scope_id is indexed.
_SAMPLE_FACTOR = 4


def tally_rows(sweep: Pass, counted: Sequence[tuple[Rows, int]], what: str = "rows") -> Tally:
    """Tally sets of rows, each given with its count, as a share of their tables."""
    found = [
        (rows, _tally_store(sweep, what, rows, rows.whole(sweep), rows.table, count))
        for rows, count in counted
    ]
    return _add_up(what, found)


def tally_children(sweep: Pass, what: str, children: Iterable[tuple[Family, Rows, Table]]) -> Tally:
    """Tally the rows of a child table that go with their parents.

    Each of `children` is one store's family, the rows of its root that go, and the child.
    """
    found = []
    for family, parents, child in children:
        going, whole = (
            Rows(parents.database, child, joins.joined(child), store=parents.store)
            for joins in (
                Descendants.of_rows(family, parents),
                Descendants(family, parents.whole(sweep).condition),
            )
        )
        found.append((parents, _tally_store(sweep, what, going, whole, parents.table, None)))
    return _add_up(what, found, dependent=True)


def _tally_store(
    sweep: Pass, what: str, rows: Rows, whole: Rows, owner: Table, count: int | None
) -> Tally:
    """Tally one store, or leave it out if it fails. `owner` is the table with the scope_id."""
    store, parts = rows.store, {}
    is_shared = store and not store.scope and "scope_id" in owner
    try:
        with sweep.outside_budget():
            count = rows.count() if count is None else count
            if is_shared and count:
                parts = _tally_scopes(sweep, what, rows, whole, owner["scope_id"])
    except SweeperError as error:
        if store is None:
            raise
        sweep.guard.leave_out(store)
        if sweep.selects(store):
            sweep.fail(store, error)
        return Tally(what, 0, lambda enough: 0)
    return Tally(what, count, partial(_total, sweep, whole, count), parts=parts)


def _tally_scopes(
    sweep: Pass, what: str, rows: Rows, whole: Rows, scope_id: Expression
) -> dict[str, Tally]:
    eligible = _count_by(rows, scope_id)

    @cache
    def sample() -> dict[Any, int]:
        with suppress(SweeperError), sweep.outside_budget():
            return _count_by(whole, scope_id, _SAMPLE_FACTOR * sum(eligible.values()))
        return {}

    def total(key: Any, enough: int) -> int:
        if sample().get(key, 0) >= enough:
            return enough
        own = whole.where(scope_id.is_(None) if key is None else scope_id == bind(key))
        return _total(sweep, own, eligible[key], enough)

    return {
        NO_SCOPE if key is None else as_text(key): Tally(what, count, partial(total, key))
        for key, count in eligible.items()
    }


def _count_by(rows: Rows, column: Expression, limit: int | None = None) -> dict[Any, int]:
    value = rows.select(column.label("value")).limit(limit).subquery().c.value
    return dict(rows.database.tuples(sa.select(value, sa.func.count()).group_by(value)))


def _total(sweep: Pass, rows: Rows, eligible: int, enough: int) -> int:
    sweep.stopping.check(budget=False)
    with suppress(SweeperError), sweep.outside_budget():
        return rows.count(enough)
    return eligible  # a table that cannot be counted now has at least these


def _add_up(what: str, found: list[tuple[Rows, Tally]], dependent: bool = False) -> Tally:
    def total(enough: int) -> int:
        count = 0
        for _, tally in found:
            if count < enough:
                count += tally.total(enough - count)
        return count

    parts: dict[str, Tally] = {}
    for rows, tally in found:
        if rows.store:
            parts |= tally.parts if rows.store.sole else {rows.store.id: tally}
    eligible = sum(tally.eligible for _, tally in found)
    return Tally(what, eligible, total, parts=parts, dependent=dependent)

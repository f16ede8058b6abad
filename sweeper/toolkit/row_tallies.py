"""Builds the guard's tallies of rows: in all, and by store, tenant and scope."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

import sqlalchemy as sa

from sweeper.db.sql import Expression, bind, labelled
from sweeper.db.table import Key, Table
from sweeper.engine.approvals.tally import Tally
from sweeper.engine.context import Pass
from sweeper.engine.owners import TENANT
from sweeper.errors import SweeperError
from sweeper.fleet.units import as_text
from sweeper.toolkit.graph.family import Family
from sweeper.toolkit.graph.queries import Descendants
from sweeper.toolkit.rows import NO_SCOPE, NO_TENANT, Rows

# A sample of this many rows for each eligible row proves most scopes to be within `max_share`.
# Counting each scope separately would scan the table once for each, unless scope_id is indexed.
_SAMPLE_FACTOR = 4


class _Owner(NamedTuple):
    """A column that says whose a row is, and how the guard names its values."""

    column: Expression
    prefix: str
    nobody: str

    def name(self, id: Any) -> str:
        return self.nobody if id is None else self.prefix + as_text(id)


def tally_rows(sweep: Pass, counted: Sequence[tuple[Rows, int]], what: str = "rows") -> Tally:
    """Tally sets of rows, each given with its count, as a share of their tables."""
    if sweep.job.tenant_column:  # so that no approval covers them once they are let go
        held = [hold.tenant_id for hold in sweep.legal_holds.in_force if hold.tenant_id]
        sweep.guard.uncounted.update(TENANT + id for id in held + sweep.scope_filter.paused_tenants)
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
    """Tally one store, or leave it out if it fails. `owner` says whose the rows are."""
    store, parts = rows.store, {}
    tenant, scope = sweep.owner_columns(store, owner) if store else (None, None)
    owners = [_Owner(owner[tenant], TENANT, NO_TENANT)] if tenant else []
    owners += [_Owner(owner[scope], "", NO_SCOPE)] if scope else []
    try:
        with sweep.outside_budget():
            count = rows.count() if count is None else count
            if owners and count:
                parts = _tally_owners(sweep, what, rows, whole, owners)
    except SweeperError as error:
        if store is None:
            raise
        sweep.guard.leave_out(store)
        if sweep.selects(store):
            sweep.fail(store, error)
        return Tally(what, 0, lambda enough: 0, size=lambda: 0)
    return Tally(what, count, partial(_total, sweep, whole, count), parts=parts, size=whole.count)


def _tally_owners(
    sweep: Pass, what: str, rows: Rows, whole: Rows, owners: list[_Owner]
) -> dict[str, Tally]:
    """A tally for each value of the first column, with parts for those of the next."""
    columns = [owner.column for owner in owners]
    eligible = _count_by(rows, columns)

    @cache
    def sample() -> Counter[Key]:
        with suppress(SweeperError), sweep.outside_budget():
            return _count_by(whole, columns, _SAMPLE_FACTOR * eligible[()])
        return Counter()

    def total(key: Key, enough: int) -> int:
        if sample()[key] >= enough:
            return enough
        pairs = zip(columns, key, strict=False)
        own = whole.where(*(c.is_(None) if id is None else c == bind(id) for c, id in pairs))
        return _total(sweep, own, eligible[key], enough)

    sizes = cache(partial(_count_by, whole, columns))

    def size(key: Key) -> int:
        return sizes()[key]

    parts: dict[Key, dict[str, Tally]] = defaultdict(dict)
    for key, count in eligible.items():
        if key:
            inner = parts[key] if len(key) < len(owners) else {}
            tally = Tally(what, count, partial(total, key), parts=inner, size=partial(size, key))
            parts[key[:-1]][owners[len(key) - 1].name(key[-1])] = tally
    return parts[()]


def _count_by(rows: Rows, columns: list[Expression], limit: int | None = None) -> Counter[Key]:
    """Count rows by their values in all the columns, and in each shorter start of the list."""
    values = rows.select(*labelled("c", columns)).limit(limit).subquery().c
    counts: Counter[Key] = Counter()
    for *key, count in rows.database.tuples(sa.select(*values, sa.func.count()).group_by(*values)):
        for length in range(len(key) + 1):
            counts[tuple(key[:length])] += count
    return counts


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

    def size() -> int:
        return sum(tally.size() for _, tally in found if tally.size)

    parts: dict[str, Tally] = {}
    for rows, tally in found:
        if rows.store:
            parts |= tally.parts if rows.store.sole else {rows.store.id: tally}
    eligible = sum(tally.eligible for _, tally in found)
    return Tally(what, eligible, total, parts=parts, dependent=dependent, size=size)

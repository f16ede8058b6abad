"""Works out whose items a batch changed, from what was there before it and after."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache

import sqlalchemy as sa

from sweeper.db.sql import Condition
from sweeper.db.table import Table
from sweeper.engine.audit import Changes
from sweeper.engine.context import Pass
from sweeper.fleet.stores import Store
from sweeper.fleet.units import Unit
from sweeper.state.audit import Line

Lines = Counter[Line]


def line_of(unit: Unit | None, table: str, action: str) -> Line:
    """The line for items that are all the unit's."""
    return Line(table, action, unit.tenant_id, unit.scope_id) if unit else Line(table, action)


def count_by_owner(sweep: Pass, store: Store, table: Table, rows: Condition, line: Line) -> Lines:
    """Count rows by the tenant and the scope that `table` gives. `rows` may join other tables."""
    owners = sweep.owner_columns(store, table)
    ids = [table.id_text(name) if name else sa.cast(sa.null(), sa.Text) for name in owners]
    each = sa.select(*(id.label(f"c{n}") for n, id in enumerate(ids))).select_from(table.sql)
    found = each.where(rows).subquery().c
    lines: Lines = Counter()
    for tenant, scope, count in store.database.tuples(
        sa.select(*found, sa.func.count()).group_by(*found)
    ):
        tenant = line.tenant_id if tenant is None else str(tenant)
        scope = line.scope_id if scope is None else str(scope)
        lines[line._replace(tenant_id=tenant, scope_id=scope)] += count
    return lines


def settle(changes: Changes, totals: Mapping[Line, int], left: Callable[[], Lines]) -> None:
    """Replace a batch's bounds by what it changed, given its `totals` for each table and action.

    `left` counts again what is still there. Where the two disagree, because the application has
    changed those rows too, the counts stay bounds.
    """
    before, left = changes.bounds, cache(left)
    exact: Lines = Counter()
    bounds: Lines = Counter()
    for whole, total in totals.items():
        lines = Counter({line: n for line, n in before.items() if line[:2] == whole[:2]})
        if total and lines.total() != total and len(lines) > 1:
            lines -= left()
        if lines.total() == total:
            exact += lines
        elif not total or set(lines) <= {whole} or (len(lines) == 1 and lines.total() > total):
            exact[next(iter(lines), whole)] += total
        else:
            bounds += lines + Counter({whole: total - lines.total()})
    changes.bounds, changes.exact = bounds, exact

"""Chooses the rows of a store that are past their own tenant's period."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import datetime

import sqlalchemy as sa

from sweeper import Pass, Rows, SweeperError, TimeColumn, sql

from .periods import Periods


class StorePeriods:
    """The periods of those who have some of the rows. A row's owner is its tenant or its scope."""

    def __init__(self, sweep: Pass, periods: Periods, rows: Rows, time: TimeColumn) -> None:
        store, table = rows.store, rows.table
        assert store
        self._periods, self._rows, self._time = periods, rows, time
        self._tenants: dict[str, str | None] | None = None  # by scope, if the owners are scopes
        columns = sweep.owner_columns(store, table)
        if columns.tenant:
            owner = table.id_text(columns.tenant)
        elif store.scope:
            owner = sa.cast(sa.literal(store.tenant_id), sa.Text)
        elif columns.scope and sweep.fleet.settings:
            owner = table.id_text(columns.scope)
            self._tenants = {s.id: s.tenant_id for s in sweep.fleet.directory.select()}
        else:
            raise SweeperError(f"{table} does not say whose its rows are; set `tenant_column`")
        # This drops the column's collation, under which two tenants' ids might be equal.
        self._owner: sql.Expression = owner.op("||")(sa.literal_column("''")).self_group()

    def is_past(self, rows: Rows) -> sql.Condition:
        """Whether one of these rows is past its period. It lists their owners, and no others."""
        by_cutoff = defaultdict(list)
        for owner in self._count_by_owner(rows):
            if isinstance(cutoff := self._period(owner), datetime):
                by_cutoff[cutoff].append(owner)
        cases = [(self._among(ids), self._time.before(each)) for each, ids in by_cutoff.items()]
        return sa.case(*cases, else_=sa.false()).is_(sa.true()) if cases else sa.false()

    def kept(self) -> Counter[str]:
        """The rows older than the job's `retain` whose tenants keep everything, by the reason."""
        kept: Counter[str] = Counter()
        old = self._rows.where(self._time.before(self._periods.default_cutoff))
        for owner, count in self._count_by_owner(old).items():
            if isinstance(reason := self._period(owner), str):
                kept[reason] += count
        return kept

    def _period(self, owner: str) -> datetime | str:
        return self._periods.of(owner if self._tenants is None else self._tenants.get(owner))

    def _among(self, owners: Iterable[str]) -> sql.Condition:
        return self._rows.table.dialect.text_among(self._owner, list(owners))

    def _count_by_owner(self, rows: Rows) -> dict[str, int]:
        owner = rows.select(self._owner.label("owner")).subquery().c.owner
        return dict(rows.database.tuples(sa.select(owner, sa.func.count()).group_by(owner)))

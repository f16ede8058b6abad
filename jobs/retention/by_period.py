"""Chooses the rows of a store that are past their own tenant's period."""

from collections import Counter, defaultdict
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from sweeper import Pass, Rows, SweeperError, TimeColumn, as_text, cached_property, sql

from .periods import Periods

Owners = dict[datetime | str, list[Any]]  # by their cutoff, or why they keep everything

_FEW = 20  # cutoffs, which cost a batch less than a query to merge them would
_MARGIN = timedelta(days=1)  # for a column that holds only dates, or rounds its times


class StorePeriods:
    """The periods of those who have some of the rows. A row's owner is its tenant or its scope."""

    def __init__(self, sweep: Pass, periods: Periods, rows: Rows, time: TimeColumn) -> None:
        store, table = rows.store, rows.table
        assert store
        self._periods, self._rows, self._time = periods, rows, time
        self._tenants: dict[str | None, str | None] | None = None  # if the owners are scopes
        columns = sweep.owner_columns(store, table)
        # Integers are looked up as they are, which is quicker than as text.
        self._integers: str | None = None
        if columns.tenant and table.column(columns.tenant).family == "integer":
            self._integers, self._owner = columns.tenant, table[columns.tenant]
            return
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
        self._owner = owner.op("||")(sa.literal_column("''")).self_group()

    def past(self, old: Rows) -> Rows:
        """Those of the store's old rows that are past their period."""
        return old.where(self._is_past(self._all_owners))

    def past_in(self, batch: Rows) -> sql.Condition:
        """The same for a few old rows, as a condition that lists only their own owners."""
        owners = self._owners_in(batch)
        if len(owners) > _FEW:
            owners = self._merged(owners, batch)
        return batch.where(self._is_past(owners)).condition

    def kept(self) -> Counter[str]:
        """The rows older than the job's `retain` whose tenants keep everything, by the reason."""
        old = self._rows.where(self._time.before(self._periods.default_cutoff))
        kept: Counter[str] = Counter()
        for reason, owners in self._all_owners.items():
            if isinstance(reason, str):
                unowned = self._owner.is_(None) if None in owners else sa.false()
                kept[reason] = old.where(self._among(owners) | unowned).count()
        return kept

    @cached_property
    def _all_owners(self) -> Owners:
        return self._owners_in(self._rows)

    def _owners_in(self, rows: Rows) -> Owners:
        found: Owners = defaultdict(list)
        for (owner,) in rows.database.tuples(rows.select(self._owner).distinct()):
            id = None if owner is None else as_text(owner)
            tenant = id if self._tenants is None else self._tenants.get(id)
            found[self._periods.of(tenant)].append(owner)
        return found

    def _merged(self, owners: Owners, batch: Rows) -> Owners:
        """Of the cutoffs that the whole batch is before, the earliest can stand for all."""
        ((end,),) = batch.read(sa.func.max(self._time.instant))
        if not (newest := self._time.read_instant(end)):
            return owners
        later = {c for c in owners if isinstance(c, datetime) and c > newest + _MARGIN}
        merged = {cutoff: ids for cutoff, ids in owners.items() if cutoff not in later}
        if later:
            merged[min(later)] = [id for cutoff in later for id in owners[cutoff]]
        return merged

    def _is_past(self, owners: Owners) -> sql.Condition:
        """For rows that are before the latest cutoff, and so have a time that can be read."""
        cases = [
            (self._among(ids), self._time.before(cutoff, if_readable=True))
            for cutoff, ids in sorted(
                owners.items(), key=lambda each: -len(each[1])
            )  # likeliest first
            if isinstance(cutoff, datetime)
        ]
        return sa.case(*cases, else_=sa.false()).is_(sa.true()) if cases else sa.false()

    def _among(self, owners: list[Any]) -> sql.Condition:
        table, ids = self._rows.table, [owner for owner in owners if owner is not None]
        if self._integers:
            return table.among([table.column(self._integers)], [(id,) for id in ids])
        return table.dialect.text_among(self._owner, ids)

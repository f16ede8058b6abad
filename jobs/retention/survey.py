"""Counts one store's old rows: those that may be deleted, and why the others stay."""

from collections import Counter
from collections.abc import Set
from dataclasses import replace
from datetime import datetime

import sqlalchemy as sa

from sweeper import (
    Chosen,
    Database,
    Deleter,
    Descendants,
    Family,
    Key,
    Pass,
    Rows,
    Store,
    SweeperError,
    Table,
    TimeColumn,
    relations,
    sql,
)

from .by_period import StorePeriods
from .periods import Periods
from .referrers import Chains, cascade_refusal
from .restorable import foreseen, require_restorable
from .settings import Settings


class Survey:
    """The count of one store, made on construction.

    `going` is what was counted. `candidates` is a cheaper condition to page by, which `narrow`
    brings down to the same rows, batch by batch.
    """

    def __init__(
        self,
        sweep: Pass,
        settings: Settings,
        store: Store,
        table: Table,
        cutoff: datetime,
        protected: Set[Key],
        periods: Periods | None,
    ) -> None:
        require_key(table)
        self.store = store
        self.family = settings.family(store.tables, table)
        if settings.archive:
            require_restorable(store.database, self.family)
        self.kept: Counter[str] = Counter()
        self._sweep = sweep
        self._settings = settings
        self._table = table
        self._protected = protected
        self._time = self._time_column()
        self._is_shared = bool(sweep.fleet.settings and not store.scope and "scope_id" in table)
        self._groups = self._group_columns()
        self.deleter = Deleter(sweep, store, self.family)
        self._covered = Rows.within(sweep, store, table).where(*settings.chosen)
        old = loose = self._older_than(cutoff)
        self.periods = periods and StorePeriods(sweep, periods, self._covered, self._time)
        if self.periods:
            self.kept += self.periods.kept()
            old = self.periods.past(old)
        self.kept["legal_hold"] += count_held(sweep, settings, store, cutoff, periods)
        self.chains: Chains | None = None
        self.going = self._without_kept(old)
        self.eligible = self.going.count()
        if self.eligible or sweep.plan:
            self.deleter.require_possible()

        # A table with several paths to the root would be read whole for each page.
        plain = [link for link in self.family.external if self.family.has_one_path(link.parent)]
        referenced = map(Descendants.of_rows(self.family, old).is_referenced, plain)
        indexed = relations.is_indexed(store.database, table.info, [self._time.column.name])
        self.candidates = replace(
            old,
            condition=sa.and_(old.condition, *(~each for each in referenced)),
            order=self._time.stored if indexed else None,
        )
        self.before_any_cutoff = loose  # for a batch, which adds the periods of its own tenants

    @property
    def is_plain(self) -> bool:
        """Whether every candidate may go, and nothing else happens when it does."""
        is_narrowed = self._protected or self._settings.keep_newest or self.periods
        return not (is_narrowed or self.family.links or self.deleter.has_triggers)

    def narrow(self, batch: Chosen) -> Chosen:
        """A batch of candidates, without the rows that are restored, newest or referred to."""
        keys = [key for key in batch.keys if key not in self._protected]
        if len(keys) < len(batch.keys):
            batch = batch.only(keys)
        if keys and self._settings.keep_newest:
            batch = replace(batch, condition=batch.where(~self._is_newest(keys)).condition)
            batch = replace(batch, keys=batch.page(None, len(keys))[0])
        if batch.keys and self.deleter.can_be_kept:
            groups = batch.database.read(lambda db: self.deleter.deletable(db, batch, batch.keys))
            batch = batch.only([key for group in groups for key in group])
        return batch

    def dependents(self) -> Counter[Table]:
        """How many rows of each other table would be deleted, or else unlinked."""
        family, database = self.family, self.store.database
        going = Descendants.of_rows(family, self.going)
        counts = Counter({child: database.value(going.count(child)) for child in family.children})
        for link in family.unlinks:
            if link.child not in family.members:
                counts[link.child] += Rows(database, link.child, going.unlinked(link)).count()
        return counts

    def span(self) -> list[datetime]:
        """The times of the oldest and the newest row that may go."""
        time = self._time
        (ends,) = self.going.read(sa.func.min(time.instant), sa.func.max(time.instant))
        return [moment for end in ends if (moment := time.read_instant(end))]

    def remarks(self) -> list[str]:
        """What an operator should know before switching the job on."""
        database = self.store.database
        missing = missing_indexes(database, self._settings, self.family)
        remarks = triggers(database, self.family)
        if self._settings.archive:
            remarks += foreseen(database, self.family)
        return remarks + [f"an index is missing: {statement}" for _, statement in missing]

    def _older_than(self, cutoff: datetime) -> Rows:
        """The old rows. If every time is readable now, only the delete checks that again.

        IS TRUE keeps the delete off the time's index, where each batch would read every old row.
        """
        time, covered = self._time, self._covered
        old = covered.where(time.before(cutoff, if_readable=not self._count_undated()))
        return replace(old, recheck=covered.where(time.before(cutoff).is_(sa.true())).condition)

    def _count_undated(self) -> int:
        """Count the rows that have no time. Returns how many of them hold something else."""
        undated = self._covered.where(self._time.unreadable)
        ((stored, total),) = undated.read(sa.func.count(self._time.stored), sa.func.count())
        self.kept.update(null_time=total - stored, unreadable_time=stored)
        if stored:
            self._covered.require_readable(self._time)
        return int(stored)

    def _without_kept(self, rows: Rows) -> Rows:
        """The rows that may go. Each that stays is counted under the first reason that keeps it."""
        table, family, old = self._table, self.family, Descendants.of_rows(self.family, rows)
        if nullable := table.of([column for column in table.key if column.nullable]):
            rows = self._keep(rows, "null_key", sa.or_(*(part.is_(None) for part in nullable)))
        if self._protected:
            rows = self._keep(rows, "restored", table.among(table.key, list(self._protected)))
        if self._settings.keep_newest:
            rows = self._keep(rows, "newest", self._is_newest())
        for link in family.external:
            if not link.cascades:
                rows = self._keep(rows, link.child.info.name, old.is_referenced(link))
        if cascading := [old.is_referenced(link) for link in family.external if link.cascades]:
            self._refuse_cascades(rows.where(sa.or_(*cascading)).count())
        for link in self.deleter.owned:
            rows = self._keep(rows, link.child.info.name, self.deleter.is_kept_by(old, link))
        if family.internal:
            self.chains = Chains(family, rows, self._time.instant)
            free, going = (
                table.among(table.key, self.chains.keys),
                Descendants.of_rows(family, rows),
            )
            for link in family.internal:
                rows = self._keep(rows, link.child.info.name, going.is_referenced(link) & ~free)
        return rows

    def _refuse_cascades(self, rows: int) -> None:
        if rows:
            keys, effects = cascade_refusal(self.family, self._settings)
            what = f"deleting {rows} of the rows would {' and '.join(effects)}"
            self._sweep.note(what)  # whole, since an error is cut short
            raise SweeperError(f"other tables are in the way, so set {keys}: {what}")

    def _keep(self, rows: Rows, reason: str, condition: sql.Condition) -> Rows:
        self.kept[reason] += rows.where(condition).count()
        return rows.where(~condition)

    def _is_newest(self, near: list[Key] | None = None) -> sql.Condition:
        """Among the newest of its group. Only the groups of the rows `near` need be ranked."""
        table, time = self._table, self._time
        key, groups = table.of(table.key), self._groups
        newest_first = [part.desc() for part in (time.instant, *key)]
        rank = sa.func.row_number().over(partition_by=groups, order_by=newest_first)
        ranked = self._covered.where(~time.unreadable, *(part.is_not(None) for part in key))
        if near is not None and groups:
            theirs = sa.select(*groups).where(table.among(table.key, near)).correlate(None)
            loose = [group.is_(None) for group in groups if table.column(group.key or "").nullable]
            ranked = ranked.where(sa.or_(sa.tuple_(*groups).in_(theirs), *loose))
        labelled = sql.labelled("k", key)
        ranks = ranked.select(*labelled, rank.label("place")).correlate(None).subquery()
        *keys, place = ranks.c
        newest = sa.select(*keys).where(place <= self._settings.keep_newest)
        return table.dialect.in_query(table, newest)

    def _group_columns(self) -> list[sql.Expression]:
        """Each tenant and each scope keeps its own newest, as it would in a store of its own."""
        names = list(self._settings.per)
        if self._settings.tenant_column:
            names.append(self._settings.tenant_column)
        self._table.require(*names)
        if self._is_shared:
            names.append("scope_id")
        return [self._table[name] for name in dict.fromkeys(names)]

    def _time_column(self) -> TimeColumn:
        time = self._settings.time_in(self._table)
        if not self._settings.age_sql:
            return self._sweep.time(self._table, self._settings.column)
        if self._sweep.plan and time.assumption:
            self._sweep.note(time.assumption)
        return time


def count_held(
    sweep: Pass, settings: Settings, store: Store, cutoff: datetime, periods: Periods | None
) -> int:
    """How many of a store's old rows are under a legal hold."""
    if not sweep.legal_holds.in_force:
        return 0
    table = settings.table_in(store, sweep.fleet.settings)
    time = settings.time_in(table)
    held = Rows(store.database, table, sweep.legal_holds.rows(store, table), store=store)
    old = held.where(
        sweep.scope_filter.on_table(store, table), time.before(cutoff), *settings.chosen
    )
    if periods:
        old = StorePeriods(sweep, periods, old, time).past(old)
    return old.count()


def require_key(table: Table) -> None:
    if not table.info.unique_keys:
        raise SweeperError(f"{table} has no unique key, so its rows cannot be told apart")


def triggers(database: Database, family: Family) -> list[str]:
    return [
        f"deleting from {table} fires the trigger {trigger}"
        for table in family.members
        for trigger in relations.delete_triggers(database, table.info)
    ]


def missing_indexes(
    database: Database, settings: Settings, family: Family
) -> list[tuple[Table, str]]:
    """Each table that lacks an index for this job, with the statement that makes it."""
    root = family.root
    own = [[] if settings.age_sql else [settings.column], settings.per]
    wanted = [(root, [root.column(name).name for name in names]) for names in own if names]
    wanted += [(link.child, [own for own, _ in link.pairs]) for link in family.links]
    return [
        (table, relations.create_index(database, table.info, columns))
        for table, columns in wanted
        if not relations.is_indexed(database, table.info, columns)
    ]

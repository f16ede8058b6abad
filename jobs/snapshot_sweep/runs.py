"""Deletes the snapshots of old runs, the machines that only they used, and old hook log lines."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

import sqlalchemy as sa
from msgspec import field

from sweeper import (
    Backlog,
    Change,
    Chosen,
    Done,
    HookSettings,
    Level,
    Pass,
    Reaper,
    Report,
    RowAudit,
    RowBatches,
    Rows,
    Store,
    SweeperError,
    Table,
    Tally,
    census,
    refuse_cascades,
    sql,
    tally_rows,
)

from .notices import Notices

_MAY_MEAN_LIVE = re.compile(
    r"live|active|running|started|pending|queued|waiting|paused|in.?progress|true|false|-?\d+", re.I
).fullmatch


class HookLog(Report):
    """The report's counts of hook log lines."""

    eligible: Level = 0
    deleted: Done = 0
    unreadable: Level = 0


class Runs(Report):
    """The report's counts of runs."""

    eligible: Level = 0
    deleted: Done = 0
    pinned: Level = None  # stays null where no store has `standing`
    unreadable: Level = 0  # kept, because their time is NULL or cannot be read
    by_status: dict[str, int] = field(default_factory=dict)
    machines_deleted: Done = 0
    hook_log: HookLog | None = None
    backlog: Backlog = None


class _Found(NamedTuple):
    """One store's eligible runs and hook log lines, each with their count."""

    runs: tuple[Rows, int]
    lines: tuple[Rows, int] | None

    @property
    def has_work(self) -> bool:
        return bool(self.runs[1] or (self.lines and self.lines[1]))


class RunSweep(Change[Store]):
    """Deletes old runs and hook log lines, in the stores that `forks` is not deleting."""

    def __init__(
        self,
        sweep: Pass,
        cutoff: datetime,
        hook: HookSettings | None,
        report: Runs,
        forks: Reaper | None,
    ) -> None:
        super().__init__(sweep, cutoff)
        self._notices = Notices(sweep, hook)
        self._report = report
        self._forks = forks

    def count(self) -> list[Tally]:
        sweep = self.sweep
        going = {fork.id for fork in self._forks.doomed} if self._forks else set()
        self._stores = [store for store in sweep.fleet.stores() if store.scope_id not in going]
        self._found = census(sweep, self._stores, self._count)
        return [
            tally_rows(sweep, [found.runs for found in self._found.all], "runs"),
            tally_rows(sweep, [f.lines for f in self._found.all if f.lines], "hook log lines"),
        ]

    def units(self) -> Iterator[Store]:
        for store in self._found.units:
            if self._found.own[store.id].has_work or self._notices.has_pending(store):
                yield store

    def batches(self, unit: Store) -> Iterator[RowBatches]:
        (runs, _), lines = self._found.own[unit.id]
        self._notices.deliver(unit, runs.table)
        yield RowBatches(self.sweep, runs, partial(self._delete_runs, unit), "runs")
        self._notices.deliver(unit, runs.table)  # of a last batch that the database rejected
        if lines:
            log = RowBatches(self.sweep, lines[0], self._delete_lines, "hook log lines")
            yield from log.with_keyless()

    def finish(self) -> None:
        """Complete the report, and send the notices of stores that are no longer swept."""
        if self._found.complete:
            self._report.backlog = max(0, (self._report.eligible or 0) - self._report.deleted)
        self._notices.deliver_unswept(self._stores)

    def _count(self, store: Store) -> _Found:
        report = self._report if self.sweep.selects(store) else Runs()  # another shard's
        log = store.tables.optional("hook_log")
        runs = self._count_runs(store, report)
        found = _Found(runs, self._count_log(store, log, report) if log else None)
        if found.has_work:
            check_cascades(store)
        return found

    def _count_runs(self, store: Store, report: Runs) -> tuple[Rows, int]:
        sweep = self.sweep
        table, standing = store.tables["machine_snapshots"], store.tables.optional("standing")
        updated = sweep.time(table, "updated_at")
        ended = Rows.within(sweep, store, table).where(~table.has_status("live"))
        eligible = old = ended.older_than(updated, self.cutoff)
        pinned = None
        if standing:
            pin = sa.exists().where(*_join(standing, "run", table, "run_id"))
            eligible, pinned = old.where(~pin), old.where(pin).count()
        status = table.text("status")
        by_status = store.database.rows(eligible.select(status, sa.func.count()).group_by(status))
        _refuse_running(table, [str(name) for name, _ in by_status])
        unreadable = ended.where(updated.unreadable).count()
        with sweep.lock:
            for name, count in by_status:
                report.add("eligible", count)
                report.by_status[str(name)] = report.by_status.get(str(name), 0) + count
            report.add("unreadable", unreadable)
            if pinned is not None:
                report.add("pinned", pinned)
        return eligible, sum(count for _, count in by_status)

    def _delete_runs(self, store: Store, batch: Chosen) -> int:
        table, machines = batch.table, store.tables.optional("run_machines")
        returned = [table[name].label(name) for name in ("scope_id", "run_id", "machine_key")]

        audit = RowAudit(self.sweep, store, table)
        statement = batch.delete().returning(*returned, *sql.labelled("owner", audit.ids))
        if machines and "machine_key" in table:
            used = sa.and_(batch.condition, *_join(table, "machine_key", machines, "key"))
            most = RowAudit(self.sweep, store, machines).count(used)
            self.sweep.audit.expect(most)

        def transaction(connection: sa.Connection) -> tuple[Sequence[Any], int]:
            gone = connection.execute(statement).all()
            self.sweep.audit.record(audit.lines((run[len(returned) :], 1) for run in gone))
            store.database.confirm_unchanged(connection, table)
            if not (gone and machines and "machine_key" in table):
                return gone, 0
            unused = _orphaned_machines(machines, table, gone)
            orphans = RowAudit(self.sweep, store, machines).delete(connection, unused)
            store.database.confirm_unchanged(connection, machines)
            return gone, orphans

        self._notices.deliver(store, table)  # of a batch that failed, or `expect` would replace it
        self._notices.expect(store, batch)
        gone, machines_gone = store.database.write(transaction)
        self._report.add("deleted", len(gone))
        self._report.add("machines_deleted", machines_gone)
        self._notices.confirm(store, [run[: len(returned)] for run in gone])
        batch.confirm(len(gone))
        self._notices.deliver(store, table)
        return len(gone)

    def _delete_lines(self, batch: Chosen) -> int:
        assert self._report.hook_log
        self._report.hook_log.add("deleted", deleted := batch.remove())
        return deleted

    def _count_log(self, store: Store, log: Table, report: Runs) -> tuple[Rows, int] | None:
        divided = self.sweep.run.narrowed or self.sweep.scope_filter.paused
        is_mixed = divided and not store.scope and "scope_id" not in log
        if is_mixed or self.sweep.legal_holds.doubt(store, log):
            self.sweep.note(f"{log} was left alone: with no scope_id, a line may be any scope's")
            return None
        lines = Rows.within(self.sweep, store, log)
        at = self.sweep.time(log, "at")
        old = lines.older_than(at, self.cutoff)
        eligible, unreadable = old.count(), lines.where(at.unreadable).count()
        with self.sweep.lock:
            report.hook_log = report.hook_log or HookLog()
        report.hook_log.add("eligible", eligible)
        report.hook_log.add("unreadable", unreadable)
        return old, eligible


def check_cascades(store: Store) -> None:
    """Raise if a delete would cascade, except by keys that it is known never to follow.

    A run that `standing` lists is never deleted, nor is a machine that a run uses.
    """
    tables, runs = store.tables, store.tables["machine_snapshots"]
    refuse_cascades(store.database, runs, tables.optional("standing"))
    if machines := tables.optional("run_machines"):
        refuse_cascades(store.database, machines, runs)
    if log := tables.optional("hook_log"):
        refuse_cascades(store.database, log)


def _join(one: Table, column: str, other: Table, key: str) -> list[sql.Condition]:
    """Join on a key, and on scope_id too unless the key is unique, and so usable by any scope."""
    joins = [one.matches(column, other, key)]
    if "scope_id" in one and "scope_id" in other and not other.is_unique(key):
        joins.append(one.matches("scope_id", other, "scope_id"))
    return joins


def _orphaned_machines(machines: Table, runs: Table, gone: Sequence[Any]) -> sa.Delete:
    """The DELETE of the machines that the deleted runs used and no surviving run uses."""
    names = ["scope_id", "key"] if "scope_id" in machines and "scope_id" in runs else ["key"]
    used = {(run.scope_id, run.machine_key)[-len(names) :] for run in gone}
    survivor = sa.exists().where(*_join(runs, "machine_key", machines, "key"))
    theirs = machines.among([machines.column(name) for name in names], list(used))
    return sa.delete(machines.sql).where(theirs, ~survivor)


def _refuse_running(table: Table, statuses: list[str]) -> None:
    """Raise for a status that may mean `live`, since every other status counts as ended."""
    suspects = sorted(filter(_MAY_MEAN_LIVE, statuses))
    if suspects and "live" not in table.settings.values:
        raise SweeperError(
            f"{table} has the status {suspects[0]!r}, which may mean that a run has not ended;"
            " list those that do in `values.live` under [fleet.tables.machine_snapshots]"
        )

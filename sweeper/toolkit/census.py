"""Counting what a job would destroy, in every store and shard, for the guard to judge."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from typing import Generic, TypeVar

from sweeper.engine.context import Pass
from sweeper.engine.report import Backlog, Done, Level, Report
from sweeper.errors import PassFailed, SweeperError
from sweeper.fleet.stores import Store
from sweeper.fleet.units import Unit
from sweeper.toolkit.row_tallies import tally_rows
from sweeper.toolkit.rows import Rows, delete
from sweeper.toolkit.visit import visit

U = TypeVar("U", bound=Unit)
T = TypeVar("T")


@dataclass
class Census(Generic[U, T]):
    counted: list[U]  # those of this pass
    own: dict[str, T]  # what was found in this pass's units, by their ids
    all: list[T]  # for the guard: what was found in covered units, other shards' too
    complete: bool  # none of this pass's was left out
    covers: Callable[[U], bool]

    @property
    def units(self) -> list[U]:
        """The only ones to delete in, once the guard has checked."""
        return list(filter(self.covers, self.counted))


def census(sweep: Pass, units: Iterable[U], count: Callable[[U], T]) -> Census[U, T]:
    """Call `count` for every unit of the job, whatever the shard and the budget."""
    listed = [unit for unit in units if sweep.selects(unit, any_shard=True)]
    own: dict[str, T] = {}
    theirs: dict[str, T] = {}

    def count_anothers(unit: U) -> None:
        sweep.stopping.check(budget=False)
        try:
            theirs[unit.id] = count(unit)
        except PassFailed:
            raise
        except SweeperError:  # its own shard reports that, and deletes nothing there
            pass

    with sweep.outside_budget():
        visited = visit(sweep, listed, lambda unit: own.update({unit.id: count(unit)}))
        others = [u for u in listed if not sweep.selects(u)]
        others = [u for u in others if not (u.problem or u.scope_id in sweep.paused_scopes)]
        with ThreadPoolExecutor(1 if sweep.slowed else sweep.job.settings.concurrency) as pool:
            list(pool.map(count_anothers, others))
    sweep.units.counted.update(own)
    found, covers = own | theirs, sweep.guard.covers
    sweep.guard.uncounted.update(unit.id for unit in listed if unit.id not in found)
    sweep.more |= not all(map(covers, visited.done))
    covered = [found[unit.id] for unit in listed if unit.id in found and covers(unit)]
    in_part = sweep.paused_scopes and any(isinstance(u, Store) and not u.scope for u in listed)
    complete = len(own) == visited.total and not in_part
    return Census(visited.done, own, covered, complete, covers)


class Purged(Report):
    cutoff: datetime | None = None
    eligible: Level = None
    deleted: Done = 0
    backlog: Backlog = None


def purge(
    sweep: Pass,
    stores: Iterable[Store],
    choose: Callable[[Store], Rows],
    report: Purged,
    batch: int = 0,
) -> None:
    """Count the rows chosen in each store, pass the guard, and delete them."""

    def count(store: Store) -> tuple[Rows, int]:
        rows = choose(store)
        return rows, rows.count()

    def clear(store: Store) -> None:
        for gone in delete(sweep, found.own[store.id][0], batch=batch):
            report.add("deleted", gone)

    found = census(sweep, stores, count)
    eligible = sum(count for _, count in found.own.values())
    report.eligible = eligible if found.complete or found.own else None
    sweep.guard.check(report.cutoff or sweep.guard.as_of, tally_rows(sweep, found.all))
    visit(sweep, [store for store in found.units if found.own[store.id][1]], clear)
    report.backlog = max(0, eligible - report.deleted) if found.complete else None

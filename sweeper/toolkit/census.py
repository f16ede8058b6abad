"""Counts in every unit of a job, in all shards, so that the guard can judge the whole job."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Generic, TypeVar

from sweeper.engine.context import Pass
from sweeper.errors import PassFailed, SweeperError
from sweeper.fleet.stores import Store
from sweeper.fleet.units import Unit
from sweeper.toolkit.visit import visit

U = TypeVar("U", bound=Unit)
T = TypeVar("T")


@dataclass
class Census(Generic[U, T]):
    """The result of `census`."""

    counted_units: list[U]  # this pass's, less those that failed, are backing off or are paused
    own: dict[str, T]  # what was found in them, by their ids
    all: list[T]  # for the guard: what was found in the units that it covers, other shards' too
    complete: bool  # none of this pass's units was left out
    covers: Callable[[U], bool]

    @property
    def units(self) -> list[U]:
        """The units that may be changed. Read it after the guard's check."""
        return list(filter(self.covers, self.counted_units))


def census(sweep: Pass, units: Iterable[U], count: Callable[[U], T]) -> Census[U, T]:
    """Call `count` for every unit of the job, whatever the shard and the budget."""
    listed = [unit for unit in units if sweep.selects(unit, any_shard=True)]
    own: dict[str, T] = {}
    theirs: dict[str, T] = {}

    def count_own(unit: U) -> None:
        own[unit.id] = count(unit)

    def count_theirs(unit: U) -> None:
        sweep.stopping.check(budget=False)
        try:
            theirs[unit.id] = count(unit)
        except PassFailed:
            raise
        except SweeperError:  # its own shard reports that, and changes nothing there
            pass

    with sweep.outside_budget():
        visited = visit(sweep, listed, count_own)
        others = [u for u in listed if not sweep.selects(u)]
        others = [u for u in others if not (u.problem or sweep.spares(u))]
        with ThreadPoolExecutor(1 if sweep.slowed else sweep.job.settings.concurrency) as pool:
            list(pool.map(count_theirs, others))

    sweep.units.counted.update(own)
    found, covers = own | theirs, sweep.guard.covers
    sweep.guard.uncounted.update(unit.id for unit in listed if unit.id not in found)
    sweep.more |= not all(map(covers, visited.done))
    covered = [found[unit.id] for unit in listed if unit.id in found and covers(unit)]
    shares = any(isinstance(unit, Store) and not unit.scope for unit in listed)
    skips_scopes = (shares or sweep.job.tenant_column) and sweep.scope_filter.pauses
    return Census(
        visited.done, own, covered, len(own) == visited.total and not skips_scopes, covers
    )

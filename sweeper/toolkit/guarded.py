"""The guarded change: the one way in which a pass changes users' data in bulk.

A kind says what it would change, and how to change one batch. `guarded` does the rest:

    count -> guard -> visit each unit -> paced batches, each audited and clear of legal holds
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any, Generic, TypeVar

from sweeper.engine.approvals.tally import Tally
from sweeper.engine.context import Pass
from sweeper.fleet.units import Unit
from sweeper.toolkit.batches import Batches, in_batches
from sweeper.toolkit.visit import Order, visit

U = TypeVar("U", bound=Unit)


class Change(ABC, Generic[U]):
    """A change to items that are older than `cutoff`. For rows of one table, see `RowChange`."""

    order: Order | None = None  # of the units; by default they take turns
    every_shard = False  # whether each shard works on all the units

    def __init__(self, sweep: Pass, cutoff: datetime) -> None:
        self.sweep = sweep
        self.cutoff = cutoff

    @abstractmethod
    def count(self) -> list[Tally]:
        """Count what would change, in all shards, for the guard to judge. See `census`."""

    @abstractmethod
    def units(self) -> Iterable[U]:
        """The units in which the count found work."""

    @abstractmethod
    def batches(self, unit: U) -> Iterable[Batches[Any]]:
        """The items to change in a unit. It is called in a plan too, which then runs no batch."""


def guarded(sweep: Pass, *changes: Change[Any]) -> None:
    """Count all the changes, have the guard judge them together, and make them in order."""
    with sweep.legal_holds.binding():
        _judge(sweep, changes)
        for change in changes:
            _make(sweep, change)


def _judge(sweep: Pass, changes: Iterable[Change[Any]]) -> None:
    tallies: list[Tally] = []
    cutoff = sweep.guard.as_of
    if not sweep.plan:  # in which the count is all the work
        sweep.progress.expect(None)
    for change in changes:
        own = change.count()
        tallies += [replace(tally, cutoff=tally.cutoff or change.cutoff) for tally in own]
        if any(tally.eligible for tally in own):
            cutoff = min(cutoff, change.cutoff)
    sweep.guard.check(cutoff, *tallies)
    if sweep.plan or sweep.run.shards > 1:  # the guard's count is not what this pass will change
        sweep.progress.expect_units()
    else:
        sweep.progress.expect(sweep.guard.allowed)


def _make(sweep: Pass, change: Change[U]) -> None:
    work = partial(_make_in_unit, sweep, change)
    visit(sweep, change.units(), work, order=change.order, every_shard=lambda _: change.every_shard)


def _make_in_unit(sweep: Pass, change: Change[U], unit: U) -> None:
    for batches in change.batches(unit):
        for _ in in_batches(sweep, unit, batches):
            pass

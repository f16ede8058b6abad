"""Expires the objects that a job archived longer ago than `keep_archive`.

    for each object:  put a marker beside it -> delete it
    for each month:   replace the manifest, forget the entries -> delete receipts, then markers

The marker tells every reader that the object is gone on purpose, until nothing else names it. So
the archive verifies after a crash at any step, even without the state.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, Protocol

from sweeper.caching import cached_property
from sweeper.config.duration import RetentionPeriod
from sweeper.engine.approvals.tally import Tally
from sweeper.engine.context import Pass
from sweeper.errors import PassFailed, Stopped, SweeperError
from sweeper.fleet.units import Scope, Unit
from sweeper.ids import ulid_time
from sweeper.plain import instant
from sweeper.state import archives
from sweeper.state.archives import Entry
from sweeper.state.audit import Line
from sweeper.state.database import StateDown
from sweeper.state.leases import LeaseLost
from sweeper.toolkit.archive.catalog import EXPIRED, PAGE, RECEIPT
from sweeper.toolkit.archive.places import Place, places_in
from sweeper.toolkit.archive.writer import Archive
from sweeper.toolkit.batches import NOBODY, Batches, unguarded
from sweeper.toolkit.guarded import Change


class ExpiryReport(Protocol):
    """The fields that an `Expiry` fills in its job's report."""

    expirable: int | None
    expired: int


class Expiry(Change[Unit]):
    """Expires old objects. Call `tidy`, give it to `guarded` with the other work, then `finish`.

    It counts `items`, a plural, in `report`.
    """

    every_shard = True  # `units` gives each month to the shard that writes its manifest

    def __init__(
        self, sweep: Pass, keep: RetentionPeriod | None, items: str, report: ExpiryReport
    ) -> None:
        # An approval has one cutoff, which must stay that of the job's other work.
        super().__init__(sweep, sweep.guard.as_of)
        self.what = f"archived {items}"
        self._items = items
        self._report = report
        # An object may hold the rows of many scopes, so a narrowed pass expires none.
        self._before = keep.before(sweep.guard.as_of) if keep and not sweep.run.narrowed else None
        self._eligible: Counter[str] = Counter()  # by month

    def why_kept(self, entry: Entry) -> str | None:
        """Why an old object must stay, if it must. A kind may add reasons."""
        paused = self.sweep.scope_filter.paused
        if entry.deleted is None:
            return "their object has no receipt yet"
        if self._may_be_held(entry):
            return "their object may hold some that are under a legal hold"
        if entry.scope_id in paused or (paused and entry.scope_id is None):
            return "their object may hold those of a paused scope"
        is_mixed = entry.scope_id is None or self.sweep.job.tenant_column
        if is_mixed and self.sweep.scope_filter.paused_tenants:
            return "their object may hold those of a paused tenant"
        if entry.scope_id is not None and entry.scope_id in self._excluded_scopes:
            return "their scope is excluded from the fleet"
        return None

    def on_expired(self, entries: list[Entry]) -> None:
        """Called before the state forgets expired objects, and perhaps again after a crash."""

    def count(self) -> list[Tally]:
        if self._before is None:
            return []
        sweep, kept = self.sweep, Counter[str]()
        with sweep.job_state.read() as tx:
            months = archives.months(tx, sweep.job.name)
        with sweep.outside_budget():
            for month in months:
                for entry in self._old(month):
                    if reason := self.why_kept(entry):
                        kept[reason] += _size(entry)
                    else:
                        self._eligible[month] += _size(entry)
        for reason, count in kept.items():
            sweep.note(f"{count} {self.what} stay past `keep_archive`: {reason}")
        self._report.expirable = sum(n for m, n in self._eligible.items() if self._owns(m))

        # A month goes whole, so its own share is never too large.
        parts = {
            _unit(month).id: Tally(self.what, count, lambda enough: enough, verb="expire")
            for month, count in self._eligible.items()
        }
        total, detail = self._eligible.total(), f"archived before {instant(self._before)}"
        whole = Tally(self.what, total, self._total, detail=detail, parts=parts, verb="expire")
        return [replace(whole, in_archive=True)]

    def units(self) -> list[Unit]:
        return [_unit(month) for month in self._eligible if self._owns(month)]

    def batches(self, unit: Unit) -> Iterator[Batches[int]]:
        yield _Objects(self, self._old(unit.target or ""))

    def line(self, entry: Entry) -> Line:
        """How the audit names an object's items."""
        table, fleet = entry.labels.get("@table", self._items), self.sweep.fleet.settings
        if fleet and fleet.schema:  # a report leaves out a scope's own schema
            table = table.split(".", 1)[-1]
        return Line(table, "expired", scope_id=entry.scope_id)

    def expire(self, entry: Entry) -> None:
        """Delete one object. `tidy` then removes all that names it."""
        archive, month = self._archive, archives.month_of(entry.archived_at)
        if archive.expiring.get(month) is None:
            archive.expiring.put({month: True})
        with _failing_alone():
            is_there = archive.sink.has(entry.name)
            is_lost = not (is_there or entry.is_void or archive.sink.has(entry.name + EXPIRED))
            if is_lost:
                missing = SweeperError(f"it was missing from {archive.sink} before it expired")
                self.sweep.units.add_error(entry.name, missing)
            archive.sink.put(entry.name + EXPIRED, b"")
            lines = Counter({self.line(entry): _size(entry) if is_there else 0})
            try:
                archive.sink.delete(entry.name)
            except BaseException:
                self.sweep.audit.record(lines, exact=False)  # its answer may have been lost
                raise
        self.sweep.audit.record(lines)
        self.sweep.advanced = True
        if is_there:
            with self.sweep.lock:
                self._report.expired += _size(entry)

    def tidy(self) -> None:
        """Remove what still names the objects that this pass, or one that died, has expired."""
        sweep = self.sweep
        if not (sweep.run.whole and sweep.job.archive):
            return
        for month in sorted(filter(self._owns, self._archive.expiring.all())):
            with (
                sweep.carrying_on(_unit(month).id),
                unguarded(sweep, "only the records of objects that have expired go", NOBODY),
                _failing_alone(),
            ):
                self._archive.tidy(month, self.on_expired)

    def finish(self) -> None:
        """Call after `guarded`, and before any manifests are written."""
        with suppress(Stopped):  # the job must still complete its report
            self.tidy()
        if self._before and self.sweep.run.whole and not self.sweep.stopped:
            self._warn_of_unrecorded(self._archive.day_of(self._before))

    def _may_be_held(self, entry: Entry) -> bool:
        """An object is known to hold nothing of theirs only if its entry names other owners."""
        return bool(self.sweep.legal_holds.in_force) and any(map(self._is_held, places_in(entry)))

    def _is_held(self, place: Place) -> bool:
        holds = self.sweep.legal_holds
        owner: Unit | None = self._scopes.get(place.scope_id or "")
        if place.tenant_id:
            owner = Unit(id="archived", tenant_id=place.tenant_id, scope_id=place.scope_id)
        elif self.sweep.job.tenant_column:
            return True
        return owner is None or holds.bind(owner) or holds.doubt(owner) is not None

    def _warn_of_unrecorded(self, first_kept_day: str) -> None:
        """Objects that the state lacks may be another installation's, so they never expire."""
        sweep, archive = self.sweep, self._archive
        for day in archive.days():
            if day >= first_kept_day:
                return
            with sweep.job_state.read() as tx:
                recorded = archives.names_in(tx, sweep.job.name, day)
            for name in archive.sink.names(day):
                is_object = not name.endswith((RECEIPT, EXPIRED))
                if is_object and name not in recorded and ulid_time(name[len(day) :][:26]):
                    sweep.warn(
                        f"objects that were written under another state, such as {name}, do not"
                        " expire. If they are this installation's, delete them from the sink"
                        " with their receipts and manifests"
                    )
                    return

    def _old(self, month: str) -> Iterator[Entry]:
        """The month's objects that are past `keep_archive`."""
        assert self._before
        sweep, after = self.sweep, ""
        while month <= archives.month_of(self._before):
            with sweep.job_state.read() as tx:
                page = archives.older(tx, sweep.job.name, month, self._before, after, PAGE)
            yield from page
            if len(page) < PAGE:
                return
            after = page[-1].name

    def _total(self, enough: int) -> int:
        with self.sweep.job_state.read() as tx:
            return archives.count_items(tx, self.sweep.job.name)

    def _owns(self, month: str) -> bool:
        return self.sweep.run.part.owns(f"month {month}")

    @cached_property
    def _archive(self) -> Archive:
        return Archive(self.sweep)

    @cached_property
    def _scopes(self) -> dict[str, Scope]:
        if self.sweep.fleet.settings is None:
            return {}
        return {scope.id: scope for scope in self.sweep.fleet.directory.select(excluded_too=True)}

    @cached_property
    def _excluded_scopes(self) -> set[str]:
        if self.sweep.fleet.settings is None:
            return set()
        directory = self.sweep.fleet.directory
        return {scope.id for scope in directory.select(~directory.included, excluded_too=True)}


class _Objects(Batches[int]):
    """A batch is one object. Its keys are its items' places, so the guard is charged for each."""

    size = 1
    obeys_holds = True

    def __init__(self, expiry: Expiry, entries: Iterator[Entry]) -> None:
        self.what, self.per_pause = expiry.what, expiry.sweep.job.settings.batch
        self._expiry = expiry
        self._entries = (entry for entry in entries if not expiry.why_kept(entry))

    def page(self, after: Any, size: int) -> tuple[Sequence[int], Any]:
        entry = after or next(self._entries, None)
        if entry is None:
            return (), None
        self._entry: Entry = entry
        return range(_size(entry)), next(self._entries, None)

    def prepare(self, keys: Sequence[int]) -> Sequence[int]:
        return () if self._expiry.why_kept(self._entry) else keys  # as for a new hold

    def change(self, keys: Sequence[int]) -> int:
        if len(keys) < _size(self._entry):  # the guard allows only a part of it
            return 0
        self._expiry.expire(self._entry)
        return len(keys)

    def line(self, unit: Unit | None) -> Line:
        return self._expiry.line(self._entry)

    def count_unchanged(self, keys: Sequence[int]) -> int:
        return len(keys)

    def report_failure(self, key: int, error: Exception) -> None:
        raise error


def _unit(month: str) -> Unit:
    return Unit(id=f"expiry of {month}", target=month)


def _size(entry: Entry) -> int:
    return entry.items or 1


@contextmanager
def _failing_alone() -> Iterator[None]:
    """Let a sink's refusal fail one month, and not the pass."""
    try:
        yield
    except (StateDown, LeaseLost):
        raise
    except PassFailed as error:
        raise SweeperError(str(error)) from None

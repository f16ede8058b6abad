"""Finds a subject in another job's archive, and rewrites the objects that hold it."""

import secrets
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial

import msgspec

from sweeper.engine.borrowing import borrowing
from sweeper.engine.context import Pass
from sweeper.engine.job import Job
from sweeper.engine.legal_holds import accounted_for
from sweeper.errors import Mistake, describe, suggest
from sweeper.fleet.units import Unit
from sweeper.plain import LONGEST_LIST
from sweeper.sinks import MissingObject
from sweeper.state.archives import Entry
from sweeper.state.audit import Line
from sweeper.toolkit.archive.catalog import Damaged
from sweeper.toolkit.archive.places import Place, places_in
from sweeper.toolkit.archive.protection import unprotect
from sweeper.toolkit.archive.rewriter import Rewriter
from sweeper.toolkit.archive.subjects import Sifted, Subject, Tombstone, Wanted, hashed
from sweeper.toolkit.archive.tombstones import Tombstones


class Traces(msgspec.Struct):
    """What one job's archive held of a subject. It has none of the subject's values."""

    objects: int = 0
    items: int = 0  # rows or files. A row's children go with it, and are not counted
    left: int = 0  # of those, the ones that are still there
    held: int = 0  # of those, the ones that a legal hold keeps
    problems: list[str] = []  # why some objects could not be searched or changed
    unreached: list[str] = []  # copies that Sweeper can neither see nor remove

    @property
    def is_clean(self) -> bool:
        """Whether nothing of the subject is left in the archive."""
        return not (self.left or self.problems)


def search_archive(sweep: Pass, job: str, subject: Subject) -> Traces:
    """Count what the job's archive holds of the subject, and change nothing."""
    return _go_through(sweep, job, subject, removes=False)


def scrub_archive(sweep: Pass, job: str, subject: Subject) -> Traces:
    """Remove the subject from the job's archive, or in a plan count it. It may be repeated."""
    return _go_through(sweep, job, subject, removes=not sweep.plan)


def archiving_job(asking: Job, name: str) -> Job:
    """The job of that name. Raises unless it has an archive."""
    if (job := asking.configured.get(name)) is None:
        raise Mistake(f"there is no job {name!r}{suggest(name, asking.configured)}")
    if job.archive is None:
        raise Mistake(f"{name} has no archive")
    return job


def _go_through(sweep: Pass, name: str, subject: Subject, *, removes: bool) -> Traces:
    job = archiving_job(sweep.job, name)
    if not (subject.columns or subject.tenant_id):
        raise Mistake("a subject needs columns, or else a tenant")
    if subject.columns and job.sift is None:
        raise Mistake(f"the archive of {name} has no columns in which to find a subject")
    opened: AbstractContextManager[Pass] = (
        borrowing(sweep, job) if removes else sweep.as_plan_of(job)
    )
    # A search that the budget cut short would begin again in each pass, and never end.
    with sweep.legal_holds.binding(), opened as view, sweep.outside_budget():
        return _Scrub(sweep, view, subject, removes).run()


class _Scrub:
    """One reading of an archive. `view` is the pass as one of the archiving job."""

    def __init__(self, sweep: Pass, view: Pass, subject: Subject, removes: bool) -> None:
        self._sweep, self._view, self._subject, self._removes = sweep, view, subject, removes
        self._archive = Rewriter(view)
        self._tombstones = Tombstones(view, self._archive)
        self._tombstone = self._describe(subject)
        self._wanted = Wanted([self._tombstone])
        self._traces = Traces()

    def run(self) -> Traces:
        archive, traces = self._archive, self._traces
        for entry in archive.every_entry():
            self._sweep.checkpoint()
            if any(map(self._tombstone.includes, places_in(entry))):
                with self._failing_alone(entry):
                    self._visit(entry)
        if self._removes:
            for month in sorted(archive.expiring.all()):  # those of a pass that died too
                archive.tidy(month)
            if not traces.left and archive.job.sift:
                self._tombstones.add(self._tombstone)
        if archive.folder is None:
            traces.unreached.append(
                f"old versions of the objects in {archive.sink}, if it has versioning or soft"
                " delete"
            )
        return traces

    def _visit(self, entry: Entry) -> None:
        sifted, found = self._sift(entry)
        if sifted and sifted.doubt:
            self._add_problem(entry, sifted.doubt)
        if not found:
            return
        traces, count = self._traces, found.total()
        traces.objects += 1
        traces.items += count
        traces.left += count
        if self._archive.is_foreign(entry):
            self._add_problem(entry, "another installation may have written it, so it stays")
        elif self._is_held(sifted, found):
            traces.held += count
        elif self._removes and self._remove(entry, sifted, found):
            traces.left -= count

    def _sift(self, entry: Entry) -> tuple[Sifted | None, Counter[Place]]:
        """What the object holds of the subject. With no `Sifted`, it goes whole if at all."""
        job, place = self._view.job, Place(entry.store or "", None, entry.scope_id)
        read = partial(self._archive.read, entry)
        if job.sift is None:
            return None, self._as_a_whole(entry)
        try:
            sifted = job.sift(self._view, job.settings, read, self._wanted)
        except (Damaged, MissingObject) as error:
            if isinstance(error, MissingObject) and not entry.verified:  # it was never written
                return None, Counter()
            if entry.is_void or (isinstance(error, Damaged) and self._wanted.owns(place)):
                # Nobody else has anything to lose in it.
                return None, Counter({place: entry.items or 1})
            raise
        return sifted, sifted.found

    def _as_a_whole(self, entry: Entry) -> Counter[Place]:
        """An object that cannot be rewritten is the subject's if its scope is."""
        archive, scope = self._archive, entry.scope_id
        if entry.store is None and archive.job.unpack:  # it has no receipt, and the state is lost
            scope = next(iter(archive.job.unpack(archive.read(entry)))).get("scope_id")
        if scope is None:
            self._add_problem(entry, "it does not say whose it is")
        if not self._wanted.owns(place := Place("", None, scope)):
            return Counter()
        if not (entry.is_void or archive.sink.has(entry.name)):  # as if a volume is not mounted
            raise MissingObject(f"it is missing from {archive.sink}")
        return Counter({place: entry.items or 1})

    def _remove(self, entry: Entry, sifted: Sifted | None, found: Counter[Place]) -> bool:
        sweep, lines = self._sweep, Counter[Line]()
        what = f"archive of {self._view.job.name}"
        for (_, tenant, scope), count in found.items():
            lines[Line(what, "deleted", tenant or self._subject.tenant_id, scope)] += count
        with accounted_for(), sweep.audit.batch(lines) as changes:
            changes.bounds = Counter()
            if not sweep.may_destroy():
                return False
            if self._is_held(sifted, found):
                self._traces.held += found.total()
                return False
            changes.bounds = lines
            if sifted:
                unprotect(self._view, entry.store, sifted.keys)
            self._archive.replace(entry, sifted)
            changes.bounds, changes.exact = Counter(), lines
        sweep.advanced = True
        return True

    def _is_held(self, sifted: Sifted | None, found: Counter[Place]) -> bool:
        """Whether a legal hold covers any of these items, or may."""
        holds, subject = self._sweep.legal_holds, self._subject
        for place in {*found, *(sifted.going if sifted else ())}:
            tenant, scope = place.tenant_id or subject.tenant_id, place.scope_id or subject.scope_id
            owner = Unit(id="archived", tenant_id=tenant, scope_id=scope)
            if holds.bind(owner) or holds.doubt(owner):
                return True
        return False

    def _describe(self, subject: Subject) -> Tombstone:
        store = subject.store
        salt = next((each.salt for each in self._tombstones.all.values()), secrets.token_hex(16))
        scope = subject.scope_id or (store and store.scope_id)
        hash_of = partial(hashed, salt)
        return Tombstone(
            until=self._sweep.now(),
            salt=salt,
            hashes=sorted({hash_of(value) for value in subject.values if value is not None}),
            columns=sorted(name.lower() for name in subject.columns),
            table=subject.table,
            stores=sorted(map(hash_of, store.names)) if store and not store.sole else None,
            scope=hash_of(scope) if scope else None,
            tenant=hash_of(subject.tenant_id) if subject.tenant_id else None,
            tenant_scopes=sorted(map(hash_of, self._scopes_of(subject.tenant_id))),
            tenant_column=self._sweep.job.tenant_column,
        )

    def _scopes_of(self, tenant: str | None) -> list[str]:
        fleet = self._sweep.fleet if self._sweep.fleet.settings else self._view.fleet
        if not (tenant and fleet.settings and "tenant_id" in fleet.directory.scopes):
            return []
        its_own = fleet.directory.scopes.text_among("tenant_id", [tenant])
        return [scope.id for scope in fleet.directory.select(its_own, excluded_too=True)]

    @contextmanager
    def _failing_alone(self, entry: Entry) -> Iterator[None]:
        try:
            yield
        except (Damaged, MissingObject) as error:
            day = entry.name.rpartition("/")[0] + "/"
            if entry.name not in self._archive.expired(day):  # as it may have, during a search
                self._add_problem(entry, describe(error))

    def _add_problem(self, entry: Entry, text: str) -> None:
        if len(self._traces.problems) < LONGEST_LIST:
            self._traces.problems.append(text if entry.name in text else f"{entry.name}: {text}")

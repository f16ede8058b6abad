"""Erases one subject at a time, on request, from the database and from archives."""

from collections.abc import Iterator
from functools import partial

from sweeper import (
    NOBODY,
    Checkup,
    Kind,
    Pass,
    PassFailed,
    Store,
    Subject,
    SweeperError,
    Task,
    archiving_job,
    guarded,
    relations,
    scrub_archive,
    search_archive,
    unguarded,
)

from .archives import Archives
from .eraser import Eraser
from .layout import Layout
from .live import HELD, Live
from .matching import matching
from .request import Request, unpack
from .settings import ArchiveCounts, Erased, Receipt, Settings

_BEYOND_REACH = ["backups and other copies of the database", "events that have been shipped"]


class Erasure:
    """One pass over the pending requests."""

    def __init__(self, sweep: Pass, settings: Settings, requests: list[Request]) -> None:
        self._sweep, self._settings, self._requests = sweep, settings, requests
        self._archives = Archives(sweep, settings)
        self._live = Live(sweep, settings, self._archives, requests)

    def run(self) -> None:
        sweep = self._sweep
        guarded(sweep, self._live)
        sweep.stopping.check(budget=False)
        if not sweep.plan:
            for eraser in self._live.erasers.values():
                self._clear(eraser)
        for request in self._requests:
            try:
                if request.is_active and sweep.plan:
                    self._plan(request)
                elif request.is_active:
                    self._finish(request)
            except PassFailed:
                raise
            except SweeperError as error:
                request.fail(error)

    def _plan(self, request: Request) -> None:
        for found in self._live.found:
            eraser = found.eraser
            if found.request is request and found.keys:
                request.receipt.add(eraser.count(found.keys))
                if obstacle := eraser.database.read(partial(eraser.obstacle, keys=found.keys)):
                    request.fail(SweeperError(obstacle))
        request.receipt.add(Receipt(unreached=list(self._unreached(request))))
        self._scrub(request)

    def _clear(self, eraser: Eraser) -> None:
        """Remove the traces that a store keeps of its deleted rows, once for all requests."""
        parts = [(r, r.progress.parts.get(eraser.store.id)) for r in self._requests]
        owed = [(r, part) for r, part in parts if part and part.is_deleted and not part.is_cleared]
        if not owed:
            return
        database = eraser.database
        try:
            with unguarded(self._sweep, "the rows are already deleted", NOBODY):
                left = database.dialect.traces.clear(database, eraser.tables, self._settings.vacuum)
        except PassFailed:
            raise
        except SweeperError as error:
            for request, _ in owed:
                request.fail(error)
            return
        for request, part in owed:
            part.is_cleared = True
            request.receipt.add(Receipt(unreached=left))

    def _finish(self, request: Request) -> None:
        """Scrub the archives, and end the request if nothing of the subject is left."""
        sweep = self._sweep
        if left := [id for id, part in request.progress.parts.items() if not part.is_cleared]:
            if left[0] not in self._live.erasers:
                raise SweeperError(f"the store {left[0]} is no longer among the job's")
            if sweep.spares(self._live.erasers[left[0]].store):
                request.hold(HELD)
            elif sweep.guard.blocked:
                request.reason = sweep.guard.blocked
            else:
                request.reason, sweep.more = f"rows of the subject are left in {left[0]}", True
            return
        self._scrub(request)
        if request.is_active:
            self._verify(request)
            request.receipt.add(Receipt(unreached=list(self._unreached(request))))
            request.end()
            sweep.report.add("erased")

    def _verify(self, request: Request) -> None:
        """Raise if the database has the subject again, as after a restore before the scrub."""
        progress = request.progress
        stores = self._live.stores_of(request) if progress.archived else []
        owners = {store.id: progress.archived for store in stores}
        for id, own in (owners | {id: part.owners for id, part in progress.parts.items()}).items():
            eraser = self._live.erasers[id]
            root, keys = eraser.root, [unpack(owner.key) for owner in own if owner.key]
            # The table's key alone proves nothing, since a new row may have been given it.
            is_telling = any(root.column(name) not in root.key for name in request.key)
            same = matching(eraser.database, root, request.key)
            if keys and is_telling and id in progress.parts and same.among(keys).count():
                progress.parts[id].is_deleted = progress.parts[id].is_cleared = False
                raise SweeperError(f"the subject's row is back in {root}; the next pass erases it")
            if link := eraser.orphans(keys):
                raise SweeperError(
                    f"rows of {link} have the subject's key, but no parent; erase them by hand"
                )
            if id in progress.parts and (table := eraser.still_sampled(request.key)):
                progress.parts[id].is_cleared = False
                raise SweeperError(
                    f"the statistics of {table} still hold the subject's key; have its owner"
                    " ANALYZE it while it has rows, or run this job as a superuser"
                )

    def _scrub(self, request: Request) -> None:
        sweep = self._sweep
        for job, subject in self._subjects(request):
            # If the scrub does not return, what it has removed is never counted.
            before = request.receipt.archives.get(job, ArchiveCounts())
            request.receipt.add(Receipt(archives={job: ArchiveCounts(exact=False)}))
            request.save()
            traces = scrub_archive(sweep, job, subject)
            request.receipt.archives[job] = before
            removed = traces.items if sweep.plan else traces.items - traces.left
            counts = ArchiveCounts(traces.objects if removed else 0, removed)
            request.receipt.add(Receipt(archives={job: counts}, unreached=traces.unreached))
            request.save()
            if not sweep.plan and traces.items and traces.is_clean:
                traces = search_archive(sweep, job, subject)
            if traces.problems:
                request.fail(SweeperError(f"in the archive of {job}, {traces.problems[0]}"))
            elif traces.held:
                request.hold(f"a legal hold covers the subject's rows in the archive of {job}")
            elif traces.left and not sweep.plan:
                request.fail(SweeperError(f"rows of the subject are left in the archive of {job}"))

    def _subjects(self, request: Request) -> Iterator[tuple[str, Subject]]:
        erasers, progress = self._live.erasers, request.progress
        for id, part in progress.parts.items():
            if id not in erasers:
                raise SweeperError(f"the store {id} is no longer among the job's")
            yield from self._archives.subjects(erasers[id], erasers[id].store, part.owners, None)
        if progress.archived:
            first, *others = self._live.stores_of(request)
            store = None if others else first
            yield from self._archives.subjects(
                erasers[first.id], store, progress.archived, request.scope
            )

    def _unreached(self, request: Request) -> Iterator[str]:
        for id in request.progress.parts or [self._live.stores_of(request)[0].id]:
            eraser = self._live.erasers[id]
            yield from self._archives.unlisted(eraser)
            for mask in eraser.masks:
                if request.progress.archived and not all(map(eraser.mask_sets, mask.links)):
                    yield f"any rows of {mask.table.info.name} that outlived the subject's unmasked"
            for table in eraser.tables:  # a history table may be filled by any write
                for trigger in relations.triggers(eraser.database, table.info):
                    yield f"any copy that the trigger {trigger} on {table.info.name} makes"
        if (fleet := self._sweep.fleet.settings) and fleet.where:
            yield "the scopes that `where` under [fleet] leaves out"
        yield from _BEYOND_REACH


def run(sweep: Pass, settings: Settings, report: Erased) -> None:
    if sweep.run.narrowed or sweep.run.shards > 1:
        sweep.note("a request is for all stores together, so only a whole pass works on it")
        return
    requests = [Request(sweep, task) for task in Task.pending(sweep)]
    try:
        if requests:
            Erasure(sweep, settings, requests).run()
        else:
            guarded(sweep)  # which ends an approval that is no longer needed
    finally:
        _summarize(requests, report)
    for request in requests:
        if not request.has_ended:
            request.save()
        if request.is_held and sweep.plan:
            sweep.warn(f"a real pass would be held: {request.reason}")
        elif request.is_held and not sweep.run.error_count:
            Task.hold(sweep, f"request {request.task.id} waits: {request.reason}")


def _summarize(requests: list[Request], report: Erased) -> None:
    total, pending = Receipt(), [request.task for request in requests if not request.has_ended]
    for request in requests:
        total.add(request.receipt)
    report.tables, report.archives, report.unreached = total.tables, total.archives, total.unreached
    report.backlog, report.complete = len(pending), not pending
    report.oldest = min((task.requested_at for task in pending), default=None)


def check(checkup: Checkup, settings: Settings) -> None:
    def look(store: Store) -> None:
        layout = Layout(settings, store, checkup.fleet.settings)
        for table in layout.tables:
            checkup.may(store.database, table, "SELECT")
        for table in layout.family.members:
            checkup.may(store.database, table, "DELETE")
        for mask in layout.masks:
            checkup.may(store.database, mask.table, "UPDATE", *mask.values)
        for link in layout.family.unlinks:
            cleared = [column.name for column in layout.family.cleared(link)]
            checkup.may(store.database, link.child, "UPDATE", *cleared)

    for name in settings.archives:
        with checkup.trying("correct `archives`"):
            archiving_job(checkup.job, name)
    checkup.each_store(look)


def _describe(settings: Settings) -> str:
    archives = ", and from archives" if settings.archives else ""
    return f"On request, erases one subject from {settings.table} and related tables{archives}."


kind = Kind(Settings, Erased, run, check=check, command="erase", describe=_describe)

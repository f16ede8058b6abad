"""The guarded change that erases the subjects' live rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import sqlalchemy as sa

from sweeper import (
    Change,
    Chosen,
    Family,
    Key,
    Lines,
    Mistake,
    Pass,
    PassFailed,
    RowBatches,
    Rows,
    Store,
    SweeperError,
    Table,
    Tally,
    Unit,
    census,
    search_archive,
    tally_children,
    tally_rows,
)

from .archives import Archives
from .eraser import Eraser
from .matching import matching
from .request import Owner, Part, Request, digest, unpack
from .settings import Settings

HELD = "a legal hold or a pause covers the subject's rows"


@dataclass
class Found:
    """A subject's rows in one store."""

    request: Request
    eraser: Eraser
    rows: Rows
    keys: list[Key]
    owners: list[Owner]

    @property
    def part(self) -> Part:
        return self.request.progress.parts[self.eraser.store.id]


class Live(Change[Store]):
    """Finds each request's subject in all stores, and only then erases it from any."""

    def __init__(
        self, sweep: Pass, settings: Settings, archives: Archives, requests: list[Request]
    ) -> None:
        super().__init__(sweep, sweep.guard.as_of)
        self._settings, self._archives, self._requests = settings, archives, requests
        self.stores = sweep.fleet.stores()
        self._stores_of = {request: self._choose_stores(request) for request in requests}
        self.erasers: dict[str, Eraser] = {}  # by the store's id
        self.found: list[Found] = []

    def count(self) -> list[Tally]:
        sweep, archived = self.sweep, 0
        surveys = census(sweep, self.stores, self._survey).own
        for store in self.stores:  # a held store is read too, or any hold would stop all requests
            if store.id not in surveys and sweep.spares(store):
                with sweep.carrying_on(store.id):
                    surveys[store.id] = self._survey(store)
        sweep.stopping.check(budget=False)
        for request in self._requests:
            unread = [id for id in self._stores_of[request] if id not in surveys]
            own = [each for found in surveys.values() for each in found if each.request is request]
            if unread and request.is_active:
                request.fail(SweeperError(f"the store {unread[0]} could not be searched"))
            if request.is_active:
                archived += self._resolve(request, own)
            self.found += own if request.is_active else []
        return [*self._tallies(), _archived_tally(archived)]

    def units(self) -> list[Store]:
        with_rows = {each.eraser.store.id for each in self.found if each.keys}
        return [store for store in self.stores if store.id in with_rows]

    def batches(self, unit: Store) -> Iterator[RowBatches]:
        for each in self.found:
            if each.eraser.store.id == unit.id and each.keys and each.request.is_active:
                yield _Subject(self.sweep, each)

    def stores_of(self, request: Request) -> list[Store]:
        return list(self._stores_of[request].values())

    def _choose_stores(self, request: Request) -> dict[str, Store]:
        fleet, scope = self.sweep.fleet, request.scope
        if scope and not fleet.settings:
            request.refuse("this job has no scopes; give the tenant's column as a --key")
            return {}
        chosen = {s.id: s for s in self.stores if not scope or scope in fleet.residents(s)}
        if not chosen:
            request.refuse("the directory has no such scope with a store")
        return chosen

    def _survey(self, store: Store) -> list[Found]:
        eraser = Eraser(self.sweep, self._settings, store)
        self.erasers[store.id], found = eraser, []
        for request in self._requests:
            part = request.progress.parts.get(store.id)
            if store.id in self._stores_of[request] and not (part and part.is_deleted):
                try:
                    found += self._find(request, eraser, part)
                except Mistake as mistake:
                    with self.sweep.lock:
                        if request.is_active:
                            request.refuse(str(mistake))
                except PassFailed:
                    raise
                except SweeperError as error:
                    request.fail(error)
        return found

    def _find(self, request: Request, eraser: Eraser, part: Part | None) -> list[Found]:
        """The rows that match, and those that did in an earlier pass."""
        root, store = eraser.root, eraser.store
        key = request.key | (
            {"scope_id": request.scope} if request.scope and not store.scope else {}
        )
        try:
            root.require(*key)
        except SweeperError as error:
            raise Mistake(str(error)) from None
        rows = replace(matching(store.database, root, key), store=store)
        if known := [unpack(owner.key) for owner in (part.owners if part else ()) if owner.key]:
            rows = replace(rows, condition=rows.condition | root.among(root.key, known))
        if not (count := rows.count()) and not part:
            return []
        if count > request.most_rows:
            raise Mistake(_too_many(count, eraser))
        keys = rows.page(None, count + 1)[0]
        if len(keys) < count:
            raise SweeperError(f"the subject's row of {root} has NULL in its key")
        return [Found(request, eraser, rows, keys, self._archives.owners(eraser, rows))]

    def _resolve(self, request: Request, found: list[Found]) -> int:
        """Decide whether the request goes ahead. Return its rows if they are only in archives."""
        parts = request.progress.parts
        count = sum(len(each.keys) for each in found)
        count += sum(len(part.owners) for part in parts.values() if part.is_deleted)
        if count > request.most_rows:
            request.refuse(_too_many(count, found[0].eraser))
        elif not (found or parts):
            return self._resolve_archived(request)
        if not request.is_active:
            return 0
        for each in found:
            part = parts.setdefault(each.eraser.store.id, Part([]))
            self._recover(each, part)
            part.owners += [owner for owner in each.owners if owner not in part.owners]
            for line in each.eraser.deleter.audit.count(each.rows.condition):
                request.task.concerns(line.tenant_id, line.scope_id)
            if each.keys and each.eraser.is_spared(each.keys):
                request.hold(HELD)
        request.save()
        return 0

    def _recover(self, found: Found, part: Part) -> None:
        """Settle a delete that a kill left in doubt."""
        if part.attempt and not found.keys:
            found.request.receipt.add(part.attempt[0])
        elif part.attempt and part.attempt[1] != digest(found.rows):
            found.owners = []
            found.request.fail(
                SweeperError(
                    "a pass died while it erased the subject, and the row with its key has changed"
                    " since, so it may be someone else's; check it, cancel this and ask again"
                )
            )
            return
        part.attempt, part.is_deleted = None, not found.keys

    def _resolve_archived(self, request: Request) -> int:
        """A key that matches no live row is a subject's only if some archive has it."""
        stores = self.stores_of(request)
        eraser = self.erasers[stores[0].id]
        owners = request.progress.archived or self._archives.owners_by_key(eraser, request)
        if owners and len(stores) > 1 and all(map(str.isdigit, request.key.values())):
            request.refuse("no live row has the key, and a number differs by store; give --scope")
            return 0
        store = stores[0] if len(stores) == 1 else None
        subjects = self._archives.subjects(eraser, store, owners, request.scope)
        found = [search_archive(self.sweep, job, subject) for job, subject in subjects]
        if (rows := sum(each.items for each in found)) or request.progress.archived:
            request.progress.archived = owners
            request.save()
        elif problems := [problem for each in found for problem in each.problems]:
            request.fail(SweeperError(problems[0]))
        else:
            reason = f"no row of {eraser.root} has that key"
            if owners:
                reason += ", and no archive has"
            elif self._settings.archives:
                key = " and ".join(column.name for column in eraser.root.key)
                reason += f"; for a subject that is only in archives, give its {key}"
            request.refuse(f"nothing was erased: {reason}")
        return rows

    def _tallies(self) -> list[Tally]:
        """One for the subject's table, and one for each of its children."""
        by_store: dict[str, list[Found]] = {}
        for each in self.found:
            if each.keys:
                by_store.setdefault(each.eraser.store.id, []).append(each)
        roots = []
        children: dict[str, list[tuple[Family, Rows, Table]]] = {}
        for first, *others in by_store.values():
            either = sa.or_(first.rows.condition, *(each.rows.condition for each in others))
            rows, family = replace(first.rows, condition=either), first.eraser.family
            roots.append((rows, rows.count()))
            for child in family.children:
                children.setdefault(family.name(child), []).append((family, rows, child))
        theirs = [tally_children(self.sweep, f"rows of {n}", each) for n, each in children.items()]
        return [replace(it, by_age=False) for it in (tally_rows(self.sweep, roots), *theirs)]


class _Subject(RowBatches):
    """One subject's rows in a store, which are one batch."""

    def __init__(self, sweep: Pass, found: Found) -> None:
        size, deleter = len(found.keys) + 1, found.eraser.deleter
        super().__init__(sweep, found.rows, self._erase, size=size, isolated=(), deleter=deleter)
        self._found = found

    def affected(self, unit: Unit | None, keys: Sequence[Key]) -> Lines:
        return self._found.eraser.affected(keys)

    def prepare(self, keys: Sequence[Key]) -> Sequence[Key]:
        if self._found.eraser.is_spared(keys):
            self._found.request.hold(HELD)
            keys = []
        return super().prepare([key for key in keys if key in self._found.keys])

    def _erase(self, batch: Chosen) -> int:
        request, eraser, part = self._found.request, self._found.eraser, self._found.part
        try:
            part.attempt = eraser.count(batch.keys), digest(self._found.rows)
            request.save()
            counts = eraser.erase(batch, batch.keys)
        except PassFailed:
            raise
        except SweeperError as error:
            request.fail(error)
            if batch.count():  # else the commit's answer was lost, and the next pass settles it
                part.attempt = None
            return 0
        with self.sweep.lock:
            request.receipt.add(eraser.receipt(counts))
            part.attempt = None
        self.sweep.report.add("deleted", counts[eraser.root, "deleted"])
        part.is_deleted = not self._found.rows.count()
        request.save()
        return counts[eraser.root, "deleted"]


def _archived_tally(rows: int) -> Tally:
    """No share is too much for these, but `max_rows` and `approval.always` bind them."""
    return Tally("archived rows", rows, lambda enough: enough, dependent=True, in_archive=True)


def _too_many(count: int, eraser: Eraser) -> str:
    return (
        f"the key matches at least {count} rows of {eraser.root}; narrow it with another --key or"
        " with --scope, or give --rows N if they are all one subject's"
    )

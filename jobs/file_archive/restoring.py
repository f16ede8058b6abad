"""Restores files, on request or because their owner has reopened."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime, timedelta

from msgspec.structs import replace

from sweeper import (
    Archive,
    Damaged,
    Entry,
    Line,
    MissingObject,
    Mistake,
    Pass,
    PassFailed,
    Restored,
    Selection,
    SweeperError,
    instant,
    protect,
)

from . import objects
from .limits import Limits
from .moving import labels
from .owners import Owner, Owners
from .settings import Settings

BETWEEN_TRIES = timedelta(hours=6)
# Memos, by owner: since when its files have been moved as closed, when its restore may be tried
# again, and when the newest of those files that has expired was moved.
CLOSED_SINCE, RETRY, EXPIRED_UNTIL = "away", "retry", "expired"


class Restorer:
    """Restores archived files. It never overwrites a file."""

    def __init__(
        self, sweep: Pass, settings: Settings, archive: Archive, limits: Limits, report: Restored
    ) -> None:
        self._sweep = sweep
        self._archive = archive
        self._limits = limits
        self._report = report
        self._retain = settings.retain

    def copies(self, selection: Selection) -> dict[str, list[Entry]]:
        """By owner, the newest selected copy of each file."""
        newest: dict[str, dict[str, Entry]] = defaultdict(dict)
        for entry in self._archive.entries(selection):
            try:
                if not entry.labels:
                    header, _ = objects.read(self._archive.read(entry))
                    entry = replace(entry, labels=labels(header), scope_id=header.scope_id)
            except (Damaged, MissingObject) as error:
                self._fail(entry.name, error)
            else:
                if selection.matches(entry, {}):
                    newest[entry.labels["owner"]].setdefault(entry.labels["path"], entry)
        return {owner: list(files.values()) for owner, files in newest.items()}

    def restore(self, owner: Owner, entries: Iterable[Entry]) -> bool:
        """Restore an owner's files, each failing alone. Return True if none failed."""
        all_restored = True
        for entry in entries:
            self._sweep.stopping.check(budget=False)
            name = f"{entry.labels['path']} of {owner.id}"
            try:
                result = self._restore(owner, entry)
            except (SweeperError, OSError) as error:
                if isinstance(error, PassFailed) and not isinstance(error, Damaged | MissingObject):
                    raise
                self._fail(name, error)
                all_restored = False
                continue
            self._report.add(result)
            if result == "differing":
                self._sweep.warn(f"{name} was not restored: another file has its place")
            if result == "restored":
                self._report.add("restorable")
                self._sweep.checkpoint()
        return all_restored

    def reopen(self, owners: list[Owner], closed_since: Mapping[str, str]) -> None:
        """Bring back what was moved since each owner closed."""
        retry, alarm = self._sweep.memo(RETRY), self._sweep.alarm("restore")
        waits = retry.all()
        due = [owner for owner in owners if self._is_due(owner, waits.get(owner.id))]
        since = {owner.id: datetime.fromisoformat(closed_since[owner.id]) for owner in due}
        copies = self.copies(Selection(since=min(since.values()))) if due else {}
        for owner in due:
            entries = [e for e in copies.get(owner.id, []) if e.archived_at >= since[owner.id]]
            if self.restore(owner, entries):
                self._report_expired(owner)
                self._sweep.memo(CLOSED_SINCE).remove([owner.id])
                self._sweep.memo(EXPIRED_UNTIL).remove([owner.id])
                retry.remove([owner.id])
                alarm.clear(owner.id, f"the files of {owner.id} are back")
            else:
                alarm.sound(owner.id, f"{owner.id} has reopened, but not all its files came back")
                retry.put({owner.id: instant(self._sweep.now() + BETWEEN_TRIES)})

    def _report_expired(self, owner: Owner) -> None:
        if until := self._sweep.memo(EXPIRED_UNTIL).get(owner.id):
            lost = f"it has reopened, but its files that were moved up to {until} have expired"
            self._sweep.units.add_error(owner.id, SweeperError(lost))

    def _is_due(self, owner: Owner, retry_at: str | None) -> bool:
        sweep = self._sweep
        if retry_at and datetime.fromisoformat(retry_at) > sweep.now() and not sweep.run.scope:
            waiting = SweeperError(f"its restore failed, and is tried again at {retry_at}")
            sweep.units.add_error(owner.id, waiting)
            return False
        return True

    def _restore(self, owner: Owner, entry: Entry) -> str:
        """Restore one file, and return the name of the report's field that counts it."""
        if owner.problem:
            raise SweeperError(owner.problem)
        header, content = objects.read(self._archive.read(entry))
        if labels(header) != entry.labels:
            raise Damaged(f"{entry.name} holds another file")
        with suppress(FileNotFoundError), owner.tree.locate(header.path) as location:
            if location.stat():
                return "present" if location.has_content(content) else "differing"
        if self._sweep.plan:
            deque(content, maxlen=0)
            return "restorable"
        self._sweep.permit()
        with self._limits.reserve(owner.tree.root / header.path.parent, header.size):
            until = protect(self._sweep, owner.id, [entry.labels["path"]], self._retain)
            lines = Counter([Line("files", "restored", owner.tenant_id, owner.scope_id)])
            with (
                owner.tree.locate(header.path, create=header) as location,
                self._sweep.audit.batch(lines) as changes,
            ):
                try:
                    if not location.create(header, self._limits.throttled(content)):
                        return "differing"
                except BaseException:
                    if location.stat():
                        changes.record(lines, exact=False)
                    raise
                changes.record(lines)
        self._report.protected_until = until
        return "restored"

    def _fail(self, what: str, error: Exception) -> None:
        self._report.add("failed")
        self._sweep.units.add_error(what, error)


def restore(sweep: Pass, settings: Settings, selection: Selection, report: Restored) -> None:
    if selection.into:
        raise Mistake("files go back to their folder, so --into does not apply")
    if unknown := selection.keys.keys() - {"owner", "path"}:
        raise Mistake(f"files are chosen by `path` or `owner`, not by {min(unknown)!r}")
    owners = Owners(sweep, settings)
    limits = Limits(sweep, settings)
    restorer = Restorer(sweep, settings, Archive(sweep), limits, report)
    copies = restorer.copies(selection)
    matched = {key for own in copies.values() for e in own for key in selection.matched_keys(e, {})}
    selection.report_missing_keys(sweep, matched)
    for name, entries in copies.items():
        if restorer.restore(owners.named(name), entries):
            sweep.memo(RETRY).remove([name])
    limits.clear_incidents()


def unpack(chunks: Iterator[bytes]) -> Iterator[Mapping[str, str | None]]:
    header, content = objects.read(chunks)
    deque(content, maxlen=0)
    yield {**labels(header), "scope_id": header.scope_id}

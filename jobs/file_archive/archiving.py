"""One pass: recover from a crash, bring back reopened owners' files, and move the old ones."""

import os
import stat
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath

from sweeper import (
    NOBODY,
    Archive,
    Change,
    Line,
    OneByOne,
    Pass,
    PassFailed,
    Restored,
    Size,
    SweeperError,
    Tally,
    guarded,
    instant,
    protected,
    unguarded,
)

from .expiry import FileExpiry
from .limits import Limits, NoRoom, remove_stale_files
from .moving import Changed, Mover
from .owners import Owner, Owners
from .restoring import CLOSED_SINCE, Restorer
from .settings import Moved, Settings
from .tree import PARTIAL, printable

Found = tuple[PurePosixPath, os.stat_result]


class Archiving(Change[Owner]):
    """Moves each closed owner's old files to the sink."""

    def __init__(self, sweep: Pass, settings: Settings, report: Moved) -> None:
        super().__init__(sweep, settings.retain.before(sweep.guard.as_of))
        report.cutoff = self.cutoff
        self._settings = settings
        self._report = report
        self._owners = Owners(sweep, settings)
        self._archive = Archive(sweep)
        self._limits = Limits(sweep, settings)
        self._mover = Mover(sweep, self._archive, self._limits)
        self._closed_since = sweep.memo(CLOSED_SINCE)
        self._eligible: Counter[str] = Counter()  # by owner
        self._files: Counter[str] = Counter()
        self._restored: set[tuple[str, str]] = set()  # owner and path

    def run(self) -> None:
        sweep, report = self.sweep, self._report
        self._is_closed, closed_since = self._owners.closed(), self._closed_since.all()
        self._all_owners = self._select(self._owners.all(also=closed_since))
        owners = list(filter(sweep.selects, self._all_owners))
        self._archive.check_manifest()
        self._recover(owners)
        expiry = FileExpiry(sweep, self._settings, self._owners, report)
        expiry.tidy()
        moved = [owner for owner in owners if owner.id in closed_since and owner.has_storage]
        self._reopen([owner for owner in moved if not self._is_closed(owner)], closed_since)

        guarded(sweep, self, expiry)
        for owner in owners:
            if not (owner.problem or self._eligible[owner.id] or sweep.stopped):
                sweep.units.succeed(owner)
        expiry.finish()
        report.backlog = (report.eligible or 0) - report.archived
        self._check_cap()
        self._limits.clear_incidents()
        self._archive.write_manifests()

    def count(self) -> list[Tally]:
        sweep, report = self.sweep, self._report
        self._restored = {(o, path) for o, paths in protected(sweep).items() for path in paths}
        report.files = report.eligible = report.eligible_bytes = report.live_bytes = 0
        elsewhere = Moved()  # other shards' files count for the guard alone
        with sweep.outside_budget():
            for owner in self._all_owners:
                if not (owner.problem or sweep.legal_holds.bind(owner)):
                    sweep.legal_holds.require_known(owner)
                    self._count_files(owner, report if sweep.selects(owner) else elsewhere)
        return [self._tally()]

    def units(self) -> list[Owner]:
        """The owners with files to move, and those with a problem, so that it is reported."""
        covers = self.sweep.guard.covers
        return [o for o in self._all_owners if o.problem or (self._eligible[o.id] and covers(o))]

    def batches(self, unit: Owner) -> Iterator[OneByOne[Found]]:
        if self.sweep.plan:
            return
        if not self._owners.closed()(unit):
            self.sweep.note(f"{unit.id} has reopened, so its files stay")
            return
        if self._settings.closed_sql is not None and self._closed_since.get(unit.id) is None:
            self._closed_since.put({unit.id: instant(self.sweep.started_at)})
        # Walk again, to keep no list of files in memory, and move no more than were counted.
        files = (
            (path, found)
            for path, found in unit.walk(lambda folder, error: None)
            if self._is_old(found) and not self._why_kept(unit, path, found)
        )
        yield OneByOne(
            self.sweep,
            "files",
            islice(files, self._eligible[unit.id]),
            partial(self._move, unit),
            is_unchanged=lambda file: os.path.lexists(unit.tree.root / file[0]),
            on_failure=lambda file, error: self._record_failure(unit.name(file[0]), error),
        )

    def _tally(self) -> Tally:
        """Judge each scope too, but no subfolder or closed owner, which may well go whole."""

        def of(eligible: int, total: int) -> Tally:
            return Tally("files", eligible, lambda _: total, verb="move")

        whole = of(self._eligible.total(), self._files.total())
        if not self._settings.works_on_scopes or self._settings.closed_sql is not None:
            return whole
        parts = {id: of(self._eligible[id], total) for id, total in self._files.items()}
        return replace(whole, parts=parts)

    def _select(self, owners: list[Owner]) -> list[Owner]:
        """The owners that this job works on, in any shard, less those that are paused."""
        self._refuse_overlap({owner.tree.root.resolve() for owner in owners if not owner.problem})
        paused = self.sweep.scope_filter.paused
        chosen = [owner for owner in owners if self.sweep.selects(owner, any_shard=True)]
        self.sweep.guard.uncounted.update(owner.id for owner in chosen if owner.problem)
        return [owner for owner in chosen if owner.scope_id not in paused]

    def _refuse_overlap(self, roots: set[Path]) -> None:
        """A restore needs the sink and the config, so neither may be among what moves."""
        job, sink = self.sweep.job, self._archive.folder
        home, objects = job.folder.resolve(), sink and sink.resolve() / job.name
        for root in roots:
            if home.is_relative_to(root):
                raise PassFailed(f"the folder {root} holds the config, which would be moved too")
            if objects and (objects.is_relative_to(root) or root.is_relative_to(objects)):
                raise PassFailed(f"the sink {sink} and the folder {root} overlap")

    def _recover(self, owners: list[Owner]) -> None:
        """Clean up after a pass that crashed."""
        if not self.sweep.plan:
            remove_stale_files()
        named = {owner.id: owner for owner in owners if not owner.problem}
        for entry in self._archive.without_receipt():
            if owner := named.get(entry.labels["owner"]):
                with self._failing_alone(entry.labels["path"]):
                    self._mover.recover(owner, entry)

    def _reopen(self, owners: list[Owner], closed_since: dict[str, str]) -> None:
        self._report.reopened = len(owners)
        if owners and not self.sweep.plan:
            report = self._report.returned = Restored()
            restorer = Restorer(self.sweep, self._settings, self._archive, self._limits, report)
            restorer.reopen(owners, closed_since)

    def _count_files(self, owner: Owner, report: Moved) -> None:
        sweep, own, closed = self.sweep, report is self._report, self._is_closed(owner)

        def unreadable(folder: PurePosixPath, error: OSError) -> None:
            problem = SweeperError(f"the folder cannot be read: {error.strerror}")
            if own:
                sweep.units.add_error(owner.name(folder), problem)

        for path, found in owner.walk(unreadable):
            sweep.stopping.check(budget=False)
            if PARTIAL.fullmatch(path.name):
                if own:
                    self._remove_partial(owner, path)
                continue
            self._files[owner.id] += 1
            report.add("files")
            report.add("live_bytes", found.st_size)
            if not self._is_old(found):
                continue
            if reason := self._why_kept(owner, path, found) if closed else "open_owner":
                report.kept[reason] = report.kept.get(reason, 0) + 1
            else:
                self._eligible[owner.id] += sweep.guard.covers(owner)
                sweep.more |= own and not sweep.guard.covers(owner)
                report.add("eligible")
                report.add("eligible_bytes", found.st_size)

    def _remove_partial(self, owner: Owner, path: PurePosixPath) -> None:
        """Remove what a restore was writing when it died."""
        if self.sweep.plan:
            return
        with (
            unguarded(self.sweep, "the archive still has the whole file", NOBODY),
            self._failing_alone(owner.name(path)),
            owner.tree.locate(path) as location,
        ):
            location.unlink()

    def _move(self, owner: Owner, file: Found) -> bool:
        path, found = file
        entry = self._mover.move(owner, path, found)
        line = Line("files", "deleted", owner.tenant_id, owner.scope_id)
        self.sweep.audit.record(Counter([line]))
        self._report.add("archived")
        self._report.add("archived_bytes", found.st_size)
        self._report.add("live_bytes", -found.st_size)
        self._archive.write_receipt(entry, kept=[])
        return True

    def _is_old(self, found: os.stat_result) -> bool:
        return found.st_mtime < self.cutoff.timestamp()

    def _why_kept(self, owner: Owner, path: PurePosixPath, found: os.stat_result) -> str | None:
        if stat.S_ISLNK(found.st_mode) or found.st_nlink > 1:
            return "link"
        if not stat.S_ISREG(found.st_mode):
            return "special"
        return "restored" if (owner.id, printable(path)) in self._restored else None

    @contextmanager
    def _failing_alone(self, name: str) -> Iterator[None]:
        """Record a failure with one file, and go on with the others."""
        try:
            yield
        except PassFailed:
            raise
        except (SweeperError, OSError) as error:
            self._record_failure(name, error)

    def _record_failure(self, name: str, error: Exception) -> None:
        if isinstance(error, Changed | FileNotFoundError):
            self._report.add("changed")
        else:
            self._report.add("no_room" if isinstance(error, NoRoom) else "failed")
            self.sweep.units.add_error(name, error)

    def _check_cap(self) -> None:
        cap, live = self._settings.live_cap, self._report.live_bytes or 0
        alarm, shard = self.sweep.alarm("live_cap"), str(self.sweep.run.part)
        if cap is not None and not self.sweep.run.narrowed:
            self._report.over_cap_bytes = max(0, live - cap)
            if live > cap:
                message = f"the live files take {Size(live)}, past the `live_cap` of {cap}"
                self.sweep.warn(message)
                alarm.sound(shard, message)
                return
        if cap is None or (self.sweep.run.whole and not self.sweep.paused_scopes):
            # With no cap, or only one shard, this pass can end every shard's incident.
            alone = cap is None or self.sweep.run.shards == 1
            alarm.clear(None if alone else shard, "the live files are not past a `live_cap`")

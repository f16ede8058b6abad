"""Measures how far a pass has got, and stores that with its report while it runs."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta

from sweeper.engine import report
from sweeper.engine.lease import LeaseKeeper
from sweeper.engine.report import Report
from sweeper.errors import PassFailed
from sweeper.state import runs
from sweeper.state.runs import Progress

_SAVE_EVERY = 1.0  # seconds, so that short passes and small batches cost no extra commits
_STALLED_SAVE_EVERY = 10.0  # when only the rate has changed
_FURTHEST = timedelta(days=36500).total_seconds()


class Meter:
    """A pass's progress, in the items that it expects, or else in its units.

    With neither, or with a single unit, it is the report's `Done` fields, out of an unknown total.
    """

    def __init__(self, keeper: LeaseKeeper, so_far: Report, now: Callable[[], datetime]) -> None:
        self.units_seen = self.units_total = 0
        self._keeper = keeper
        self._report = so_far
        self._now = now
        self._by_units = True
        self._items = 0
        self._items_total: int | None = None
        self._since = self._saved_at = time.monotonic()
        self._saved: object = None
        self._adding, self._saving = threading.Lock(), threading.Lock()

    def expect(self, total: int | None) -> None:
        """Start again with this many items to `add`. With None, go by the report's `Done`."""
        self._by_units, self._items, self._items_total = False, 0, total
        self._since = time.monotonic()

    def expect_units(self) -> None:
        """Start again with the units that are visited from now on."""
        self.expect(None)
        self._by_units, self.units_seen, self.units_total = True, 0, 0

    def add(self, items: int) -> None:
        with self._adding:
            self._items += items

    def read(self, *, finished: bool = False) -> Progress:
        done, total = self._count()
        elapsed = time.monotonic() - self._since
        if not done or elapsed <= 0:
            return Progress(done, total)
        progress = Progress(done, total, float(f"{done / elapsed:.4g}"))
        if total is not None and not finished:
            left = max(0, total - done) * elapsed / done
            progress.finish_at = self._now() + timedelta(seconds=min(left, _FURTHEST))
        return progress

    def save(self) -> None:
        """Store the report and the progress, at most once a second."""
        with self._saving:
            waited = time.monotonic() - self._saved_at
            if waited < _SAVE_EVERY:
                return
            try:
                so_far, progress = report.as_stored(self._report), self.read()
            except RuntimeError:  # another thread added to one of the report's dicts
                return
            figures = so_far, progress.done, progress.total
            if figures == self._saved and waited < _STALLED_SAVE_EVERY:
                return
            self._saved, self._saved_at = figures, time.monotonic()
            # The next checkpoint finds the state down or the lease lost.
            with suppress(PassFailed), self._keeper.write() as tx:
                runs.save_progress(tx, self._keeper.lease.run_id, so_far, progress)

    @contextmanager
    def saving(self) -> Iterator[None]:
        """Save in the background while the block runs."""
        over = threading.Event()

        def keep_saving() -> None:
            while not over.wait(_SAVE_EVERY):
                self.save()

        saver = threading.Thread(target=keep_saving, daemon=True)
        saver.start()
        try:
            yield
        finally:
            over.set()
            saver.join()

    def _count(self) -> tuple[int | None, int | None]:
        if self._items_total is not None:
            return self._items, self._items_total
        done = report.done(self._report)
        if self._by_units and self.units_total:
            is_inside_only_unit = done and (self.units_seen, self.units_total) == (0, 1)
            if not is_inside_only_unit:
                return self.units_seen, self.units_total
        return (done if report.counts_done(self._report) else None), None

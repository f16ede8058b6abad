"""The batches of a store's old rows, where each tenant has its own period."""

from dataclasses import replace

from sweeper import Chosen, Key, Pass

from .batches import OldRows
from .removal import Removal
from .survey import Survey

_PAGES_AHEAD, _MOST_KEYS = 100, 200_000


class PeriodBatches(OldRows):
    """Finds many batches at a time, since that statement lists every tenant with old rows.

    Each batch's own statements then list only the tenants that it has.
    """

    def __init__(self, sweep: Pass, survey: Survey, remove: Removal) -> None:
        super().__init__(sweep, survey, remove)
        self._survey, self._wanted = survey, self.rows
        self.rows, self.narrow = survey.before_any_cutoff.covered(sweep), self._narrow
        self._found: list[Key] = []
        self._passed = 0  # how many keys came before those
        self._following: Key | None = None

    def page(self, after: Key | None, size: int) -> tuple[list[Key], Key | None]:
        """`after` holds how many keys came before."""
        (position,) = after or (0,)
        if position >= self._passed + len(self._found):
            limit = max(size, min(size * _PAGES_AHEAD, _MOST_KEYS))
            self._found, self._following = self._wanted.page(self._following, limit)
            self._passed = position
        start = position - self._passed
        keys = self._found[start : start + size]
        is_last = start + size >= len(self._found) and self._following is None
        return keys, None if is_last else (position + len(keys),)

    def _narrow(self, batch: Chosen) -> Chosen:
        assert self._survey.periods
        condition = self._survey.periods.past_in(batch)
        return self._survey.narrow(replace(batch, condition=condition))

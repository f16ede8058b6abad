"""Remembers the period in which this job checked that the sink had each event that it stamped.

A stamp from outside it proves nothing: another program wrote it, or nobody read the object back.
"""

from datetime import datetime, timedelta

import sqlalchemy as sa

from sweeper import Pass, TimeColumn, instant, sql

_TOPIC = "stamps"
_SECOND = timedelta(seconds=1)  # some columns keep no fractions


def extend(sweep: Pass) -> None:
    """Extend the period over the stamps that this pass has written."""
    memo = sweep.memo(_TOPIC)
    period = {"until": instant(sweep.now() + _SECOND)}
    if memo.get("since") is None:
        period["since"] = instant(sweep.started_at.replace(microsecond=0))
    memo.put(period)


def forget(sweep: Pass) -> None:
    """Drop the period. Call it before stamping events whose object could not be read back."""
    memo = sweep.memo(_TOPIC)
    if memo.get("since"):
        memo.remove(["since"])


class VerifiedPeriod:
    """The period as it is stored now."""

    def __init__(self, sweep: Pass, sink: str) -> None:
        self._period = {k: datetime.fromisoformat(v) for k, v in sweep.memo(_TOPIC).all().items()}
        self._can_read_back = sweep.job.sinks[sink].holds_objects

    def covers(self, stamp: TimeColumn) -> sql.Condition:
        since, until = self._period.get("since"), self._period.get("until")
        if since is None or until is None:
            return sa.false()
        if not self._can_read_back:
            # A receiver may act on a repeat, and its answer was the only proof in any period.
            return stamp.before(until)
        return sa.and_(~stamp.before(since), stamp.before(until))

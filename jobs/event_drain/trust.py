"""The stretch of time in which this job stamped only events that it knew the sink to have.

A stamp from outside it proves nothing: another program wrote it, or nobody read the object back.
"""

from datetime import datetime, timedelta

import sqlalchemy as sa

from sweeper import Pass, TimeColumn, instant, sql

_TOPIC = "stamps"
_SECOND = timedelta(seconds=1)  # some columns keep no fractions


def extend(sweep: Pass) -> None:
    """Take in the stamps that this pass has written."""
    memo = sweep.memo(_TOPIC)
    stretch = {"until": instant(sweep.now() + _SECOND)}
    if memo.get("since") is None:
        stretch["since"] = instant(sweep.started_at.replace(microsecond=0))
    memo.put(stretch)


def withdraw(sweep: Pass) -> None:
    """Call it before stamping events whose object could not be read back."""
    memo = sweep.memo(_TOPIC)
    if memo.get("since"):
        memo.remove(["since"])


class Trust:
    def __init__(self, sweep: Pass, over_http: bool) -> None:
        self._stretch = {k: datetime.fromisoformat(v) for k, v in sweep.memo(_TOPIC).all().items()}
        self._over_http = over_http

    def covers(self, stamp: TimeColumn) -> sql.Condition:
        since, until = self._stretch.get("since"), self._stretch.get("until")
        if since is None or until is None:
            return sa.false()
        if self._over_http:  # a receiver may act on an event, and never was there more than its 2xx
            return stamp.before(until)
        return sa.and_(~stamp.before(since), stamp.before(until))

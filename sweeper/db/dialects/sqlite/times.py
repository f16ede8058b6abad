"""Compares times in SQLite, which calls Python for those that it cannot judge itself."""

import math
from dataclasses import replace
from datetime import datetime, timedelta

import sqlalchemy as sa

from sweeper.config.fleet import TimeFormat
from sweeper.db import times
from sweeper.db.sql import Condition, Expression, bind
from sweeper.db.time_formats import LAST, SCALES
from sweeper.db.times import EPOCH, FIRST_DAY, MICROSECOND, TimeColumn, safely_after

FUNCTION = "sweeper_time"  # the name in SQL of `microseconds`
_LARGEST_INTEGER = 2**63 - 1

# The times that programs commonly write, as GLOB patterns, each with the length of its text.
_USUAL_FORMS: list[tuple[Expression, Expression]] = [
    (
        sa.literal_column(str(19 + len(ending))),
        sa.literal_column(f"'??????????[T ]??:??:??{ending.replace('#', '[0-9]')}'"),
    )
    for ending in ("", "Z", ".###", ".###Z", "+00:00", ".######", ".######Z", ".######+00:00")
]


def microseconds(value: object, time_format: TimeFormat | None, zone: str) -> int | None:
    """`times.read`, as the function that SQLite's statements call."""
    moment = times.read(value, time_format, zone)
    return None if moment is None else (moment - EPOCH) // MICROSECOND


class SQLiteTimeColumn(TimeColumn):
    """Its instants are microseconds since 1970."""

    @property
    def instant(self) -> Expression:
        stored = self.stored
        # Text that is not UTF-8 cannot be handed to Python, and would fail the statement.
        ascii_only = sa.case((stored.op("NOT GLOB")(bind("*[^ -~]*")), stored))
        how = bind(self.time_format), bind(self.zone)
        in_python: Expression = sa.Function(FUNCTION, ascii_only, *how)
        if not self.time_format:
            return in_python
        scale = SCALES[self.time_format]
        low, high = (math.ceil(scale.number(end)) for end in (scale.first, LAST))
        plausible = stored.between(bind(low), bind(min(high - 1, _LARGEST_INTEGER)))
        whole = sa.and_(sa.func.typeof(stored) == "integer", plausible)
        count = stored.op("*")(bind(scale.unit.numerator)).op("/")(bind(scale.unit.denominator))
        return sa.case((whole, count.op("+")(bind(scale.origin))), else_=in_python)

    @property
    def unreadable(self) -> Condition:
        return sa.case((_is_usual(self.stored), sa.true()), else_=self.instant).is_(None)

    def _before(self, cutoff: datetime, if_readable: bool) -> Condition:
        long_ago = self.stored < bind(_safely_before(cutoff))
        if self.time_format or not if_readable:
            long_ago &= _is_usual(self.stored)
        exact = self.instant < bind((cutoff - EPOCH) // MICROSECOND)
        return sa.and_(self._index_range(cutoff), sa.case((long_ago, sa.true()), else_=exact))

    def _failing_without_zone(
        self, before: Condition, cutoff: datetime, message: Expression
    ) -> Condition:
        east = replace(self, zone="Etc/GMT-14")
        zoneless = sa.and_(sa.func.typeof(self.stored) == "text", self.instant != east.instant)
        fail = sa.func.json_extract("{}", message, type_=sa.Boolean)  # its error quotes a bad path
        return sa.and_(self._index_range(cutoff), sa.case((zoneless, fail), else_=before))

    def _index_range(self, cutoff: datetime) -> Condition:
        """A range of the bare column that holds every time before `cutoff`."""
        if not self.time_format:
            return self.stored < bind(safely_after(cutoff))
        if self.column.family == "text":  # digits kept as text do not sort as numbers
            return sa.true()
        # SQLite sorts every number before every text, and a time in text starts with a digit.
        # Its planner passes an index over unless both ranges are closed.
        numbers = self.stored.between(bind(0), bind(self._number_after(cutoff)))
        return sa.or_(numbers, self.stored.between(bind("/"), bind(":")))


def _is_usual(stored: Expression) -> Condition:
    """Text that `read` is sure to accept, as SQLite can tell in a fifth of the time of a call.

    The length is in bytes, since GLOB stops at a NUL. `date` moves February 30 and hour 24 on to
    another day, and finds none where a digit is missing.
    """
    length = sa.func.length(sa.cast(stored, sa.BLOB))
    form = sa.case(*_USUAL_FORMS, value=length)
    day = sa.func.date(sa.func.julianday(stored)) == sa.func.substr(stored, 1, 10)
    return sa.and_(stored >= bind(FIRST_DAY), stored.op("GLOB", is_comparison=True)(form), day)


def _safely_before(cutoff: datetime) -> str:
    """A day such that any time written before it comes before `cutoff`, in any zone."""
    return (cutoff - timedelta(days=1)).date().isoformat()

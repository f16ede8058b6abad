"""Reads, compares and writes the times in the user's tables.

A time that cannot be read is NULL in every comparison, and so is never old. Where a clock change
makes a local time ambiguous it is read as the later instant, as PostgreSQL reads it.
"""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from sweeper.db.shape import Column
from sweeper.db.sql import Condition, Expression, bind
from sweeper.errors import SweeperError
from sweeper.plain import instant

FUNCTION = "sweeper_time"

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_PER_SECOND = {"epoch_s": 1, "epoch_ms": 1_000, "epoch_us": 1_000_000}
# From 1973 to 5138. Outside it lie zero for "never", and seconds mistaken for milliseconds.
_FIRST_EPOCH, _LAST_EPOCH = 10**8, 10**11
# Below it lie the zero times of Go and .NET, and minus infinity.
_FIRST_DAY = "1000-01-01"

# These patterns serve Python and PostgreSQL alike. PostgreSQL cannot try a cast and carry on,
# so they admit only what it is sure to accept, down to leap days.
_DAY = (
    "(?:[1-9][0-9]{3}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])"
    "|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
    "|(?:[1-9][0-9](?:0[48]|[2468][048]|[13579][26])|(?:[2468][048]|[13579][26])00)-02-29)"
)
_CLOCK = r"[T ](?:[01][0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9](?:\.[0-9]{1,9})?)?"
_ZONE = " ?(?:Z|UTC|[+-](?:0[0-9]|1[0-5])(?::?[0-5][0-9])?)"
_NUMBER = r"[0-9]{1,18}(?:\.[0-9]{1,9})?"
_is_iso = re.compile(f"{_DAY}(?:{_CLOCK}(?:{_ZONE})?)?").fullmatch
_is_number = re.compile(_NUMBER).fullmatch


def read(value: object, time_format: str | None, zone: str) -> datetime | None:
    """The instant that a stored value stands for, or None if that cannot be told."""
    if isinstance(value, str) and _is_iso(value):
        return _from_iso(value, zone)
    number = isinstance(value, int | float) or (isinstance(value, str) and _is_number(value))
    if not number or not time_format:
        return None
    stored: Any = value
    count = stored if isinstance(stored, int) else float(stored)
    if not _FIRST_EPOCH <= count / _PER_SECOND[time_format] < _LAST_EPOCH:
        return None
    return _EPOCH + timedelta(microseconds=count * (1_000_000 // _PER_SECOND[time_format]))


def microseconds(value: object, time_format: str | None, zone: str) -> int | None:
    """`read`, as the function that SQLite's statements call."""
    moment = read(value, time_format, zone)
    return None if moment is None else (moment - _EPOCH) // _MICROSECOND


def _from_iso(text: str, zone: str) -> datetime | None:
    if " " in text[11:] or text[-1] == "C":
        text = text[:11] + text[11:].replace(" ", "").replace("UTC", "Z")
    moment = datetime.fromisoformat(text)
    try:
        if moment.tzinfo:
            return moment.astimezone(UTC)
        local = moment.replace(tzinfo=ZoneInfo(zone))
        return max(local.astimezone(UTC), local.replace(fold=1).astimezone(UTC))
    except OverflowError:  # the last hours of the year 9999, which mean "never"
        return datetime.max.replace(tzinfo=UTC)


@dataclass(frozen=True)
class TimeColumn:
    """A column, or an expression, that holds times."""

    stored: Expression
    column: Column
    dialect: str
    time_format: str | None
    zone: str

    def read(self, value: object) -> datetime | None:
        return read(value, self.time_format, self.zone)

    @property
    def instant(self) -> Expression:
        """The time in a form that sorts, or NULL where it cannot be read."""
        if self.dialect == "sqlite":
            return sa.Function(FUNCTION, self.stored, bind(self.time_format), bind(self.zone))
        if self.column.family in ("timestamptz", "timestamp", "date"):
            known = self.stored >= bind(_FIRST_DAY)
            zoned = self.column.family == "timestamptz"
            return sa.case((known, self.stored if zoned else self._in_zone(self.stored)))
        return self._parsed(sa.cast(self.stored, sa.Text))

    def read_instant(self, value: Any) -> datetime | None:
        """What a value of `instant`, such as its minimum, stands for."""
        if isinstance(value, int):
            return _EPOCH + value * _MICROSECOND
        return read(value, None, "UTC")

    @property
    def unreadable(self) -> Condition:
        return self.instant.is_(None)

    def before(self, cutoff: datetime) -> Condition:
        """Exact, and bounded by the bare column as well where that lets an index help."""
        if self.dialect == "sqlite":
            exact = self.instant < bind((cutoff - _EPOCH) // _MICROSECOND)
            return sa.and_(self._sqlite_bound(cutoff), exact)
        exact = self.instant < bind(cutoff.isoformat())
        if self.column.family == "timestamptz":
            return sa.and_(self.stored >= bind(_FIRST_DAY), self.stored < bind(cutoff.isoformat()))
        if self.column.family in ("timestamp", "date"):
            return sa.and_(self.stored < bind(_safely_after(cutoff)), exact)
        if self.column.family in ("integer", "number") and self.time_format:
            return sa.and_(self.stored <= bind(self._epoch(cutoff) + 1), exact)
        return exact

    def write(self, moment: datetime, like: object = None) -> object:
        """`moment` as the column holds times, going by its type and by a value `like` it."""
        family, local = self.column.family, moment.astimezone(ZoneInfo(self.zone))
        if family in ("timestamp", "date"):
            return local.replace(tzinfo=None).isoformat(" ")
        if isinstance(like, str) and _is_iso(like) and family != "timestamptz":
            separator = " " if like[10:11] == " " else "T"
            if re.search(f"{_CLOCK}{_ZONE}", like):
                return instant(moment).replace("T", separator)
            digits = "microseconds" if "." in like else "seconds"
            return local.replace(tzinfo=None).isoformat(separator, digits)
        if self.time_format and family != "timestamptz":
            return self._epoch(moment)
        if family in ("integer", "number") or isinstance(like, int | float):
            raise SweeperError(f"{self.column.name} holds numbers; set `time_format` for its table")
        return instant(moment)

    @property
    def assumption(self) -> str | None:
        """What reading this column takes on trust, for a plan to say."""
        if self.column.family == "timestamptz":
            return None
        numbers = self.time_format or "unreadable"
        return (
            f"{self.column.name}: times with no zone are read as {self.zone}, numbers as {numbers}"
        )

    def _epoch(self, moment: datetime) -> int:
        return (moment - _EPOCH) // (timedelta(seconds=1) / _PER_SECOND[self.time_format or ""])

    def _sqlite_bound(self, cutoff: datetime) -> Condition:
        if not self.time_format:
            return self.stored < bind(_safely_after(cutoff))
        if self.column.family == "text":  # digits kept as text do not sort as numbers
            return sa.true()
        # SQLite sorts every number before every text.
        return sa.or_(self.stored <= bind(self._epoch(cutoff) + 1), self.stored >= bind(""))

    def _in_zone(self, local: Expression) -> Expression:
        return sa.func.timezone(sa.literal(self.zone), sa.cast(local, sa.TIMESTAMP()))

    def _parsed(self, text: Expression) -> Expression:
        forms: list[tuple[Expression, Expression]] = [
            (text.op("~")(f"^{_DAY}{_CLOCK}{_ZONE}$"), sa.cast(text, sa.TIMESTAMP(timezone=True))),
            (text.op("~")(f"^{_DAY}(?:{_CLOCK})?$"), self._in_zone(text)),
        ]
        if self.time_format:
            seconds = sa.cast(text, sa.Numeric) / _PER_SECOND[self.time_format]
            plausible = sa.and_(seconds >= _FIRST_EPOCH, seconds < _LAST_EPOCH)
            epoch = sa.case((plausible, sa.func.to_timestamp(seconds)))
            forms.append((text.op("~")(f"^{_NUMBER}$"), epoch))
        return sa.case(*forms)


def _safely_after(cutoff: datetime) -> str:
    """A day that comes after every way of writing a time before `cutoff`, in any zone."""
    return (cutoff + timedelta(days=2)).date().isoformat()

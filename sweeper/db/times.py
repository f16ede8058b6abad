"""Reads, compares and writes the times in the user's tables.

A time that cannot be read is NULL in every comparison, and so is never old. Where a clock change
makes a local time ambiguous it is read as the later instant, as PostgreSQL reads it.
"""

import math
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from typing import Any

import sqlalchemy as sa

from sweeper.config.fleet import TimeFormat
from sweeper.db import zones
from sweeper.db.sql import Condition, Expression
from sweeper.db.table_info import Column
from sweeper.db.time_formats import SCALES
from sweeper.errors import SweeperError, UnknownZone
from sweeper.plain import instant

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
# Below it lie the zero times of Go and .NET, and minus infinity.
FIRST_DAY = "1000-01-01"
# These mark a message of ours inside a database's error.
_OPEN, _CLOSE = "<sweeper>", "</sweeper>"

# These patterns serve Python and PostgreSQL alike. PostgreSQL cannot try a cast and carry on,
# so they admit only what it is sure to accept, down to leap days.
_DAY = (
    "(?:[1-9][0-9]{3}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])"
    "|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
    "|(?:[1-9][0-9](?:0[48]|[2468][048]|[13579][26])|(?:[2468][048]|[13579][26])00)-02-29)"
)
_CLOCK = r"[T ](?:[01][0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9](?:\.[0-9]{1,9})?)?"
_ZONE = " ?(?:Z|UTC|[+-](?:0[0-9]|1[0-5])(?:(?::[0-5][0-9]){2}|:?[0-5][0-9])?)"
# Go's default text, as in "2026-01-05 05:00:00 -0700 PDT m=+0.49". Only its offset counts.
_GO_ZONE = r" [+-](?:0[0-9]|1[0-5])[0-5][0-9] [A-Za-z+-][A-Za-z0-9_/:+-]*(?: m=[+-][0-9.]+)?"
GO_TEXT = f"{_DAY}{_CLOCK}{_GO_ZONE}"
NUMBER = r"[0-9]{1,19}(?:\.[0-9]{1,20})?(?:e\+[0-9]{2})?"  # a large float has an exponent
_is_iso = re.compile(f"{_DAY}(?:{_CLOCK}(?:{_ZONE}|{_GO_ZONE})?)?").fullmatch
_in_utc = re.compile(
    rf"({_DAY})[T ]((?:[01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9])"
    r"(?:\.([0-9]{1,3}+)[0-9]{0,6})?(?:Z|\+00(?::00)?)"
).fullmatch
ZONED = f"{_DAY}{_CLOCK}{_ZONE}"
ZONELESS = f"{_DAY}(?:{_CLOCK})?"
_is_zoneless = re.compile(ZONELESS).fullmatch
_is_number = re.compile(NUMBER).fullmatch


def read(value: object, time_format: TimeFormat | None, zone: str) -> datetime | None:
    """The instant that a stored value stands for, or None if that cannot be told."""
    if isinstance(value, str) and _is_iso(value):
        return _from_iso(value, zone)
    number = str(value) if isinstance(value, int | float) else value
    if not (time_format and isinstance(number, str) and _is_number(number)):
        return None
    count = SCALES[time_format].time(number)
    return None if count is None else EPOCH + count * MICROSECOND


def refusal_in(error: BaseException | None) -> SweeperError | None:
    """Our error, if a statement failed because `TimeColumn.before` doubted a zone."""
    found = re.search(f"{_OPEN}(.*?){_CLOSE}", str(error), re.DOTALL)
    return UnknownZone(found[1].replace("''", "'")) if found else None


def _parse(text: str) -> datetime:
    if " " in text[11:] or text[-1] == "C":
        clock_and_offset = text[11:].split(" ")[:2]
        text = text[:11] + "".join(clock_and_offset).replace("UTC", "Z")
    return datetime.fromisoformat(text)


def _from_iso(text: str, zone: str) -> datetime:
    moment = _parse(text)
    try:
        if moment.tzinfo:
            return moment.astimezone(UTC)
        local = moment.replace(tzinfo=zones.load(zone))
        return max(local.astimezone(UTC), local.replace(fold=1).astimezone(UTC))
    except OverflowError:  # the last hours of the year 9999, which mean "never"
        return datetime.max.replace(tzinfo=UTC)


def _in_the_form_of(example: str, moment: datetime, zone: str) -> str:
    """`moment` with the separator, the precision and the zone of an ISO text."""
    example = example.partition(" m=")[0]  # Go's monotonic clock means nothing to another process
    suffix = re.search(f"(?:{_ZONE}|{_GO_ZONE})$", example[16:])
    offset = suffix[0] if suffix else ""
    local = moment.astimezone(_parse(example).tzinfo or zones.load(zone)).replace(tzinfo=None)
    digits = local.isoformat(example[10:11] or "T", "microseconds") + "000"
    return digits[: len(example) - len(offset)] + offset


@dataclass(frozen=True)
class TimeColumn(ABC):
    """A column, or an expression, that holds times. Each dialect supplies the SQL for it."""

    stored: Expression
    column: Column
    time_format: TimeFormat | None
    zone: str
    doubt: str | None = None  # why nothing may be deleted by a time that is read in `zone`

    def read(self, value: object) -> datetime | None:
        """The instant that a stored value stands for, or None if it cannot be read."""
        return read(value, self.time_format, self.zone)

    def needs_zone(self, value: object) -> bool:
        """Whether the value is a time that names no zone."""
        return isinstance(value, str) and bool(_is_zoneless(value))

    def text(self, value: object) -> str | None:
        """The time in UTC with milliseconds. Most values are only respelt, which is quick."""
        if isinstance(value, str) and (parts := _in_utc(value)):
            day, clock, fraction = parts.groups("")
            return f"{day}T{clock}.{fraction.ljust(3, '0')}Z"
        moment = self.read(value)
        return instant(moment) if moment else None

    @property
    @abstractmethod
    def instant(self) -> Expression:
        """The time in a form that sorts, or NULL where it cannot be read."""

    def read_instant(self, value: Any) -> datetime | None:
        """What a value of `instant`, such as its minimum, stands for."""
        if isinstance(value, int):
            return EPOCH + value * MICROSECOND
        return read(value, None, "UTC")

    @property
    @abstractmethod
    def unreadable(self) -> Condition:
        """The rows whose time is NULL or cannot be read."""

    def before(self, cutoff: datetime, *, if_readable: bool = False) -> Condition:
        """The rows whose time is before `cutoff`, in a form that can use an index.

        `if_readable` is quicker, but says nothing of a time that cannot be read. The statement
        fails on a time whose zone is in `doubt`, so no kind can delete by one.
        """
        before = self._before(cutoff, if_readable)
        if self.doubt is None:
            return before
        # The message takes in the row's value, or it might be worked out before there is any row.
        nothing = sa.func.substr(sa.cast(self.stored, sa.Text), 1, 0)
        message = sa.literal(f"{_OPEN}{self.doubt}{_CLOSE}").concat(nothing)
        return self._failing_without_zone(before, cutoff, message)

    @abstractmethod
    def _before(self, cutoff: datetime, if_readable: bool) -> Condition:
        """As `before`, with no regard to `doubt`."""

    @abstractmethod
    def _failing_without_zone(
        self, before: Condition, cutoff: datetime, message: Expression
    ) -> Condition:
        """`before`, but a time with no zone fails the statement, with `message` in the error."""

    def write(self, moment: datetime, like: object = None) -> object:
        """`moment` as the column holds times, going by its type and by a value `like` it."""
        family = self.column.family
        if family in ("timestamp", "date"):
            return moment.astimezone(zones.load(self.zone)).replace(tzinfo=None).isoformat(" ")
        if isinstance(like, str) and _is_iso(like) and family != "timestamptz":
            return _in_the_form_of(like, moment, self.zone)
        if self.time_format and family != "timestamptz":
            exact = self._number(moment)
            has_fraction = self.time_format == "julian_day" and family != "integer"
            number = float(exact) if has_fraction else math.floor(exact)
            return str(number) if isinstance(like, str) else number
        if family in ("integer", "number") or isinstance(like, int | float):
            raise SweeperError(f"{self.column.name} holds numbers; set `time_format` for its table")
        return instant(moment)

    @property
    def assumption(self) -> str | None:
        """A note for a plan on how the column is read, or None if its type leaves no choice."""
        if self.column.family == "timestamptz":
            return None
        numbers = f", numbers as {self.time_format}" if self.time_format else ""
        return f"{self.column.name}: times with no zone are read as {self.zone}{numbers}"

    def _number(self, moment: datetime) -> Fraction:
        """`moment` in the column's `time_format`."""
        assert self.time_format
        return SCALES[self.time_format].number((moment - EPOCH) // MICROSECOND)

    def _number_after(self, cutoff: datetime) -> int:
        """A number above that of every time before `cutoff`, with room for a float's rounding."""
        return max(0, math.ceil(self._number(cutoff + timedelta(seconds=1))))


def safely_after(cutoff: datetime) -> str:
    """A day that comes after every way of writing a time before `cutoff`, in any zone."""
    return (cutoff + timedelta(days=2)).date().isoformat()

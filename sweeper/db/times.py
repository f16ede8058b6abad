"""Reads, compares and writes the times in the user's tables.

A time that cannot be read is NULL in every comparison, and so is never old. Where a clock change
makes a local time ambiguous it is read as the later instant, as PostgreSQL reads it.
"""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

import sqlalchemy as sa

from sweeper.db import zones
from sweeper.db.sql import Condition, Expression, bind
from sweeper.db.table_info import Column
from sweeper.errors import SweeperError, UnknownZone
from sweeper.plain import instant

FUNCTION = "sweeper_time"

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_SECOND = 1_000_000
_UNITS = {"epoch_s": _SECOND, "epoch_ms": 1_000, "epoch_us": 1}  # in microseconds
# From 1973 to 5138. Outside it lie zero for "never", and seconds mistaken for milliseconds.
_FIRST_EPOCH, _LAST_EPOCH = 10**8 * _SECOND, 10**11 * _SECOND
# Below it lie the zero times of Go and .NET, and minus infinity.
_FIRST_DAY = "1000-01-01"
# Marks a message of ours inside a database's error.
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
_NUMBER = r"[0-9]{1,18}(?:\.[0-9]{1,20})?(?:e\+[0-9]{2})?"  # a large float has an exponent
_is_iso = re.compile(f"{_DAY}(?:{_CLOCK}(?:{_ZONE})?)?").fullmatch
_in_utc = re.compile(
    rf"({_DAY})[T ]((?:[01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9])"
    r"(?:\.([0-9]{1,3}+)[0-9]{0,6})?(?:Z|\+00(?::00)?)"
).fullmatch
_ZONELESS = f"{_DAY}(?:{_CLOCK})?"
_is_zoneless = re.compile(_ZONELESS).fullmatch
_is_number = re.compile(_NUMBER).fullmatch
# The times that programs commonly write, as GLOB patterns, each with the length of its text.
_USUAL_FORMS: list[tuple[Expression, Expression]] = [
    (
        sa.literal_column(str(19 + len(ending))),
        sa.literal_column(f"'??????????[T ]??:??:??{ending.replace('#', '[0-9]')}'"),
    )
    for ending in ("", "Z", ".###", ".###Z", "+00:00", ".######", ".######Z", ".######+00:00")
]


def read(value: object, time_format: str | None, zone: str) -> datetime | None:
    """The instant that a stored value stands for, or None if that cannot be told."""
    if isinstance(value, str) and _is_iso(value):
        return _from_iso(value, zone)
    number = str(value) if isinstance(value, int | float) else value
    if not (time_format and isinstance(number, str) and _is_number(number)):
        return None
    count = int(Decimal(number) * _UNITS[time_format])
    return _EPOCH + count * _MICROSECOND if _FIRST_EPOCH <= count < _LAST_EPOCH else None


def microseconds(value: object, time_format: str | None, zone: str) -> int | None:
    """`read`, as the function that SQLite's statements call."""
    moment = read(value, time_format, zone)
    return None if moment is None else (moment - _EPOCH) // _MICROSECOND


def refusal_in(error: BaseException | None) -> SweeperError | None:
    """The refusal of `TimeColumn.before`, if that is what made a statement fail."""
    found = re.search(f"{_OPEN}(.*?){_CLOSE}", str(error), re.DOTALL)
    return UnknownZone(found[1].replace("''", "'")) if found else None


def _parse(text: str) -> datetime:
    if " " in text[11:] or text[-1] == "C":
        text = text[:11] + text[11:].replace(" ", "").replace("UTC", "Z")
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
    suffix = re.search(f"{_ZONE}$", example[16:])
    offset = suffix[0] if suffix else ""
    local = moment.astimezone(_parse(example).tzinfo or zones.load(zone)).replace(tzinfo=None)
    digits = local.isoformat(example[10:11] or "T", "microseconds") + "000"
    return digits[: len(example) - len(offset)] + offset


@dataclass(frozen=True)
class TimeColumn:
    """A column, or an expression, that holds times."""

    stored: Expression
    column: Column
    dialect: str
    time_format: str | None
    zone: str
    doubt: str | None = None  # why nothing may be deleted by a time that is read in `zone`

    def read(self, value: object) -> datetime | None:
        return read(value, self.time_format, self.zone)

    def needs_zone(self, value: object) -> bool:
        return isinstance(value, str) and bool(_is_zoneless(value))

    def text(self, value: object) -> str | None:
        """What `read` finds, in UTC with milliseconds. Most times need only be respelt."""
        if isinstance(value, str) and (parts := _in_utc(value)):
            day, clock, fraction = parts.groups("")
            return f"{day}T{clock}.{fraction.ljust(3, '0')}Z"
        moment = self.read(value)
        return instant(moment) if moment else None

    @property
    def instant(self) -> Expression:
        """The time in a form that sorts, or NULL where it cannot be read."""
        if self.dialect == "sqlite":
            return self._sqlite_instant()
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
        if self.dialect == "sqlite":
            return sa.case((_is_usual(self.stored), sa.true()), else_=self.instant).is_(None)
        return self.instant.is_(None)

    def before(self, cutoff: datetime, *, if_readable: bool = False) -> Condition:
        """Exact, and bounded by the bare column as well where that lets an index help.

        `if_readable` is quicker, but says nothing of a time that cannot be read. The statement
        fails on a time whose zone is in `doubt`, so no kind can delete by one.
        """
        before = self._before(cutoff, if_readable)
        if self.doubt is None or (zoneless := self._zoneless()) is None:
            return before
        checked = sa.case((zoneless, self._refusal()), else_=before)
        return sa.and_(self._sqlite_bound(cutoff), checked) if self.dialect == "sqlite" else checked

    def _zoneless(self) -> Condition | None:
        """The rows whose time has no zone, or None if the type cannot hold such a time."""
        if self.dialect == "sqlite":
            east = replace(self, zone="Etc/GMT-14")
            return sa.and_(sa.func.typeof(self.stored) == "text", self.instant != east.instant)
        if self.column.family in ("timestamptz", "integer", "number"):
            return None
        return sa.cast(self.stored, sa.Text).op("~", is_comparison=True)(f"^{_ZONELESS}$")

    def _refusal(self) -> Condition:
        """Neither database has RAISE in a query, but both quote a bad argument in their error.

        It takes in the row's value, or it might be worked out before there is any such row.
        """
        nothing = sa.func.substr(sa.cast(self.stored, sa.Text), 1, 0)
        message = sa.literal(f"{_OPEN}{self.doubt}{_CLOSE}").concat(nothing)
        if self.dialect == "sqlite":
            return sa.func.json_extract("{}", message, type_=sa.Boolean)
        return sa.cast(message, sa.Boolean)

    def _before(self, cutoff: datetime, if_readable: bool) -> Condition:
        if self.dialect == "sqlite":
            long_ago = self.stored < bind(_safely_before(cutoff))
            if self.time_format or not if_readable:
                long_ago &= _is_usual(self.stored)
            exact = self.instant < bind((cutoff - _EPOCH) // _MICROSECOND)
            return sa.and_(self._sqlite_bound(cutoff), sa.case((long_ago, sa.true()), else_=exact))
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
        family = self.column.family
        if family in ("timestamp", "date"):
            return moment.astimezone(zones.load(self.zone)).replace(tzinfo=None).isoformat(" ")
        if isinstance(like, str) and _is_iso(like) and family != "timestamptz":
            return _in_the_form_of(like, moment, self.zone)
        if self.time_format and family != "timestamptz":
            return str(self._epoch(moment)) if isinstance(like, str) else self._epoch(moment)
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
        return (moment - _EPOCH) // (_UNITS[self.time_format or ""] * _MICROSECOND)

    def _sqlite_instant(self) -> Expression:
        stored = self.stored
        # Text that is not UTF-8 cannot be handed to Python, and would fail the statement.
        ascii_only = sa.case((stored.op("NOT GLOB")(bind("*[^ -~]*")), stored))
        how = bind(self.time_format), bind(self.zone)
        in_python: Expression = sa.Function(FUNCTION, ascii_only, *how)
        if not self.time_format:
            return in_python
        unit = _UNITS[self.time_format]
        plausible = stored.between(bind(_FIRST_EPOCH // unit), bind(_LAST_EPOCH // unit - 1))
        whole = sa.and_(sa.func.typeof(stored) == "integer", plausible)
        return sa.case((whole, stored.op("*")(bind(unit))), else_=in_python)

    def _sqlite_bound(self, cutoff: datetime) -> Condition:
        if not self.time_format:
            return self.stored < bind(_safely_after(cutoff))
        if self.column.family == "text":  # digits kept as text do not sort as numbers
            return sa.true()
        # SQLite sorts every number before every text, and a time in text starts with a digit.
        # Its planner passes an index over unless both ranges are closed.
        numbers = self.stored.between(bind(0), bind(self._epoch(cutoff) + 1))
        return sa.or_(numbers, self.stored.between(bind("/"), bind(":")))

    def _in_zone(self, local: Expression) -> Expression:
        return sa.func.timezone(
            sa.literal(zones.sql_name(self.zone)), sa.cast(local, sa.TIMESTAMP())
        )

    def _parsed(self, text: Expression) -> Expression:
        # PostgreSQL would round the digits past the microsecond, where Python drops them.
        cut = sa.func.regexp_replace(text, r"(\.[0-9]{6})[0-9]+", r"\1")
        forms: list[tuple[Expression, Expression]] = [
            (text.op("~")(f"^{_DAY}{_CLOCK}{_ZONE}$"), sa.cast(cut, sa.TIMESTAMP(timezone=True))),
            (text.op("~")(f"^{_ZONELESS}$"), self._in_zone(cut)),
        ]
        if self.time_format:
            forms.append((text.op("~")(f"^{_NUMBER}$"), _from_epoch(text, self.time_format)))
        return sa.case(*forms)


def _from_epoch(text: Expression, time_format: str) -> Expression:
    """Whole seconds apart from the rest, since a float has too few digits for both."""
    count = sa.func.floor(sa.cast(text, sa.Numeric) * bind(_UNITS[time_format]))
    seconds = sa.func.to_timestamp(sa.func.div(count, bind(_SECOND)))
    rest = sa.func.mod(count, bind(_SECOND)).op("*")(sa.literal_column("interval '1 microsecond'"))
    plausible = sa.and_(count >= bind(_FIRST_EPOCH), count < bind(_LAST_EPOCH))
    return sa.case((plausible, seconds.op("+")(rest.self_group())))


def _is_usual(stored: Expression) -> Condition:
    """Text that `read` is sure to accept, as SQLite can tell in a fifth of the time of a call.

    The length is in bytes, since GLOB stops at a NUL. `date` moves February 30 and hour 24 on to
    another day, and finds none where a digit is missing.
    """
    length = sa.func.length(sa.cast(stored, sa.BLOB))
    form = sa.case(*_USUAL_FORMS, value=length)
    day = sa.func.date(sa.func.julianday(stored)) == sa.func.substr(stored, 1, 10)
    return sa.and_(stored >= bind(_FIRST_DAY), stored.op("GLOB", is_comparison=True)(form), day)


def _safely_before(cutoff: datetime) -> str:
    """A day such that any time written before it comes before `cutoff`, in any zone."""
    return (cutoff - timedelta(days=1)).date().isoformat()


def _safely_after(cutoff: datetime) -> str:
    """A day that comes after every way of writing a time before `cutoff`, in any zone."""
    return (cutoff + timedelta(days=2)).date().isoformat()

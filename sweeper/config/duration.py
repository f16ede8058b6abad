"""Durations as people write them: `500ms`, `1h30min`, `7 days`, `13mo`."""

import re
from datetime import datetime, timedelta
from typing import Self

from dateutil.relativedelta import relativedelta

from sweeper.errors import Mistake

_SECONDS = {
    spelling: seconds
    for seconds, spellings in [
        (0.001, "ms millisecond milliseconds"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
        (604800, "w week weeks"),
    ]
    for spelling in spellings.split()
}
_MONTHS = {
    **dict.fromkeys(["mo", "mos", "month", "months"], 1),
    **dict.fromkeys(["y", "yr", "yrs", "year", "years"], 12),
}
_PART = r"([0-9]{1,15}(?:\.[0-9]{1,9})?)\s*([A-Za-z]+)\s*"

# Longer than any retention, and short enough that a cutoff is still a date.
LONGEST = timedelta(days=36600)


class Duration(timedelta):
    """A length of time. `before` counts its months by the calendar.

    As a plain timedelta it takes each month at its longest, so a cutoff is never too recent.
    """

    months = 0

    @classmethod
    def parse(cls, text: object) -> Self:
        if not isinstance(text, str) or not re.fullmatch(f"(?:{_PART})+", text.strip()):
            raise ValueError(
                f'{text!r} is not a duration; give a number and a unit, as in "30s" or "7d"'
            )
        parts = [(float(count), cls._unit(count, unit)) for count, unit in re.findall(_PART, text)]
        months = sum(count * _MONTHS.get(unit, 0) for count, unit in parts)
        if months % 1:
            raise ValueError(f"{text!r} is not a whole number of months; use days as the unit")
        seconds = sum(count * _SECONDS.get(unit, 0) for count, unit in parts)
        seconds += _most_days(int(months)) * _SECONDS["d"]
        if seconds > LONGEST.total_seconds():
            raise ValueError(f"{text!r} is longer than the limit of 100 years")
        duration = cls(milliseconds=round(seconds * 1000))
        duration.months = int(months)
        return duration

    def before(self, moment: datetime) -> datetime:
        """The time this long before `moment`."""
        return moment - relativedelta(months=self.months) - self._beyond_months

    def __str__(self) -> str:
        left = self._beyond_months // timedelta(milliseconds=1)
        counts = dict(zip(("y", "mo"), divmod(self.months, 12), strict=True))
        for unit in ("d", "h", "m", "s", "ms"):
            counts[unit], left = divmod(left, round(_SECONDS[unit] * 1000))
        return "".join(f"{count}{unit}" for unit, count in counts.items() if count) or "0s"

    @property
    def _beyond_months(self) -> timedelta:
        return self - timedelta(days=_most_days(self.months))

    @classmethod
    def _unit(cls, count: str, name: str) -> str:
        if name == "M":
            raise _minutes_or_months(count, name)
        if name.lower() not in _SECONDS | _MONTHS:
            raise ValueError(f"{name!r} is not a unit of time; use ms, s, min, h, d, w, mo or y")
        return name.lower()


class Period(Duration):
    """A duration above zero. People write zero for "off", and a retention of zero deletes all."""

    @classmethod
    def parse(cls, text: object) -> Self:
        if period := super().parse(text):
            return period
        raise ValueError("must be longer than zero")


class RetentionPeriod(Period):
    """How long data is kept. It refuses a bare `m`, which people write for months."""

    @classmethod
    def _unit(cls, count: str, name: str) -> str:
        if name == "m":
            raise _minutes_or_months(count, name)
        return super()._unit(count, name)


def period(option: str, text: str) -> timedelta:
    """Parse the period that a caller gave for `option`."""
    try:
        return Period.parse(text)
    except ValueError as error:
        raise Mistake(f"{option}: {error}") from None


def _most_days(months: int) -> int:
    years, rest = divmod(months, 12)
    return 366 * years + 31 * rest


def _minutes_or_months(count: str, unit: str) -> ValueError:
    return ValueError(
        f'"{count}{unit}" could mean minutes or months; write "{count}min" or "{count}mo"'
    )

"""Durations as people write them: `500ms`, `1h30m`, `7 days`."""

import re
from datetime import timedelta
from typing import Self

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
_PART = r"([0-9]{1,15}(?:\.[0-9]{1,9})?)\s*([A-Za-z]+)\s*"
# Longer than any retention, and short enough that a cutoff is still a date.
LONGEST = timedelta(days=36500)


class Duration(timedelta):
    @classmethod
    def parse(cls, text: object) -> Self:
        if not isinstance(text, str) or not re.fullmatch(f"(?:{_PART})+", text.strip()):
            raise ValueError(
                f'{text!r} is not a duration; give a number and a unit, as in "30s" or "7d"'
            )
        seconds = sum(float(count) * _unit(unit) for count, unit in re.findall(_PART, text))
        if seconds > LONGEST.total_seconds():
            raise ValueError(f"{text!r} is longer than the limit of {LONGEST.days} days")
        return cls(milliseconds=round(seconds * 1000))

    def __str__(self) -> str:
        left, text = self // timedelta(milliseconds=1), ""
        for unit in ("d", "h", "m", "s", "ms"):
            count, left = divmod(left, round(_SECONDS[unit] * 1000))
            text += f"{count}{unit}" if count else ""
        return text or "0s"


class Period(Duration):
    """A duration above zero. People write zero for "off", and a retention of zero deletes all."""

    @classmethod
    def parse(cls, text: object) -> Self:
        if period := super().parse(text):
            return period
        raise ValueError("must be longer than zero")


def period(option: str, text: str) -> timedelta:
    """A period that a caller gave for `option`."""
    try:
        return Period.parse(text)
    except ValueError as error:
        raise Mistake(f"{option}: {error}") from None


def _unit(name: str) -> float:
    if name == "M":
        raise ValueError('"M" could mean months or minutes; write days as "30d", minutes as "30m"')
    if name.lower() not in _SECONDS:
        raise ValueError(f"{name!r} is not a unit of time; use ms, s, m, h, d or w")
    return _SECONDS[name.lower()]

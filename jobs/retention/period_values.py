"""Reads a period as users hold it: a number of days, an interval, or a duration's text."""

import re
from contextlib import suppress

from sweeper import RetentionPeriod

# What stands for the period of a tenant that keeps everything. Each is a reason under `kept`.
NO_POLICY, BELOW_MIN = "no_policy", "below_min"

_DAYS = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_CLOCK = re.compile(r"([0-9]+):([0-9]{2}):([0-9]{2}(?:\.[0-9]+)?)$")
_ISO = re.compile(r"P((?:[0-9.]+[YMWD])*)(?:T((?:[0-9.]+[HMS])+))?")
_NOT_POSITIVE = re.compile(r"-[0-9].*|0+(\.0+)? ?[A-Za-z]*")


def read_period(value: object, least: RetentionPeriod) -> str | None:
    """The period as a duration's text, or `BELOW_MIN`. None if it cannot be read."""
    text = _as_duration(str(value).strip())
    with suppress(ValueError):
        period = RetentionPeriod.parse(text)
        return BELOW_MIN if period < least else str(period)
    return BELOW_MIN if _NOT_POSITIVE.fullmatch(text) or text == "00h00min00s" else None


def _as_duration(text: str) -> str:
    if _DAYS.fullmatch(text):
        return f"{float(text):.9f}d"
    if iso := _ISO.fullmatch(text):
        date, time = iso.groups("")
        return date.replace("M", "mo") + time.replace("M", "min")
    # As PostgreSQL writes an interval: 1 year 2 mons 3 days 04:05:06
    return _CLOCK.sub(r"\1h\2min\3s", re.sub(r"\bmons?\b", "mo", text))

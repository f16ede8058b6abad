"""Lengths of time in words, rounded for people."""

from datetime import datetime

from sweeper.config.duration import Duration

# A length of time below the first number of seconds is rounded to a multiple of the second.
_ROUNDING = [(1, 0.001), (600, 1), (36_000, 60), (float("inf"), 3600)]


def span(seconds: float) -> str:
    """A length of time, rounded to what is worth reading."""
    step = next(step for below, step in _ROUNDING if seconds < below)
    return str(Duration(milliseconds=round(round(seconds / step) * step * 1000)))


def relative(moment: datetime | None, now: datetime) -> str | None:
    """A time as "in 5m", "2h ago" or "now"."""
    if moment is None:
        return None
    seconds = round((moment - now).total_seconds())
    if seconds == 0:
        return "now"
    return f"in {span(seconds)}" if seconds > 0 else f"{span(-seconds)} ago"

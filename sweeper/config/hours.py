"""A job's `hours`: the part of each day, by the wall clock, in which workers may run it."""

import math
import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

import msgspec

_DAY = 24 * 60
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SEPARATOR = re.compile(r"\s*(?:[-\u2010-\u2015\u2212]|to)\s*")
_TIME = re.compile(r"([0-9]{1,2})(?:[:.]([0-5][0-9])(?::00)?)?\s*(am|pm)?")


class Hours(msgspec.Struct, frozen=True):
    """A daily window that includes its start and not its end, in minutes after midnight."""

    start: int
    end: int
    zone: str

    @classmethod
    def parse(cls, text: str, zone: str) -> "Hours | None":
        """The window that `text` spells, or None if it is the whole day."""
        times = [_minutes(part) for part in _SEPARATOR.split(text.strip().lower())]
        start, end = times if len(times) == 2 else (None, None)
        if start is None or end is None:
            raise ValueError(f'`hours` {text!r} is not one range of times, such as "01:00-05:00"')
        if (start, end) == (0, _DAY):
            return None
        if start % _DAY == end % _DAY:
            raise ValueError("`hours` ends when it starts; for the whole day, leave the key out")
        return cls(start % _DAY, end, zone)

    def __contains__(self, moment: datetime) -> bool:
        local = moment.astimezone(ZoneInfo(self.zone))
        minute = local.hour * 60 + local.minute
        return (minute - self.start) % _DAY < (self.end - self.start) % _DAY

    def opens(self, moment: datetime) -> datetime:
        """The start of the window that `moment` is in, or else of the next one."""
        if moment in self:
            return self._change(moment, -self._step) + self._step
        return self._change(moment, self._step)

    def closes(self, moment: datetime) -> datetime:
        """The end of the window that `moment` is in."""
        return self._change(moment, self._step)

    @property
    def _step(self) -> timedelta:
        """Both ends are multiples of this, as are the zones' offsets and clock changes."""
        return timedelta(minutes=math.gcd(self.start, self.end, 15))

    def _change(self, moment: datetime, step: timedelta) -> datetime:
        return _walk(self, moment.astimezone(UTC) - (moment - _EPOCH) % self._step, step)

    def __str__(self) -> str:
        start, end = (f"{time // 60:02}:{time % 60:02}" for time in (self.start, self.end))
        return f"{start}-{end} {self.zone}"


@lru_cache(maxsize=1024)  # each job asks every second
def _walk(hours: Hours, moment: datetime, step: timedelta) -> datetime:
    """The first step into or out of the window. Steps in UTC need no rule for clock changes."""
    inside = moment in hours
    while (moment in hours) == inside:
        moment += step
    return moment


def _minutes(text: str) -> int | None:
    """A time of day. A bare number is none, since "9-5" and cron's "1-5" would be misread."""
    found = _TIME.fullmatch(text)
    if not found or not (found[2] or found[3]):
        return None
    hour, minute = int(found[1]), int(found[2] or 0)
    if found[3]:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + (12 if found[3] == "pm" else 0)
    total = hour * 60 + minute
    return total if total <= _DAY else None

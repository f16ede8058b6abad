"""Respells the instants that PostgreSQL prints, so that their text is the same in every zone."""

import re
from datetime import UTC, datetime

from psycopg.abc import Buffer
from psycopg.adapt import Loader

TYPES = ("timestamptz", "tstzrange", "tstzmultirange")

_INSTANT = re.compile(r"(\d{4,})(-\d\d-\d\d \d\d:\d\d:\d\d)(\.\d+)?([+-][\d:]+)( BC)?")
_CALENDAR_REPEATS = 400  # years


class UtcLoader(Loader):
    """Gives the text that a session in UTC would. Keys, cursors and ids are compared as text."""

    def load(self, data: Buffer) -> str:
        text = str(data, "utf-8")
        return text if text.endswith("+00") else _INSTANT.sub(_in_utc, text)


def _in_utc(found: re.Match[str]) -> str:
    digits, rest, fraction, offset, before_christ = found.groups("")
    year = 1 - int(digits) if before_christ else int(digits)
    # PostgreSQL has years that Python lacks, so use one with the same calendar.
    stand_in = 2000 + year % _CALENDAR_REPEATS
    moment = datetime.fromisoformat(f"{stand_in}{rest}{offset}").astimezone(UTC)
    year += moment.year - stand_in
    year, era = (year, "") if year > 0 else (1 - year, " BC")
    return f"{year:04}{moment.isoformat(' ')[4:19]}{fraction}+00{era}"

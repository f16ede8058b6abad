"""Works out in which zone to read the times that have none, and whether that is safe."""

import re
import struct
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from io import BytesIO
from zoneinfo import ZoneInfo, available_timezones

from sweeper.db.table_info import Column, TableInfo
from sweeper.errors import UnknownZone

HOST_ZONE = "localtime"  # a machine's own zone, whose rules are taken as unknown

# PostgreSQL takes these zones' names for abbreviations, which have no summer time.
_SAME_ZONE = {
    "CET": "Europe/Brussels",
    "MET": "Europe/Brussels",
    "EET": "Europe/Athens",
    "WET": "Europe/Lisbon",
}
_NAMED = re.compile(r"(?:AT TIME ZONE |timezone\()\(*'([^']+)'", re.IGNORECASE)
_CLOCK = re.compile(
    r"\b(now\(\)|\w+_timestamp\(\)|current_timestamp|current_date|localtimestamp)|'now'",
    re.IGNORECASE,
)
_POSIX = re.compile(
    r"(?:<[^>]*>|[A-Z]*)(?P<offset>[+-]?[\d:]+)"
    r"(?:(?P<summer><[^>]*>|[A-Z]+)(?P<summer_offset>[+-]?[\d:]+)?(?P<rule>,.+)?)?",
    re.IGNORECASE,
)


def sql_name(name: str) -> str:
    """What PostgreSQL's AT TIME ZONE must be given for the zone."""
    return _SAME_ZONE.get(name, name)


def load(name: str) -> ZoneInfo:
    """Load a zone by the name that the config or the database gives it."""
    if zone := _find(name):
        return zone
    raise UnknownZone(
        f"the rules of the time zone {name!r} are not known here; set `time_zone` to the zone"
        ' in which the application writes, such as "UTC" or "Europe/Berlin"'
    )


def from_setting(value: str) -> str:
    """The zone that `SET TimeZone` means by a value, which may be in any case, or hours east."""
    with suppress(ValueError):
        return f"UTC{-float(value):+g}"  # POSIX counts hours west
    return _names_by_lower_case().get(value.lower(), value)


def infer(info: TableInfo, column: Column) -> str:
    """The zone that the column's default names, or else the database's."""
    return _zone_in_default(column) or info.zone


def doubt(info: TableInfo, column: Column, *, is_file: bool) -> str | None:
    """Explain why the zone that `infer` gives could delete rows early, or return None."""
    zone = infer(info, column)
    rivals: list[str | None] = list(info.rival_zones)
    if _zone_in_default(column):
        rivals = []
    elif not _CLOCK.search(column.default or ""):
        # Many frameworks write UTC, whatever the database's zone.
        rivals += [*map(_zone_in_default, info.columns), "UTC"]
        # A file has no zone, so an application may write that of the machine they share.
        if is_file and max(time.timezone, time.altzone) > 0:
            rivals.append(HOST_ZONE)
    if _find(zone) is None:
        rivals = ["UTC"]
    rival = next((each for each in rivals if each and _may_be_ahead(zone, each)), None)
    if rival is None:
        return None
    return (
        f"{info.name}.{column.name} has times with no zone. They may be in {zone} or in {rival},"
        f" and a wrong guess would delete rows early; set `time_zone` to {_as_setting(zone)}"
        f" or to {_as_setting(rival)}, whichever the application writes"
    )


def _zone_in_default(column: Column) -> str | None:
    named = _NAMED.search(column.default or "")
    if named is None or column.family == "timestamptz":
        return None
    return "UTC" if named[1].upper() in ("UTC", "GMT", "Z") else named[1]


def _may_be_ahead(name: str, other_name: str) -> bool:
    """Whether the first zone is east of the second in some season, or either is unknown."""
    zone, other = _find(name), _find(other_name)
    if zone is None or other is None:
        return True
    seasons = [datetime(datetime.now(UTC).year, month, 1, tzinfo=UTC) for month in (1, 4, 7, 10)]
    return any(day.replace(tzinfo=zone) < day.replace(tzinfo=other) for day in seasons)


def _as_setting(name: str) -> str:
    zone = _find(name)
    return f'"{name}"' if zone and zone.key else 'the local zone, such as "Europe/Berlin"'


@cache
def _names_by_lower_case() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}


@cache
def _find(name: str) -> ZoneInfo | None:
    if name == HOST_ZONE:  # the zone database may have that name too, for this machine's
        return None
    with suppress(KeyError, ValueError, OSError):
        return ZoneInfo(sql_name(name).removeprefix("posix/"))
    with suppress(ValueError):
        return _from_posix(name)
    return None


def _from_posix(text: str) -> ZoneInfo | None:
    """`zoneinfo` reads a rule such as `UTC+3` only as the last line of a zone file (RFC 8536)."""
    parts = _POSIX.fullmatch(text)
    if parts is None:
        return None
    rule = f"STD{parts['offset']}"
    if parts["summer"]:  # given no dates, PostgreSQL takes those of the United States
        rule += f"DST{parts['summer_offset'] or ''}{parts['rule'] or ',M3.2.0,M11.1.0'}"
    empty = b"TZif2" + bytes(15) + struct.pack(">6l", 0, 0, 0, 0, 1, 1) + bytes(7)
    return ZoneInfo.from_file(BytesIO(empty * 2 + f"\n{rule}\n".encode()))

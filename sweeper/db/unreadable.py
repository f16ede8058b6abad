"""Says what a column's values look like when none of them reads as a time."""

import re
from collections.abc import Sequence
from typing import Any

from sweeper.db import samples, times

# Zero, empty text, and the zero times of Go, .NET and MySQL all mean "never".
_NEVER = re.compile(r"|-1|0(\.0*)?|-infinity|000[01]-0[01]-0[01].*")


def describe(values: Sequence[Any]) -> str | None:
    """Describe their form and the fix, quoting no value. None if all of them mean "never"."""
    value = next((value for value in values if not _NEVER.fullmatch(str(value))), None)
    if value is None:
        return None
    if isinstance(value, bytes):
        return "they are bytes; name a column that holds times"

    form = re.sub(r"[^\W\d_]", "a", re.sub(r"\d", "9", str(value)[:40]))
    time_format = samples.time_format([value])
    if time_format and (moment := times.read(value, time_format, "UTC")):
        return (
            f'they look like {form}, which time_format = "{time_format}" reads as a time in'
            f" {moment.year}"
        )
    return f"they look like {form!r}, which is neither ISO 8601 nor in any `time_format`"

"""Reads cron as people paste it from other schedulers, and refuses what they disagree on."""

import re
from zoneinfo import ZoneInfo

from sweeper.config.section import time_zone

_ZONE = re.compile(r"""\s*(?:CRON_TZ|TZ)=(["']?)(?P<zone>\S*?)\1(?:\s+|$)""")
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FIVE = "write five fields: minute, hour, day, month and weekday"
_REFUSED = {
    r"^@EVERY|^RATE\(": 'is an interval; write it as every = "5m"',
    r"^@": f"is none of {', '.join(_NICKNAMES)}",
    r"^CRON\(": f"is in AWS's form, which ends with a year and calls Sunday 1; {_FIVE}",
    r"\b[HR]\b|~": "has H, R or ~, for which each scheduler picks its own time; write a number",
    r"[0-9]W\b": "has W, Quartz's nearest weekday; write a day, or LW for the last weekday",
    r"\bL-": "counts back from the month's end, as Quartz does; only L and LW are read",
}


def split_zone(text: str) -> tuple[ZoneInfo | None, str]:
    """The zone of a `CRON_TZ=` or `TZ=` prefix, and the expression after it."""
    prefix = _ZONE.match(text)
    if prefix is None:
        return None, text
    try:
        return time_zone(prefix["zone"]), text[prefix.end() :]
    except ValueError as error:
        raise ValueError(f"`cron` has a bad prefix: {error}") from None


def without_nickname(expression: str) -> str:
    return _NICKNAMES.get(expression.strip().lower(), expression)


def plain(text: str) -> str:
    """The expression with no zone and no `?`, as every release can read it from the state."""
    expression = split_zone(text)[1]
    fields = without_nickname(expression).upper().split()
    if problem := _problem(fields):
        raise ValueError(f"`cron` {problem}")
    expression = re.sub(r"(?i)(MON|TUE|WED|THU|FRI|SAT)-SUN", r"\1-7", expression)
    if "?" not in fields:
        return expression
    fields = expression.replace("?", "*").split()
    # Only with five fields does a daily time come exactly once on the day of a clock change.
    return " ".join(fields[1:] if len(fields) == 6 and fields[0] == "0" else fields)


def _problem(fields: list[str]) -> str | None:
    if any("/" in field and re.search("[A-Z]/[A-Z]|^/", field) for field in fields[5:]):
        return f"seems to end with a command; {_FIVE}"
    for pattern, problem in _REFUSED.items():
        if re.search(pattern, " ".join(fields)):
            return problem
    if len(fields) == 7:
        return f"has seven fields, as Quartz's with a year has; {_FIVE}"
    if len(fields) not in (5, 6):
        return f"has the wrong number of fields; {_FIVE}"
    *times, _, month, weekday = fields
    if len(fields) == 6 and ("?" in (times[2], month) or re.search("[0-9]{4}", weekday)):
        return f"has six fields and ends with a year, as AWS's does, where Sunday is 1; {_FIVE}"
    if len(fields) == 6 and "?" not in fields and not re.search("[A-Z]{3}", weekday):
        return (
            "has six fields, and the extra one is the first to Spring but the last to croniter"
            f" and Nomad; {_FIVE}, or with seconds first write ? as the day or the weekday"
        )
    if any("?" in field for field in (*times, month)):
        return "may have ? only as its day or its weekday"
    if re.search(r"(?<![0-9])L\b", weekday):
        return "has L in its weekday, which Quartz reads as Saturday; for the last Friday write 5L"
    if "?" in fields and re.search(r"(?<![#/0-9])[0-9]", weekday):
        return (
            "has ? and a numbered weekday, and 1 is Sunday to Quartz and AWS but Monday to cron;"
            " name the day, as in MON-FRI, or write * for the ? if 1 is Monday"
        )
    return None

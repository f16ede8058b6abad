"""Finds the archived rows whose partition has gone, and says what to create for them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

from sweeper import Database, Table

from .records import Record

_NAME_BYTES = 63


def without_partition(
    database: Database, table: Table, records: Sequence[Record]
) -> dict[str, list[Record]]:
    """The records that no partition would take, by the statement that makes one for them."""
    partitioner = database.dialect.partitioner(database)
    column = partitioner and partitioner.range_column(table.qualified)
    if not (partitioner and column):
        return {}
    partitions, family = partitioner.partitions(table.qualified), table.column(column).family
    if any(each.is_default for each in partitions):
        return {}

    def place(value: object) -> Any:
        text = str(value)
        return Decimal(text) if family in ("integer", "number") else datetime.fromisoformat(text)

    gaps: dict[tuple[str | None, str | None], list[Record]] = defaultdict(list)
    found = {}
    with suppress(ValueError, TypeError, ArithmeticError):  # the database judges other values
        lowers = {place(p.lower): p.lower for p in partitions if p.lower is not None}
        uppers = {place(p.upper): p.upper for p in partitions if p.upper is not None}
        open_below = len(partitions) - len(lowers)
        for record in records:
            value = place(record.row.get(column))
            ended = [end for end in uppers if end <= value]
            later = [start for start in lowers if start > value]
            if len(ended) == len(lowers) - len(later) + open_below:  # all that began have ended
                gap = uppers[max(ended)] if ended else None, lowers[min(later)] if later else None
                gaps[gap].append(record)
        for (lower, upper), rows in gaps.items():
            end = upper or _past(max(place(record.row[column]) for record in rows), family)
            statement = partitioner.create_statement(table.qualified, _name(table, end), lower, end)
            found[statement] = rows
    return found


def _past(value: Decimal | datetime, family: str) -> str:
    """A bound soon after the value, which leaves later ranges free."""
    if isinstance(value, Decimal):
        return str(int(value) + 1)
    day: date = value.date() + timedelta(days=1)
    return f"{day} 00:00:00+00" if family == "timestamptz" else str(day)


def _name(table: Table, end: str) -> str:
    suffix = "_before_" + re.sub(r"\D", "", end.partition(" 00:00:00")[0])
    return table.info.name.encode()[: _NAME_BYTES - len(suffix)].decode(errors="ignore") + suffix

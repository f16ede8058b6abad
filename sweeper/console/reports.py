"""Lays out any kind's report, or a receipt, as tables."""

import json
import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

_INSTANT = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z")


class Table(NamedTuple):
    """With no `columns`, each row is a name and its value, or else one item of a list."""

    title: str
    columns: list[str]
    rows: list[list[Any]]


def tables(report: Mapping[str, Any], title: str = "") -> Iterator[Table]:
    """The report's own figures, and then a table for each of its parts that has any."""
    parts = {name: it for name, it in report.items() if isinstance(it, dict | list)}
    own = {name: it for name, it in report.items() if name not in parts and it is not None}
    if own:
        yield Table(title, [], [[_words(name), _cell(it)] for name, it in own.items()])
    for name, part in parts.items():
        if any(part.values()) if isinstance(part, dict) else part:
            yield from _tables_of_part(part, f"{title}: {_words(name)}" if title else _words(name))


def _tables_of_part(part: dict[str, Any] | list[Any], title: str) -> Iterator[Table]:
    items = list(part.values()) if isinstance(part, dict) else part
    if all(isinstance(item, dict) for item in items):
        columns = list(dict.fromkeys(name for item in items for name in item))
        rows = [[_cell(item.get(name)) for name in columns] for item in items]
        if isinstance(part, dict):  # its keys are the user's names, such as those of tables
            columns, rows = ["name", *columns], [[k, *r] for k, r in zip(part, rows, strict=True)]
        yield Table(title, [_words(name) for name in columns], rows)
    elif isinstance(part, dict):
        yield from tables(part, title)
    else:
        yield Table(title, [], [[_cell(item)] for item in items])


def _words(name: str) -> str:
    return name.replace("_", " ")


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    is_time = isinstance(value, str) and _INSTANT.fullmatch(value)
    return datetime.fromisoformat(value) if is_time else value

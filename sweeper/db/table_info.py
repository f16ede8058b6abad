"""Descriptions of tables and columns, and the quoting of their names."""

import re
from collections.abc import Iterable
from typing import Literal

import msgspec

Family = Literal[
    "text", "integer", "number", "bytes", "json", "timestamptz", "timestamp", "date", "other"
]
_SURROGATE = re.compile("[\ud800-\udfff]")
_NULL = r"""[(\s]*NULL[)\s]*(::("[^"]*"|[\w\s.,()\[\]])+)*"""


class Column(msgspec.Struct, frozen=True):
    """A column, as the catalog describes it."""

    name: str
    type: str  # as the database spells it
    family: Family
    nullable: bool
    generated: bool = False
    default: str | None = None  # as SQL; its domain's, if it has none of its own


class TableInfo(msgspec.Struct, frozen=True, cache_hash=True):
    """A table or a view, as the catalog describes it."""

    dialect: str  # its name
    schema: str | None
    name: str
    columns: tuple[Column, ...]
    primary_key: tuple[str, ...]
    unique_keys: tuple[tuple[str, ...], ...]  # the primary key first; no partial indexes
    # Changes with its columns, and with the foreign keys and triggers that a delete would fire.
    fingerprint: str = ""
    zone: str = "UTC"  # the database's, as it spells it
    rival_zones: tuple[str, ...] = ()  # others, in which the catalog suggests times are written

    def column(self, name: str) -> Column | None:
        """The column of that name; failing that, the only one that differs from it in case."""
        alike = [column for column in self.columns if column.name.lower() == name.lower()]
        exact = [column for column in alike if column.name == name]
        return (exact or alike)[0] if exact or len(alike) == 1 else None

    def __str__(self) -> str:
        return self.name if self.schema in (None, "public") else f"{self.schema}.{self.name}"


def unless_null(default: str | None) -> str | None:
    """A default as a catalog spells it, or None if it is NULL, cast to a type or not."""
    return None if default is None or re.fullmatch(_NULL, default, re.IGNORECASE) else default


def quoted(*parts: str | None) -> str:
    """Join the parts of a qualified name as SQL, skipping any that are None."""
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts if part is not None)


def listed(columns: Iterable[Column]) -> str:
    """The columns' names as a list in SQL."""
    return ", ".join(quoted(column.name) for column in columns)


def is_utf8(value: object) -> bool:
    """False for text that holds bytes which are not UTF-8, as Python's surrogate escapes."""
    return not isinstance(value, str) or value.isascii() or not _SURROGATE.search(value)


def split_name(text: str) -> tuple[str | None, str]:
    """The schema and the table in `table`, `schema.table` or `"My.Schema"."My Table"`."""
    part = r'("(?:[^"]|"")+"|[^".]+)'
    found = re.fullmatch(rf"(?:{part}\.)?{part}", text)
    if not found:
        return None, text
    return _unquoted(found[1]) if found[1] else None, _unquoted(found[2])


def _unquoted(part: str) -> str:
    return part[1:-1].replace('""', '"') if part.startswith('"') else part

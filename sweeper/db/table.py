"""One of the user's tables, addressed by our names for its columns."""

import json
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import sqlalchemy as sa

from sweeper.config.fleet import Status, TableSettings
from sweeper.db import dialects, zones
from sweeper.db.sql import Condition, Declared, Expression, Untyped, bind, fragment
from sweeper.db.table_info import Column, TableInfo, quoted
from sweeper.db.times import TimeColumn
from sweeper.errors import SweeperError, suggest

Key = tuple[Any, ...]

_ABSENT = Column("NULL", "text", "text", nullable=True)
_ROW_ADDRESS = {
    "sqlite": Column("_rowid_", "INTEGER", "integer", nullable=False),
    "postgresql": Column("ctid", "tid", "other", nullable=False),
}


class Table:
    def __init__(self, info: TableInfo, settings: TableSettings) -> None:
        self.info = info
        self.settings = settings
        self.dialect = dialects.named(info.dialect)
        columns = [*info.columns, _ROW_ADDRESS[info.dialect]]
        self.sql = sa.table(
            _exactly(info.name),
            *(sa.column(_exactly(column.name), Untyped()) for column in columns),
            schema=info.schema and _exactly(info.schema),
        )
        self._found: dict[str, Column | None] = {}

    def __str__(self) -> str:
        return str(self.info)

    @property
    def qualified(self) -> str:
        """Its name as SQL."""
        return quoted(self.info.schema, self.info.name)

    def __contains__(self, name: str) -> bool:
        return self.column(name) is not _ABSENT

    def __getitem__(self, name: str) -> Expression:
        """The column, or NULL where the table has none."""
        return self.sql.c[self.column(name).name] if name in self else sa.cast(sa.null(), sa.Text)

    def column(self, name: str) -> Column:
        if name not in self._found:
            self._found[name] = self.info.column(self.settings.columns.get(name, name))
        return self._found[name] or _ABSENT

    def require(self, *names: str) -> None:
        for name in names:
            if name not in self:
                real = self.settings.columns.get(name, name)
                hint = suggest(real, [column.name for column in self.info.columns])
                raise SweeperError(f"the table {self} has no column {real!r}{hint}")

    def text(self, name: str) -> Expression:
        """The column as text, which compares with anything: an enum, a UUID, a number."""
        family = self.column(name).family
        if family == "timestamptz":  # as its values are read, whatever the database's zone
            return sa.cast(sa.func.timezone("UTC", self[name]), sa.Text).concat("+00")
        return self[name] if family == "text" else sa.cast(self[name], sa.Text)

    def id_text(self, name: str) -> Expression:
        """The column as an id is shown and typed: as `text`, but with bytes in hex."""
        if self.column(name).family != "bytes":
            return self.text(name)
        if self.info.dialect == "postgresql":
            return sa.func.encode(self[name], "hex")
        is_blob = sa.func.typeof(self[name]) == "blob"
        return sa.case((is_blob, sa.func.lower(sa.func.hex(self[name]))), else_=self.text(name))

    def time(self, name: str) -> TimeColumn:
        return self._time(self[name], self.column(name))

    def time_of(self, expression: str) -> TimeColumn:
        """The times that the user's own SQL gives for each row."""
        return self._time(fragment(expression), Column(expression, "text", "other", nullable=True))

    def _time(self, stored: Expression, column: Column) -> TimeColumn:
        info, given = self.info, self.settings.time_zone
        zone = given.key if given else zones.infer(info, column)
        doubt = None if given else zones.doubt(info, column)
        return TimeColumn(stored, column, info.dialect, self.settings.time_format, zone, doubt)

    def spellings(self, status: Status) -> list[str]:
        """How this table writes one of our statuses. The first is the one that we write."""
        given = self.settings.values.get(status, status)
        booleans = ("0", "1") if self.info.dialect == "sqlite" else ("false", "true")
        return [
            booleans[value] if isinstance(value, bool) else str(value)
            for value in (given if isinstance(given, list) else [given])
        ]

    def has_status(self, *statuses: Status) -> Condition:
        """NULL where the status is, so that its negation does not select such a row either."""
        if "status" not in self:
            return sa.true() if "active" in statuses else sa.false()
        return self.text("status").in_([s for status in statuses for s in self.spellings(status)])

    def lacks_status(self, status: Status) -> Condition:
        """Unlike the negation of `has_status`, true where the status is NULL."""
        return ~sa.func.coalesce(self.has_status(status), False, type_=sa.Boolean)

    def matches(self, name: str, other: "Table", other_name: str) -> Condition:
        """Joins a column to another table's, as text if their types differ."""
        alike = self.column(name).type == other.column(other_name).type
        if alike or self.info.dialect == "sqlite":
            return self[name] == other[other_name]
        return self.text(name) == other.text(other_name)

    def is_unique(self, *names: str) -> bool:
        real = {self.column(name).name for name in names}
        return any(set(key) <= real for key in self.info.unique_keys)

    @property
    def key(self) -> list[Column]:
        """Columns that tell the rows apart. Failing those, the row's place in the table."""
        columns = {column.name: column for column in self.info.columns}
        keys = [[columns[name] for name in key] for key in self.info.unique_keys]
        if not self.info.primary_key:
            keys.sort(key=lambda key: any(column.nullable for column in key))
        return keys[0] if keys else [self.address]

    @property
    def has_null_keys(self) -> bool:
        """Whether `key` allows NULL, and so may miss some rows."""
        return any(column.nullable for column in self.key)

    @property
    def address(self) -> Column:
        return _ROW_ADDRESS[self.info.dialect]

    def of(self, columns: Sequence[Column]) -> list[Expression]:
        return [self.sql.c[column.name] for column in columns]

    def among(self, columns: Sequence[Column], keys: Sequence[Key]) -> Condition:
        """The rows with exactly these keys, bound as one value since parameters are limited."""
        left = sa.tuple_(*self.of(columns)) if len(columns) > 1 else self.of(columns)[0]
        if self.info.dialect == "sqlite":
            return left.in_(_sqlite_set(keys, len(columns)))
        arrays = [
            sa.cast(bind(_postgres_array([key[n] for key in keys])), Declared(column.type + "[]"))
            for n, column in enumerate(columns)
        ]
        if len(arrays) == 1:
            return left == sa.any_(arrays[0])
        return left.in_(sa.select(*map(sa.func.unnest, arrays)))

    def text_among(self, name: str, texts: Iterable[str]) -> Condition:
        """The rows whose column reads as one of `texts`, whatever its type."""
        if self.info.dialect == "sqlite":
            return self.id_text(name).in_(_sqlite_set([(text,) for text in texts], 1))
        return self.id_text(name) == sa.any_(bind(list(texts)))


def _sqlite_set(keys: Sequence[Key], width: int) -> Any:
    values = keys if width > 1 else [key[0] for key in keys]
    if set(map(type, chain.from_iterable(keys))) - {int, str}:
        return values  # JSON carries no bytes, and might round a float
    each = sa.func.json_each(bind(json.dumps(values))).table_valued("value")
    parts = [sa.func.json_extract(each.c.value, f"$[{n}]") for n in range(width)]
    return sa.select(*parts) if width > 1 else sa.select(each.c.value)


def _postgres_array(values: list[Any]) -> object:
    """Whole numbers and text as an array's literal, which psycopg takes far longer to write."""
    types = set(map(type, values))
    if types == {int}:
        return "{" + json.dumps(values)[1:-1] + "}"
    if types == {str}:
        escaped = [value.replace("\\", "\\\\").replace('"', '\\"') for value in values]
        return '{"' + '","'.join(escaped) + '"}'
    return values


def _exactly(name: str) -> str:
    return sa.quoted_name(name, quote=True)

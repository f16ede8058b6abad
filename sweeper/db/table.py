"""One of the user's tables, whose columns are looked up by Sweeper's names for them."""

from collections.abc import Iterable, Sequence

import sqlalchemy as sa

from sweeper.config.fleet import Status, TableSettings
from sweeper.db import dialects, zones
from sweeper.db.protocols import Key as Key
from sweeper.db.sql import Condition, Expression, Untyped, fragment
from sweeper.db.table_info import Column, TableInfo, quoted
from sweeper.db.times import TimeColumn
from sweeper.errors import SweeperError, suggest

_ABSENT = Column("NULL", "text", "text", nullable=True)


class Table:
    """A table as found in the database, with the config's mapping of names to its columns."""

    def __init__(self, info: TableInfo, settings: TableSettings) -> None:
        self.info = info
        self.settings = settings
        self.dialect = dialects.named(info.dialect)
        columns = [*info.columns, self.address]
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
        """The column that the config maps to `name`, or a NULL column if there is none."""
        if name not in self._found:
            self._found[name] = self.info.column(self.settings.columns.get(name, name))
        return self._found[name] or _ABSENT

    def require(self, *names: str) -> None:
        """Raise unless the table has all of these columns."""
        for name in names:
            if name not in self:
                real = self.settings.columns.get(name, name)
                hint = suggest(real, [column.name for column in self.info.columns])
                raise SweeperError(f"the table {self} has no column {real!r}{hint}")

    def text(self, name: str) -> Expression:
        """The column as text, which compares with anything: an enum, a UUID, a number."""
        return self.dialect.as_text(self[name], self.column(name))

    def id_text(self, name: str) -> Expression:
        """The column as an id is shown and typed: as `text`, but with bytes in hex."""
        family = self.column(name).family
        may_be_binary = family == "bytes" or (family != "text" and self.dialect.compares_any_types)
        return self.dialect.as_hex(self[name]) if may_be_binary else self.text(name)

    def time(self, name: str) -> TimeColumn:
        """The column as times, in the table's `time_format` and `time_zone`."""
        return self._time(self[name], self.column(name))

    def time_of(self, expression: str) -> TimeColumn:
        """The times that the user's own SQL gives for each row."""
        return self._time(fragment(expression), Column(expression, "text", "other", nullable=True))

    def _time(self, stored: Expression, column: Column) -> TimeColumn:
        info, given = self.info, self.settings.time_zone
        zone = given.key if given else zones.infer(info, column)
        doubt = None if given else zones.doubt(info, column, is_file=self.dialect.is_file)
        return self.dialect.time_column(stored, column, self.settings.time_format, zone, doubt)

    def spellings(self, status: Status) -> list[str]:
        """How this table spells one of our statuses. We write the first spelling."""
        given = self.settings.values.get(status, status)
        return [
            self.dialect.boolean_text(value) if isinstance(value, bool) else str(value)
            for value in (given if isinstance(given, list) else [given])
        ]

    def has_status(self, *statuses: Status) -> Condition:
        """The rows with one of the statuses. A NULL status matches neither it nor its negation."""
        if "status" not in self:
            return sa.true() if "active" in statuses else sa.false()
        return self.text("status").in_([s for status in statuses for s in self.spellings(status)])

    def lacks_status(self, status: Status) -> Condition:
        """Unlike the negation of `has_status`, true where the status is NULL."""
        return ~sa.func.coalesce(self.has_status(status), False, type_=sa.Boolean)

    def matches(self, name: str, other: "Table", other_name: str) -> Condition:
        """Joins a column to another table's, as text if their types differ."""
        alike = self.column(name).type == other.column(other_name).type
        if alike or self.dialect.compares_any_types:
            return self[name] == other[other_name]
        return self.text(name) == other.text(other_name)

    def is_unique(self, *names: str) -> bool:
        """Whether some unique key consists only of these columns."""
        real = {self.column(name).name for name in names}
        return any(set(key) <= real for key in self.info.unique_keys)

    @property
    def key(self) -> list[Column]:
        """The columns that identify a row: a unique key, or else its address."""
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
        """The hidden column that says where a row is stored."""
        return self.dialect.row_address

    @property
    def identity(self) -> list[Expression]:
        """Values that tell all its rows apart within one statement, and are never NULL."""
        if self.info.unique_keys and not self.has_null_keys:
            return self.of(self.key)
        heir = [self.dialect.part_id(self)] if self.dialect.catalog.inheritance else []
        return [*self.of([self.address]), *heir]

    def of(self, columns: Sequence[Column]) -> list[Expression]:
        """The columns as SQL expressions."""
        return [self.sql.c[column.name] for column in columns]

    def among(self, columns: Sequence[Column], keys: Sequence[Key]) -> Condition:
        """The rows with exactly these keys, however many they are."""
        return self.dialect.among(self, columns, keys)

    def text_among(self, name: str, texts: Iterable[str]) -> Condition:
        """The rows whose column reads as one of `texts`, whatever its type."""
        return self.dialect.text_among(self.id_text(name), list(texts))


def _exactly(name: str) -> str:
    return sa.quoted_name(name, quote=True)

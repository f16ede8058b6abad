"""The archive's format: gzipped JSON lines, a header and then one line a row with its children.

JSON holds each value as the driver gave it, so PostgreSQL's are mostly its own text. What JSON has
no form for is an object of one key: `hex` for bytes, `float` for infinity, and `text_hex` for text
that is not UTF-8.

Version 2 adds large objects and the tables that inherit. Other objects stay at version 1.
"""

import gzip
import math
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any, Literal

import msgspec

from sweeper import Damaged, Key, Table, large_objects

SUFFIX = ".ndjson.gz"
_COMPRESSION = 3

Version = Literal[1, 2]
Value = int | float | str | bool | dict[str, str] | None
Values = dict[str, Value]
LargeObject = large_objects.LargeObject


class Layout(msgspec.Struct, omit_defaults=True):
    """A table as it was, which is enough to make it again."""

    schema: str | None
    name: str
    columns: dict[str, str]  # with their types
    key: list[str]
    large_objects: dict[str, Literal["oid", "oid[]", "text"]] = {}  # columns that may name them

    @staticmethod
    def of(table: Table, oids: dict[str, Any]) -> "Layout":
        info = table.info
        types = {column.name: column.type for column in info.columns}
        key = [column.name for column in table.key] if info.unique_keys else []
        return Layout(info.schema, info.name, types, key, oids)

    def key_of(self, record: "Record") -> Key:
        return tuple(unpack(record.row[name]) for name in self.key)


class Header(msgspec.Struct):
    sweeper_archive: Version
    job: str
    run_id: str
    store: str
    scope_id: str | None
    dialect: str
    rows: int
    table: Layout
    children: dict[str, Layout]  # parents first
    scope_column: str | None = None  # what the table calls `scope_id`


class Record(msgspec.Struct, omit_defaults=True, gc=False):
    row: Values
    children: dict[str, list[Values]] = {}
    orphaned: bool = False  # one of its rows broke a foreign key, as SQLite allows
    large_objects: dict[int, LargeObject] = {}  # its children's too
    table: str | None = None  # under inheritance, the one that the row was in
    child_tables: dict[str, list[str]] = {}  # the same, for each of `children`

    @property
    def version(self) -> Version:
        return 2 if self.large_objects or self.table or self.child_tables else 1

    def rows_of(self, child: str) -> list["Record"]:
        """Its rows in a child table, each as a record of its own."""
        rows = self.children.get(child, [])
        return [
            Record(row, large_objects=self.large_objects, table=table)
            for row, table in zip_longest(rows, self.child_tables.get(child, []))
        ]


encode = msgspec.json.Encoder().encode
_decode_record = msgspec.json.Decoder(Record).decode


def packed(names: Sequence[str], row: Sequence[Any]) -> Values:
    return dict(zip(names, map(pack, row), strict=True))


def pack(value: Any) -> Value:
    if isinstance(value, bytes):
        return {"hex": value.hex()}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if isinstance(value, str) and not value.isascii():
        try:
            value.encode()
        except UnicodeError:
            return {"text_hex": value.encode(errors="surrogateescape").hex()}
    return value  # type: ignore[no-any-return]


def unpack(value: Value) -> Any:
    if not isinstance(value, dict):
        return value
    ((form, text),) = value.items()
    if form == "float":
        return float(text)
    data = bytes.fromhex(text)
    return data if form == "hex" else data.decode(errors="surrogateescape")


def write(header: Header, lines: Iterable[bytes]) -> bytes:
    return gzip.compress(b"\n".join([encode(header), *lines, b""]), _COMPRESSION, mtime=0)


def read(chunks: Iterable[bytes]) -> tuple[Header, list[Record]]:
    try:
        first, *lines = gzip.decompress(b"".join(chunks)).splitlines()
        header = msgspec.json.decode(first, type=Header)
        records = list(map(_decode_record, lines))
        _check(header, records)
    except (OSError, EOFError, zlib.error, ValueError, RecursionError) as error:
        raise Damaged(f"it is not an archive of rows: {error}") from None
    return header, records


def fields(chunks: Iterator[bytes]) -> Iterator[dict[str, str | None]]:
    """Each row's values as an operator would type them after `--key`."""
    header, records = read(chunks)
    return (as_typed(header, record) for record in records)


def as_typed(header: Header, record: Record) -> dict[str, str | None]:
    def typed(value: Value) -> str | None:
        if isinstance(value, dict):
            return next(iter(value.values()))
        return value if value is None or isinstance(value, str) else encode(value).decode()

    found = {name: typed(value) for name, value in record.row.items()}
    return found | {"scope_id": found.get(header.scope_column)} if header.scope_column else found


def _check(header: Header, records: list[Record]) -> None:
    if len(records) != header.rows:
        raise ValueError(f"it has {len(records)} of its {header.rows} rows")
    if not header.table.key or set(header.table.key) - header.table.columns.keys():
        raise ValueError("its table has no key")
    for layout in (header.table, *header.children.values()):
        if layout.large_objects.keys() - layout.columns.keys():
            raise ValueError(f"{layout.name} lacks a column that names large objects")
    for record in records:
        if any(len(t) != len(record.children.get(n, ())) for n, t in record.child_tables.items()):
            raise ValueError("a row's children and their tables do not match")
        if record.children.keys() - header.children.keys():
            raise ValueError("a row has children that the header does not describe")
        rows = [(header.table, record.row)]
        rows += [(header.children[n], row) for n, own in record.children.items() for row in own]
        for layout, row in rows:
            if list(row) != list(layout.columns):
                raise ValueError(f"a row does not have the columns of {layout.name}")
            for value in row.values():
                unpack(value)

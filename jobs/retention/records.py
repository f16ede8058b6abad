"""The archive's format: gzipped JSON lines, a header and then one line a row with its children.

JSON holds each value as the driver gave it, so PostgreSQL's are mostly its own text. What JSON has
no form for is an object of one key: `hex` for bytes, `float` for infinity, and `text_hex` for text
that is not UTF-8.

An object has the lowest version that can hold it. Version 2 adds large objects and the tables that
inherit. Version 3 adds unlinked rows, families that depend on each other, and overflow lines.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from typing import IO, Any, Literal

import msgspec
from isal import igzip, isal_zlib

from sweeper import Damaged, Key, Table, large_objects, readable

SUFFIX = ".ndjson.gz"
_COMPRESSION = 1  # of isal's 0 to 3
_UNREADABLE: Any = OSError, EOFError, isal_zlib.error, ValueError, RecursionError
_PACKED = {dict}

Version = Literal[1, 2, 3]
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
    cleared: list[str] = []  # the columns that unlinking sets to NULL
    is_shared: bool = False  # one of its rows may be under several of the object's rows

    @staticmethod
    def of(table: Table, **more: Any) -> "Layout":
        info = table.info
        types = {column.name: column.type for column in info.columns}
        key = [column.name for column in table.key] if info.unique_keys else []
        return Layout(info.schema, info.name, types, key, **more)

    def key_of(self, record: "Record") -> Key:
        return unpacked([record.row[name] for name in self.key])

    def keys_of(self, records: Sequence["Record"]) -> list[tuple[Value, ...]]:
        """Each record's key, still packed."""
        return list(zip(*([each.row[name] for each in records] for name in self.key), strict=True))


class Header(msgspec.Struct, omit_defaults=True):
    """An object's first line."""

    sweeper_archive: Version
    job: str
    run_id: str
    store: str
    scope_id: str | None
    dialect: str
    rows: int
    table: Layout
    children: dict[str, Layout]  # parents first
    scope_column: str | None  # what the table calls `scope_id`
    unlinked: dict[str, Layout] = {}  # for each link, its table's key and the referring columns
    is_tangled: bool = False  # its rows may refer to later ones, and so go back all at once
    overflow: int = 0  # how many lines follow the rows' own, with more of their children


class Record(msgspec.Struct, omit_defaults=True, gc=False):
    """One row with its family."""

    row: Values
    children: dict[str, list[Values]] = {}
    orphaned: bool = False  # one of its rows broke a foreign key, as SQLite allows
    large_objects: dict[int, LargeObject] = {}  # its children's too
    table: str | None = None  # under inheritance, the one that the row was in
    child_tables: dict[str, list[str]] = {}  # the same, for each of `children`
    unlinked: dict[str, list[Values]] = {}  # the rows that referred to it or to its children
    of: int | None = None  # in an overflow line, which has no `row`: the position of its row

    def rows_of(self, child: str) -> list["Record"]:
        """Its rows in a child table, each as a record of its own."""
        rows = self.children.get(child, [])
        return [
            Record(row, large_objects=self.large_objects, table=table)
            for row, table in zip_longest(rows, self.child_tables.get(child, []))
        ]

    def extend(self, more: "Record") -> None:
        """Add the rows of an overflow line."""
        for name, rows in more.children.items():
            self.children.setdefault(name, []).extend(rows)
        for name, tables in more.child_tables.items():
            self.child_tables.setdefault(name, []).extend(tables)
        for name, rows in more.unlinked.items():
            self.unlinked.setdefault(name, []).extend(rows)


_encoder = msgspec.json.Encoder()
encode = _encoder.encode
_decode_record = msgspec.json.Decoder(Record).decode


def child_rows(
    parents: Iterable[Record], name: str, layout: Layout
) -> Iterator[tuple[Record, Record]]:
    """Each row of a child table with its parent. One that several share comes with the first."""
    first: dict[bytes, Record] = {}
    for parent in parents:
        for child in parent.rows_of(name):
            if not layout.is_shared or first.setdefault(encode(child.row), parent) is parent:
                yield parent, child


def version(header: Header, records: Iterable[Record]) -> Version:
    """The lowest version that can hold the object."""
    if header.unlinked or header.is_tangled or header.overflow:
        return 3
    return 2 if any(r.large_objects or r.table or r.child_tables for r in records) else 1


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


def unpacked(values: Iterable[Value]) -> tuple[Any, ...]:
    row = tuple(values)
    return tuple(map(unpack, row)) if _has_packed(row) else row


def all_unpacked(rows: Iterable[Iterable[Value]]) -> list[tuple[Any, ...]]:
    """As `unpacked` for each row, but quicker where none has anything packed."""
    plain = list(map(tuple, rows))
    return list(map(unpacked, plain)) if _has_packed(chain.from_iterable(plain)) else plain


def _has_packed(values: Iterable[Value]) -> bool:
    return not _PACKED.isdisjoint(map(type, values))


def unpack(value: Value) -> Any:
    if not isinstance(value, dict):
        return value
    ((form, text),) = value.items()
    if form == "float":
        return float(text)
    data = bytes.fromhex(text)
    return data if form == "hex" else data.decode(errors="surrogateescape")


def compress(lines: Sequence[Header | Record]) -> bytes:
    """One gzip member. An object is one such, or several in a row."""
    return igzip.compress(_encoder.encode_lines(lines), _COMPRESSION, mtime=0)


def write(file: IO[bytes], lines: Iterable[Header | Record]) -> None:
    """Write an object that may be too large to hold."""
    with igzip.IGzipFile("", "wb", _COMPRESSION, file, mtime=0) as packed:  # type: ignore[no-untyped-call]
        for line in lines:
            packed.write(encode(line) + b"\n")  # type: ignore[no-untyped-call]


def read(chunks: Iterable[bytes]) -> tuple[Header, list[Record]]:
    """Check a whole object, and return all of it but its overflow."""
    found = lines(chunks)
    header = next(found)
    return header, [record for n, record in enumerate(found) if n < header.rows]


def overflow(chunks: Iterable[bytes]) -> Iterator[Record]:
    """The overflow lines one at a time, since they may be too many to hold."""
    found = lines(chunks)
    return islice(found, next(found).rows, None)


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


def lines(chunks: Iterable[bytes]) -> Iterator[Any]:
    """The header and then each record, checked as they are read."""
    source = readable(chunks)
    try:
        with igzip.IGzipFile(fileobj=source) as file:  # type: ignore[no-untyped-call]
            header = msgspec.json.decode(next(file, b""), type=Header)
            _check_header(header)
            yield header
            count = 0
            for count, record in enumerate(map(_decode_record, file), 1):
                _check_record(header, record, is_overflow=count > header.rows)
                yield record
        if count != header.rows + header.overflow:
            raise ValueError(f"it has {count} of its {header.rows + header.overflow} rows")
    except _UNREADABLE as error:
        while source.read1():  # a checksum that differs is the better explanation
            pass
        raise Damaged(f"it is not an archive of rows: {error}") from None


def _check_header(header: Header) -> None:
    if header.rows < 0 or (header.overflow and header.rows != 1 and not header.is_tangled):
        raise ValueError("its count of rows is impossible")
    for layout in (header.table, *header.unlinked.values()):
        if not layout.key:
            raise ValueError(f"{layout.name} has no key")
    for layout in (header.table, *header.children.values(), *header.unlinked.values()):
        if {*layout.key, *layout.large_objects, *layout.cleared} - layout.columns.keys():
            raise ValueError(f"{layout.name} lacks a column that its description names")


def _check_record(header: Header, record: Record, is_overflow: bool) -> None:
    if not is_overflow:
        _check_rows(header.table, [record.row])
    elif record.of is None or not 0 <= record.of < header.rows:
        raise ValueError("an overflow line belongs to no row")
    if not (record.children or record.child_tables or record.unlinked):
        return
    for name, tables in record.child_tables.items():
        if len(tables) != len(record.children.get(name, ())):
            raise ValueError("a row's children and their tables do not match")
    for layouts, own in ((header.children, record.children), (header.unlinked, record.unlinked)):
        for name, rows in own.items():
            if name not in layouts:
                raise ValueError("a row has children that the header does not describe")
            _check_rows(layouts[name], rows)


def _check_rows(layout: Layout, rows: list[Values]) -> None:
    names = list(layout.columns)
    for row in rows:
        if list(row) != names:
            raise ValueError(f"a row does not have the columns of {layout.name}")
        if _has_packed(row.values()):
            unpacked(row.values())

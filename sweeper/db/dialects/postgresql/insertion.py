"""Inserts any number of rows in one statement, with each table's as one JSON parameter."""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate, chain, starmap

import msgspec
import sqlalchemy as sa

from sweeper.db.dialects.row_operations import NewRows
from sweeper.db.protocols import Key
from sweeper.db.table_info import Column, listed
from sweeper.errors import Rejected

_JSON_TYPES = {str, int, bool, type(None)}


def insert(db: sa.Connection, inserts: Sequence[NewRows]) -> list[list[Key]]:
    """Return the `returning` columns of each table's new rows."""
    values = tuple(map(_as_json, inserts))
    if len(inserts) == 1:  # a table with a rule cannot be changed in a WITH
        with db.exec_driver_sql(_statement(inserts[0], ""), values) as result:
            return [list(result.cursor.fetchall())]

    parts = ", ".join(f"i{n} AS ({_statement(new, 'true, ')})" for n, new in enumerate(inserts))
    joins = "".join(f" FULL JOIN i{n} ON false" for n in range(1, len(inserts)))
    rows = db.exec_driver_sql(f"WITH {parts} SELECT * FROM i0{joins}", values).all()
    ends = list(accumulate(len(new.returning) + 1 for new in inserts))
    spans = zip([0, *ends], ends, strict=False)
    return [[row[start + 1 : end] for row in rows if row[start]] for start, end in spans]


def _statement(new: NewRows, marker: str) -> str:
    values = ", ".join(
        f"CAST(c{n} AS {column.type})" if _is_cast(column) else f"c{n}"
        for n, column in enumerate(new.columns)
    )
    types = ", ".join(
        f"c{n} {'text' if _is_cast(column) else column.type}"
        for n, column in enumerate(new.columns)
    )
    head = (
        f"INSERT INTO {new.table.qualified} ({listed(new.columns)}) OVERRIDING SYSTEM VALUE"
        f" SELECT {values} FROM json_to_recordset("
    )
    tail = f"::json) AS given ({types}) RETURNING {marker}{listed(new.returning)}"
    return "%s".join(text.replace("%", "%%") for text in (head, tail))


def _is_cast(column: Column) -> bool:
    """JSON would take its own text for a string. A cast would cut a value short with no error."""
    return column.family in ("json", "other") and "(" not in column.type


def _as_json(new: NewRows) -> str:
    rows = new.rows
    if not _JSON_TYPES.issuperset(map(type, chain.from_iterable(rows))):
        rows = [tuple(map(_as_text, row)) for row in rows]
    try:
        return msgspec.json.encode(list(starmap(_row_type(len(new.columns)), rows))).decode()
    except UnicodeError:
        raise Rejected(f"{new.table} cannot hold text that is not UTF-8") from None


@cache
def _row_type(width: int) -> type[msgspec.Struct]:
    """Encodes as a dict would, and is several times quicker to make."""
    return msgspec.defstruct("Row", [f"c{n}" for n in range(width)], gc=False)


def _as_text(value: object) -> object:
    if isinstance(value, bytes):
        return rf"\x{value.hex()}"
    return repr(value) if isinstance(value, float) else value

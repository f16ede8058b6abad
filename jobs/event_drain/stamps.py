"""Refuses a stamp column in which NULL does not mean pending, or a value does not mean shipped."""

import re
from typing import Any

import sqlalchemy as sa

from sweeper import Database, SweeperError, Table

WAY_OUT = (
    "if a status or a flag says what was sent, name it and its values under `status`; otherwise"
    " name as `drained_at`, under `columns`, a time that is NULL until its row is sent"
)
# Few, because every store of an idle fleet is asked in every pass.
_SAMPLE = 10

_TOO_SMALL = re.compile(r"(bool|bit|enum|tinyint|smallint|int2)|.*char[a-z ]*\([1-9]\)", re.I)
# Wider than what the sweeper can read: another program's spelling of a time is still a time.
_TIME = re.compile(r"[1-9]\d{6,}(\.\d+)?(e\+\d+)?$|.*\d\d:\d\d|\d+[-/.]\d+[-/.]\d+$")
# What programs write for "not yet" where they cannot write NULL.
_NEVER = re.compile(r"0\d{3}-|9999-|1753-01-01|1900-01-01|1969-12-31|1970-01-01")


def check_column(database: Database, table: Table, *, marks_rows: bool) -> None:
    """Raise if the stamp column's declaration is unfit. Beside a status it need not be NULL."""
    if "drained_at" not in table:
        return
    column = table.column("drained_at")
    facts = table.dialect.type_facts(database, column)
    if _TOO_SMALL.match(column.type) or not facts.can_hold_time:
        raise _refusal(table, f"has the type {column.type}, so it is a flag or a status")
    if column.generated:
        raise _refusal(table, "is generated, so the drain cannot set it")
    if not marks_rows:
        return
    if facts.forbids_null or not column.nullable:
        raise _refusal(table, "is NOT NULL, so no row would ever be pending")
    if column.default is not None:
        raise _refusal(table, f"has the default {column.default}, so new rows read as shipped")


def read(database: Database, table: Table, query: sa.Executable) -> list[object]:
    """Run a query of stamps. Raise if one of them is not a time."""
    values: list[object] = [stamp for (stamp,) in database.tuples(query)]
    for value in values:
        if value is not None and not is_time(value):
            raise _refusal(
                table,
                f"holds {value!r:.30}, which is a flag or a status and would read as shipped",
                f"if that row is a stray, set it to NULL or to a time; otherwise {WAY_OUT}",
            )
    return values


def is_time(value: object) -> bool:
    return bool(_TIME.match(text := str(value))) and not _NEVER.match(text)


def first_stamps(table: Table, limit: int) -> sa.Executable:
    return sa.select(table["drained_at"]).limit(limit)


def last_stamps(table: Table) -> sa.Select[Any] | sa.CompoundSelect[Any]:
    """A query for the stamps of the last rows by key, which are most often the newest.

    In a file there is also a NULL if any row is pending, so that an idle file costs one query.
    """
    stamp = table["drained_at"]
    last = sa.select(stamp).limit(_SAMPLE)
    if table.info.unique_keys or table.dialect.address_is_indexed:  # or it would sort the table
        last = last.order_by(*(part.desc() for part in table.of(table.key)))
    if not table.dialect.is_file:
        return last
    pending = sa.select(sa.null()).where(stamp.is_(None)).exists()
    return sa.union_all(last.subquery().select(), sa.select(sa.null()).where(pending))


def _refusal(table: Table, why: str, way_out: str = WAY_OUT) -> SweeperError:
    name = table.column("drained_at").name
    return SweeperError(f"the stamp column {table}.{name} {why}; {way_out}")

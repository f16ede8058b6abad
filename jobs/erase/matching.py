"""Finds a subject's rows by values that a person has typed."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from uuid import UUID

import sqlalchemy as sa

from sweeper import Database, Rejected, Rows, SweeperError, Table, sql


def matching(database: Database, table: Table, key: Mapping[str, str]) -> Rows:
    """The rows with these values. A value that its column's type cannot hold matches none."""
    equal = [
        table[name].in_([sql.bind(each) for each in readings(table, name, text)])
        for name, text in key.items()
    ]
    rows = Rows(database, table, sa.and_(*equal))
    replace(rows, condition=sa.and_(*(table[name].is_(None) for name in key))).count(limit=0)
    try:  # since that worked, only a value can be at fault here
        rows.count(limit=0)
    except SweeperError as error:
        if type(error) not in (SweeperError, Rejected):
            raise
        return Rows(database, table, sa.false())
    return rows


def readings(table: Table, name: str, text: str) -> list[object]:
    """The values that the text may stand for in a column."""
    family, found = table.column(name).family, list[object]()
    if family != "bytes" or table.dialect.compares_any_types:
        found.append(text)
    if family == "bytes":
        with suppress(ValueError):
            found.append(bytes.fromhex(text.replace("-", "")))
    if table.dialect.compares_any_types:  # a column's type then converts nothing for certain
        with suppress(ValueError):
            found += [str(uuid := UUID(text)), uuid.hex, uuid.bytes] if "-" in text else []
        if family != "text" and text.isascii() and text.isdigit() and len(text) < 19:
            found.append(int(text))
    return found

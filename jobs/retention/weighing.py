"""Splits a batch by the size of its families, before any of them is read."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import sqlalchemy as sa

from sweeper import Descendants, Family, Key, Table, sql

# What Python takes to hold a value, beside its content.
_PER_VALUE = 40


class Portion(NamedTuple):
    """The families of one object."""

    groups: list[list[Key]]
    step: int | None = None  # for a group too large to hold: how many rows to read at a time


def portions(family: Family, groups: Sequence[list[Key]], limit: int) -> Iterator[Portion]:
    """Runs of groups of `limit` bytes at most. A larger group is a portion by itself."""
    going = Descendants.of_keys(family, [key for group in groups for key in group])
    weights, widest = _weigh(going)
    run: list[list[Key]] = []
    room = limit
    for group in groups:
        weight = sum(weights[key] for key in group)
        if run and weight > room:
            yield Portion(run)
            run, room = [], limit
        if weight > limit and (family.children or family.unlinks):
            yield Portion([group], step=max(1, limit // widest))
        else:
            run.append(group)
            room -= weight
    if run:
        yield Portion(run)


def is_within_share(table: Table, rows: int, limit: int) -> sql.Condition:
    """The rows so narrow that `rows` of them come to `limit` bytes at most."""
    return _size(table) <= sql.bind(limit // rows)


def _weigh(going: Descendants) -> tuple[Counter[Key], int]:
    """The size of each family, and of the widest row."""
    family, width = going.family, len(going.key)
    queries = [going.select(table, _size(table)) for table in family.members]
    queries += [
        going.referring(k, _size(k.child, [*k.child.key, *k.columns])) for k in family.unlinks
    ]
    weights: Counter[Key] = Counter()
    widest = 1
    for query in queries:
        *key, size = query.subquery().c
        sums = sa.select(*key, sa.func.sum(size), sa.func.max(size)).group_by(*key)
        for row in family.tables.database.tuples(sums):
            weights[row[:width]] += int(row[-2])
            widest = max(widest, row[-1])
    return weights, widest


def _size(table: Table, columns: Sequence[Any] = ()) -> sql.Expression:
    columns = columns or table.info.columns
    sizes = [table.dialect.size(table.sql.c[column.name], column) for column in columns]
    terms: list[sql.Expression] = [sa.literal_column(str(_PER_VALUE * (len(columns) + 2)))]
    terms += [sa.func.coalesce(size, sa.literal_column("0")) for size in sizes if size is not None]
    while len(terms) > 1:  # in pairs, since SQLite nests an expression only 1,000 deep
        terms = [sa.Grouping(reduce(add, terms[n : n + 2])) for n in range(0, len(terms), 2)]
    return terms[0]

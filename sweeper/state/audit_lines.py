"""Reads the audit record, in short transactions and bounded memory."""

from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

import msgspec
import sqlalchemy as sa

from sweeper.ids import ulid_floor
from sweeper.state.audit import OpenBatch
from sweeper.state.database import State, Tx
from sweeper.state.tables import audit, open_batches

Position = tuple[str, str, str, str, str, str, bool]  # a stored line's primary key

_WINDOW = 10_000  # stored lines that one transaction looks at
_WINDOWS_A_PAGE = 2
_KEY = list(audit.primary_key)


class AuditLine(msgspec.Struct):
    """What one run did on one day (UTC) to one owner's items in one table."""

    day: str
    job: str
    table: str
    tenant_id: str | None
    scope_id: str | None
    run_id: str
    action: str
    rows: int
    exact: bool  # if not, `rows` is the most that it could have been


class Sum(msgspec.Struct):
    """The lines of one job, table, action and scope, added up."""

    job: str
    table: str
    action: str
    scope_id: str | None
    exact: bool
    first_day: str
    last_day: str
    rows: int


@dataclass(frozen=True)
class Filter:
    """The lines that meet all that is given. Ids are given in lower case."""

    tenants: Collection[str] | None = None
    scopes: Collection[str] | None = None
    table: str | None = None  # with no schema, that table in any
    job: str | None = None
    first_day: str = "0000"
    last_day: str = "9999"

    def condition(self, tx: Tx) -> sa.ColumnElement[bool]:
        among = [
            tx.dialect.text_among(sa.func.lower(audit.c[name]), sorted(texts))
            for name, texts in self._choices().items()
        ]
        if self.table:
            dotted = sa.literal(".") + sa.func.lower(audit.c.table, type_=sa.Text)
            # SQLite lowers only ASCII letters.
            names = {self.table.lower(), self.table.encode().lower().decode()}
            among.append(sa.or_(*(dotted.endswith(f".{n}", autoescape=True) for n in names)))
        return sa.and_(audit.c.day.between(self.first_day, self.last_day), *among)

    def indexed(self, tx: Tx) -> sa.ColumnElement[bool]:
        """The part of `condition` that an index can answer."""
        conditions: list[sa.ColumnElement[bool]] = [sa.true()]
        if self.tenants is not None:
            tenant = sa.func.lower(audit.c.tenant_id)
            conditions.append(tx.dialect.text_among(tenant, sorted(self.tenants)))
        if self.last_day < "9999":  # a run begins before its lines' day ends
            day = datetime.combine(date.fromisoformat(self.last_day), time(), UTC)
            conditions.append(audit.c.run_id < ulid_floor(day + timedelta(days=2)))
        return sa.and_(*conditions)

    def accepts(self, line: AuditLine) -> bool:
        if self.table and not f".{line.table}".lower().endswith(f".{self.table}".lower()):
            return False
        return self.first_day <= line.day <= self.last_day and all(
            (getattr(line, name) or "").lower() in texts for name, texts in self._choices().items()
        )

    def _choices(self) -> dict[str, Collection[str]]:
        jobs = None if self.job is None else [self.job.lower()]
        given = {"tenant_id": self.tenants, "scope_id": self.scopes, "job": jobs}
        return {name: texts for name, texts in given.items() if texts is not None}


def read(
    state: State, wanted: Filter, after: Position | None = None
) -> Iterator[tuple[AuditLine, Position | None]]:
    """Each line, oldest run first, with the position to go on from. An open batch's have none.

    Open batches are read first, so one that ends meanwhile may count twice, but is never left out.
    """
    with state.read() as tx:
        bounds = deque(filter(wanted.accepts, _bounds(tx, after[0] if after else "")))
    for line, position in _stored(state, wanted, after):
        while bounds and bounds[0].run_id <= line.run_id:
            yield bounds.popleft(), None
        yield line, position
    for line in bounds:
        yield line, None


def newest(
    tx: Tx, wanted: Filter, before: Position | None, limit: int
) -> tuple[list[AuditLine], Position | None]:
    """A page of lines, newest run first, and the position of the next if there may be one.

    It looks at a bounded number of stored lines, so a page can be short without being the last.
    """
    key, order = sa.tuple_(*_KEY), [column.desc() for column in _KEY]
    rest = sa.and_(key < before if before else sa.true(), wanted.indexed(tx))
    last = sa.select(*_KEY).where(rest).order_by(*order).offset(_WINDOWS_A_PAGE * _WINDOW)
    end: Any = tx.execute(last.limit(1)).first()
    window = sa.and_(rest, key >= tuple(end)) if end else rest
    found = _lines(tx, _select(tx, wanted).where(window).order_by(*order).limit(limit + 1))
    bounds = [] if before else list(filter(wanted.accepts, _bounds(tx, "")))
    lines = bounds[::-1] + [line for line, _ in found[:limit]]
    return lines, found[limit - 1][1] if len(found) > limit else end and tuple(end)


def sums(tx: Tx, wanted: Filter) -> list[Sum]:
    """The lines added up. The bounds of open batches stay apart."""
    a = audit.c
    found = [
        Sum(it.job, it.table, it.action, it.scope_id, it.exact, it.day, it.day, it.rows)
        for it in filter(wanted.accepts, _bounds(tx, ""))
    ]
    group = a.job, a.table, a.action, a.scope_id, a.exact
    days = sa.func.min(a.day).label("first_day"), sa.func.max(a.day).label("last_day")
    rows = sa.cast(sa.func.sum(a.rows), sa.BigInteger).label("rows")
    query = sa.select(*group, *days, rows).where(wanted.condition(tx))
    return found + tx.all(query.group_by(*group), Sum)


def deleting_runs(tx: Tx, wanted: Filter) -> set[str]:
    """The runs that have deleted anything, or may have."""
    open_lines = filter(wanted.accepts, _bounds(tx, ""))
    found = {line.run_id for line in open_lines if line.action == "deleted"}
    query = sa.select(audit.c.run_id).where(wanted.condition(tx), audit.c.action == "deleted")
    return found.union(tx.execute(query).scalars())


def _bounds(tx: Tx, after_run: str) -> Iterator[AuditLine]:
    query = open_batches.select().where(open_batches.c.run_id > after_run)
    for batch in tx.all(query.order_by(open_batches.c.run_id, open_batches.c.id), OpenBatch):
        for (table, action, tenant, scope), rows in batch.bounds:
            yield AuditLine(
                batch.day, batch.job, table, tenant, scope, batch.run_id, action, rows, exact=False
            )


def _stored(
    state: State, wanted: Filter, after: Position | None
) -> Iterator[tuple[AuditLine, Position]]:
    key = sa.tuple_(*_KEY)
    while True:
        rest = key > after if after else sa.true()
        last = sa.select(*_KEY).where(rest).order_by(*_KEY).offset(_WINDOW - 1).limit(1)
        with state.read() as tx:
            end: Any = tx.execute(last).first()
            window = sa.and_(rest, key <= tuple(end)) if end else rest
            found = _lines(tx, _select(tx, wanted).where(window).order_by(*_KEY))
        yield from found
        if end is None:
            return
        after = tuple(end)


def _select(tx: Tx, wanted: Filter) -> sa.Select[Any]:
    return sa.select(*_KEY, audit.c.job, audit.c.rows).where(wanted.condition(tx))


def _lines(tx: Tx, query: sa.Select[Any]) -> list[tuple[AuditLine, Position]]:
    found: Any = tx.execute(query).all()
    return [
        (
            AuditLine(day, job, table, tenant or None, scope or None, run, action, rows, exact),
            (run, day, table, action, tenant, scope, exact),
        )
        for run, day, table, action, tenant, scope, exact, job, rows in found
    ]

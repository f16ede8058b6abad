"""Reads the audit record, oldest run first, in short transactions and bounded memory."""

from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
import sqlalchemy as sa

from sweeper.state.audit import OpenBatch
from sweeper.state.database import State, Tx
from sweeper.state.tables import audit, open_batches

Position = tuple[str, str, str, str, str, str, bool]  # a stored line's primary key

_WINDOW = 10_000  # stored lines that one transaction looks at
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
    """Each line, with the position to go on from. The bounds of an open batch have none.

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
            query = sa.select(*_KEY, audit.c.job, audit.c.rows).where(window, wanted.condition(tx))
            found: Any = tx.execute(query.order_by(*_KEY)).all()
        for run, day, table, action, tenant, scope, exact, job, rows in found:
            yield (
                AuditLine(day, job, table, tenant or None, scope or None, run, action, rows, exact),
                (run, day, table, action, tenant, scope, exact),
            )
        if end is None:
            return
        after = tuple(end)

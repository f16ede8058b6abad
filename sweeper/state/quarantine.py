"""The quarantine: which items a job refused and why. It never holds an item's values.

Any kind may use it. An item is a row, an event or a file, known by its scope and its id.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime

import msgspec
import sqlalchemy as sa

from sweeper.state.database import Tx, matching
from sweeper.state.tables import quarantine


class Refusal(msgspec.Struct, kw_only=True):
    """One refused item: the rule that it broke, and when to check it again."""

    scope_id: str  # empty for a table that belongs to no scope
    event_id: str  # the item's id
    tenant_id: str | None
    field: str
    rule: str
    fingerprint: str  # of the item, to tell it from another that takes its id
    rules: str  # a digest of what it was checked against
    since: datetime
    recheck_at: datetime
    discarded_by: str | None = None
    job: str = ""


class Quarantined(msgspec.Struct):
    """One scope's refused items, by id."""

    tenant_id: str | None = None
    all: set[str] = set()
    due: set[str] = set()  # to be checked again
    discarded: dict[str, str] = {}  # with each item's fingerprint
    # Due, with a rule that begins as a costly one. The fingerprint is empty unless time alone
    # made it due.
    costly: dict[str, tuple[str, str]] = {}  # each fingerprint and rule
    met: set[str] = set()  # for the pass to fill: those that are still pending


_ids = msgspec.json.Decoder(set[str]).decode


def put(tx: Tx, job: str, refusals: Sequence[Refusal]) -> None:
    """Record the refusals. An item refused before keeps its age, and stays discarded."""
    rows = [msgspec.structs.asdict(refusal) | {"job": job} for refusal in refusals]
    tx.put(quarantine, rows, keep=["since", "discarded_by"])


def remove(tx: Tx, job: str, keys: Iterable[tuple[str, str]]) -> None:
    tx.remove(quarantine, [{"job": job, "scope_id": s, "event_id": e} for s, e in keys])


def index(tx: Tx, job: str, rules: str, costly: Sequence[str] = ()) -> dict[str, Quarantined]:
    """The refused items by scope. The ids come as JSON, since there may be very many."""
    q = quarantine.c
    ids = tx.dialect.json_list(q.event_id)
    is_due = (q.recheck_at <= tx.now) | (q.rules != rules)
    due = ids.filter(is_due)
    lists = [sa.func.coalesce(sa.cast(each, sa.Text), "[]") for each in (ids, due)]
    query = sa.select(q.scope_id, sa.func.max(q.tenant_id), *lists).where(q.job == job)
    found = {
        scope: Quarantined(tenant, _ids(every), _ids(again))
        for scope, tenant, every, again in tx.execute(query.group_by(q.scope_id))
    }
    query = sa.select(q.scope_id, q.event_id, q.fingerprint).where(_chosen(job, None, None, True))
    for scope, event, fingerprint in tx.execute(query):
        found.setdefault(scope, Quarantined()).discarded[event] = fingerprint
    if found and costly:
        checked = sa.case((q.rules == rules, q.fingerprint), else_="")
        query = sa.select(q.scope_id, q.event_id, checked, q.rule).where(
            q.job == job, is_due, sa.or_(*(q.rule.startswith(r, autoescape=True) for r in costly))
        )
        for scope, event, fingerprint, rule in tx.execute(query):
            found.setdefault(scope, Quarantined()).costly[event] = fingerprint, rule
    return found


def entries(
    tx: Tx,
    job: str | None,
    scope_id: str | None = None,
    event_id: str | None = None,
    *,
    discarded: bool | None = False,
    search: str | None = None,
    limit: int = 50,
    offset: int = 0,
) -> list[Refusal]:
    query = quarantine.select().where(_chosen(job, scope_id, event_id, discarded), _has(search))
    return tx.all(query.order_by(*quarantine.primary_key).limit(limit).offset(offset), Refusal)


def count(
    tx: Tx,
    job: str | None,
    scope_id: str | None = None,
    *,
    discarded: bool = False,
    search: str | None = None,
) -> tuple[int, datetime | None]:
    """How many items are in quarantine, and when the newest was refused."""
    query = sa.select(sa.func.count(), sa.func.max(quarantine.c.since)).where(_has(search))
    row = tx.execute(query.where(_chosen(job, scope_id, None, discarded))).one()
    return row[0], row[1]


def count_by_job(tx: Tx) -> dict[str, tuple[int, datetime | None]]:
    """The `count` of each job that has items in quarantine."""
    query = sa.select(quarantine.c.job, sa.func.count(), sa.func.max(quarantine.c.since))
    rows = tx.execute(query.where(quarantine.c.discarded_by.is_(None)).group_by(quarantine.c.job))
    return {job: (number, since) for job, number, since in rows}


def retry(tx: Tx, job: str, scope_id: str | None, event_id: str | None) -> int:
    """Have the next pass check again. A discarded item comes back only when it is named."""
    chosen = _chosen(job, scope_id, event_id, None if event_id else False)
    # With its `rules` forgotten, even a costly check is repeated.
    again = quarantine.update().where(chosen).values(recheck_at=tx.now, rules="", discarded_by=None)
    return tx.execute(again).rowcount


def discard(tx: Tx, job: str, scope_id: str | None, event_id: str | None, actor: str) -> int:
    chosen = _chosen(job, scope_id, event_id, False)
    return tx.execute(quarantine.update().where(chosen).values(discarded_by=actor)).rowcount


def _chosen(
    job: str | None, scope_id: str | None, event_id: str | None, discarded: bool | None
) -> sa.ColumnElement[bool]:
    same = matching(quarantine, job=job, scope_id=scope_id, event_id=event_id)
    if discarded is None:
        return same
    return same & (quarantine.c.discarded_by.is_not(None) == discarded)


def _has(text: str | None) -> sa.ColumnElement[bool]:
    """The items with this text in an id, or in the field or the rule that they broke."""
    if text is None:
        return sa.true()
    columns = quarantine.c["event_id", "scope_id", "tenant_id", "field", "rule"]
    return sa.or_(*(column.icontains(text, autoescape=True) for column in columns))

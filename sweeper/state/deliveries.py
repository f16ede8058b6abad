"""The log of what was sent to the webhooks, and what came of it."""

from datetime import datetime
from typing import Literal

import msgspec
import sqlalchemy as sa

from sweeper.ids import ulid, ulid_floor
from sweeper.state.database import Tx, matching
from sweeper.state.tables import deliveries

Verdict = Literal["accepted", "repeat", "ignored", "refused"]

MOST_UNSIGNED = 100
_PRUNE_BATCH = 2000


class Arrival(msgspec.Struct, frozen=True):
    """A request to a webhook, as it came."""

    webhook: str
    delivery_id: str | None
    digest: str | None  # of the body, once its signature has proved good


class Delivery(Arrival, frozen=True):
    """A request to a webhook, with what came of it."""

    id: str
    verdict: Verdict
    reason: str | None
    run_id: str | None
    received_at: datetime


def log(
    tx: Tx, arrival: Arrival, verdict: Verdict, reason: str | None, run_id: str | None = None
) -> Delivery:
    given = arrival.webhook, arrival.delivery_id, arrival.digest
    delivery = Delivery(*given, ulid(tx.now), verdict, reason, run_id, tx.now)
    tx.add(deliveries, msgspec.structs.asdict(delivery))
    if arrival.digest is None:
        _trim_unsigned(tx, arrival.webhook)
    return delivery


def original(tx: Tx, arrival: Arrival) -> Delivery | None:
    """The accepted delivery that had this id or this body."""
    same = deliveries.c.digest == arrival.digest
    if arrival.delivery_id is not None:
        same |= deliveries.c.delivery_id == arrival.delivery_id
    accepted = matching(deliveries, webhook=arrival.webhook, verdict="accepted")
    return tx.first(deliveries.select().where(accepted, same).order_by(deliveries.c.id), Delivery)


def history(tx: Tx, webhook: str | None, limit: int) -> list[Delivery]:
    query = deliveries.select().where(matching(deliveries, webhook=webhook))
    return tx.all(query.order_by(deliveries.c.id.desc()).limit(limit), Delivery)


def prune(tx: Tx, before: datetime) -> int:
    old = sa.select(deliveries.c.id).where(deliveries.c.id < ulid_floor(before))
    return _delete(tx, old.limit(_PRUNE_BATCH))


def _trim_unsigned(tx: Tx, webhook: str) -> None:
    """Anyone can send these, so only the newest are kept."""
    unsigned = (deliveries.c.webhook == webhook) & deliveries.c.digest.is_(None)
    newest_first = sa.select(deliveries.c.id).where(unsigned).order_by(deliveries.c.id.desc())
    _delete(tx, newest_first.offset(MOST_UNSIGNED))


def _delete(tx: Tx, ids: sa.Select[str]) -> int:
    return tx.execute(deliveries.delete().where(deliveries.c.id.in_(ids))).rowcount

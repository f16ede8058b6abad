"""Webhooks: requests that carry a signature in GitHub's form in place of a token."""

import hashlib
import hmac
from contextlib import suppress

import msgspec
from msgspec import field
from starlette.exceptions import HTTPException

from sweeper.engine import lineage, requests
from sweeper.errors import NotFound, SweeperError, describe
from sweeper.redaction import redact
from sweeper.server.routing import Call, same
from sweeper.state import deliveries
from sweeper.state.database import StateDown
from sweeper.state.deliveries import Arrival, Delivery

LARGEST_DELIVERY = 1024 * 1024


class Envelope(msgspec.Struct):
    signature: str = field(default="", name="X-Hub-Signature-256")
    delivery_id: str = field(default="", name="X-Github-Delivery")
    event: str = field(default="", name="X-Github-Event")
    inherited: str = field(default="", name="Sweeper-Lineage")


async def deliver(call: Call, name: str, headers: Envelope) -> Delivery:
    """Trigger the webhook's job with any signed body. 202 if that queued a run, and 200 if not."""
    webhook = call.service.callers.webhooks.get(name)
    if webhook is None:
        raise NotFound(f"there is no webhook {name!r}")
    delivery_id = redact(headers.delivery_id)[: requests.LONGEST_KEY] or None
    arrival = Arrival(name, delivery_id, None)
    try:
        body = await _verify(call, headers, webhook.secret)
        arrival = Arrival(name, delivery_id, hashlib.sha256(body).hexdigest())
        if headers.event == "ping":
            return await call.write(lambda tx: deliveries.log(tx, arrival, "ignored", "a ping"))
        joins = lineage.within(body) or lineage.presented(headers.inherited)
        delivery = await call.write(lambda tx: requests.deliver(tx, webhook.job, arrival, joins))
    except StateDown:
        raise
    except (HTTPException, SweeperError) as error:
        reason = error.detail if isinstance(error, HTTPException) else describe(error)
        with suppress(StateDown):
            await call.write(lambda tx: deliveries.log(tx, arrival, "refused", reason), spare=True)
        raise
    call.status = 202 if delivery.verdict == "accepted" else 200
    return delivery


async def _verify(call: Call, headers: Envelope, secret: str) -> bytes:
    """The body, if the holder of `secret` has signed it."""
    body = await call.content(LARGEST_DELIVERY)
    if not same(headers.signature, "sha256=" + hmac.digest(secret.encode(), body, "sha256").hex()):
        fault = "does not match the body" if headers.signature else "is missing"
        raise HTTPException(401, f"X-Hub-Signature-256 {fault}")
    if len(headers.delivery_id) > requests.LONGEST_KEY:
        raise HTTPException(400, f"X-GitHub-Delivery is over {requests.LONGEST_KEY} characters")
    return body

"""Webhooks: requests that carry a signature in GitHub's form in place of a token."""

import hashlib
import hmac
from contextlib import suppress

import msgspec
from msgspec import field
from starlette.exceptions import HTTPException

from sweeper.errors import NotFound, SweeperError, describe
from sweeper.redaction import redact
from sweeper.server.routing import Call, matches_secret, read_body
from sweeper.service import requests
from sweeper.service.types import Arrival, Delivery, StateDown

LARGEST_DELIVERY = 1024 * 1024


class DeliveryHeaders(msgspec.Struct):
    signature: str = field(default="", name="X-Hub-Signature-256")
    delivery_id: str = field(default="", name="X-Github-Delivery")
    event: str = field(default="", name="X-Github-Event")
    lineage: str = field(default="", name="Sweeper-Lineage")


async def deliver(call: Call, name: str, headers: DeliveryHeaders) -> Delivery:
    """Trigger the webhook's job with any signed body. 202 if that queued a run, and 200 if not."""
    webhook = call.server.process.callers.webhooks.get(name)
    if webhook is None:
        raise NotFound(f"there is no webhook {name!r}")
    delivery_id = redact(headers.delivery_id)[: requests.LONGEST_KEY] or None
    arrival = Arrival(name, delivery_id, None)
    try:
        body = await _signed_body(call, headers, webhook.secret)
        arrival = Arrival(name, delivery_id, hashlib.sha256(body).hexdigest())
        if headers.event == "ping":
            return await call.run(requests.log_delivery, arrival, "ignored", "a ping")
        delivery = await call.run(requests.deliver, webhook.job, arrival, body, headers.lineage)
    except StateDown:
        raise
    except (HTTPException, SweeperError) as error:
        reason = error.detail if isinstance(error, HTTPException) else describe(error)
        with suppress(StateDown):
            await call.run_at_low_priority(requests.log_delivery, arrival, "refused", reason)
        raise
    call.status = 202 if delivery.verdict == "accepted" else 200
    return delivery


async def _signed_body(call: Call, headers: DeliveryHeaders, secret: str) -> bytes:
    """Read the body, and raise unless it was signed with `secret`."""
    body = await read_body(call.request, LARGEST_DELIVERY)
    expected = "sha256=" + hmac.digest(secret.encode(), body, "sha256").hex()
    if not matches_secret(headers.signature, expected):
        fault = "does not match the body" if headers.signature else "is missing"
        raise HTTPException(401, f"X-Hub-Signature-256 {fault}")
    if len(headers.delivery_id) > requests.LONGEST_KEY:
        raise HTTPException(400, f"X-GitHub-Delivery is over {requests.LONGEST_KEY} characters")
    return body

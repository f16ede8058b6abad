"""Hooks: the user's code, reached over HTTP or as a Python callable."""

import hashlib
import pkgutil
import threading
from collections.abc import Mapping
from typing import Any

import msgspec

from sweeper import background, net
from sweeper.config.hooks import HookSettings
from sweeper.config.urls import fill_url
from sweeper.errors import SweeperError, Unsupported
from sweeper.fleet.units import Unit
from sweeper.retry import Retry

# The callables that are running, abandoned ones included, each with its job and unit.
_running: set[tuple[str, str, str]] = set()
_lock = threading.Lock()


def call(
    hook: HookSettings, job: str, unit: Unit, target: str, fields: Mapping[str, Any], retry: Retry
) -> dict[str, Any]:
    """Call the hook for one unit, and return its answer. Raises `Unsupported` if it says so."""
    body = {"tenantId": unit.tenant_id, "scopeId": unit.scope_id, **fields}
    if hook.call:
        name = hook.call
        return retry(lambda: _call_function(name, hook, (job, name, unit.id), body))
    url = fill_url(hook.url or "", unit.values)
    key = hashlib.sha256(msgspec.json.encode([job, unit.id, target])).hexdigest()
    return retry(lambda: _post(url, hook, key, body))


def _post(url: str, hook: HookSettings, key: str, body: dict[str, Any]) -> dict[str, Any]:
    answer = net.request(
        "POST",
        url,
        headers={"content-type": "application/json", **hook.headers, "idempotency-key": key},
        body=msgspec.json.encode(body),
        timeout=hook.timeout.total_seconds(),
    )
    if answer.status == 501:
        raise Unsupported(f"{answer.host} answered 501")
    result = answer.json()
    return result if isinstance(result, dict) else {}


def _call_function(
    name: str, hook: HookSettings, entry: tuple[str, str, str], body: dict[str, Any]
) -> dict[str, Any]:
    def enter() -> object:
        try:
            return pkgutil.resolve_name(name)(body)
        finally:
            _running.discard(entry)

    with _lock:
        if entry in _running:
            raise SweeperError(f"an earlier call of {name} for this unit is still running")
        _running.add(entry)
    result = background.within(hook.timeout.total_seconds(), enter, what=name)
    if result is not None and not isinstance(result, dict):
        raise SweeperError(f"{name} returned {type(result).__name__}, not a dict or None")
    return result or {}

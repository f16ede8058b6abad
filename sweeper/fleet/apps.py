"""Requests to a scope's own app, for what the sweeper cannot read from a store."""

from collections.abc import Mapping
from urllib.parse import urlencode, urlsplit

import msgspec

from sweeper import net
from sweeper.config.hooks import AppSettings
from sweeper.config.urls import fill_url
from sweeper.errors import SweeperError, Unsupported
from sweeper.fleet.units import Unit


def get(app: AppSettings, unit: Unit, path: str, query: Mapping[str, object], limit: int) -> bytes:
    """GET a path from the unit's app, and return the body, which `limit` bounds."""
    url, timeout = _url(app, unit, path, query), app.timeout.total_seconds()
    return _success(net.request("GET", url, headers=app.headers, timeout=timeout, limit=limit)).body


def post(app: AppSettings, unit: Unit, path: str, fields: Mapping[str, object]) -> None:
    """POST JSON to a path of the unit's app."""
    answer = net.request(
        "POST",
        _url(app, unit, path, {}),
        headers={"content-type": "application/json", **app.headers},
        body=msgspec.json.encode(fields),
        timeout=app.timeout.total_seconds(),
    )
    if _success(answer).body:
        answer.json()  # refuses a proxy's page of HTML


def _url(app: AppSettings, unit: Unit, path: str, query: Mapping[str, object]) -> str:
    base = urlsplit(fill_url(app.url, unit.values))
    options = "&".join(filter(None, [base.query, urlencode(query)]))
    return base._replace(path=base.path.rstrip("/") + path, query=options).geturl()


def _success(answer: net.Answer) -> net.Answer:
    if answer.status == 501:
        raise Unsupported(f"{answer.host} answered 501")
    if not 200 <= answer.status < 300:
        raise SweeperError(str(answer))
    return answer

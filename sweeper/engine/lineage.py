"""Lineage on the wire: what a hook is handed, and what a trigger presents to join a tree."""

from contextlib import suppress
from typing import Annotated

import msgspec

from sweeper.redaction import redact
from sweeper.state.runs import Run

Key = Annotated[str, msgspec.Meta(pattern=r"\A[!-~]{1,200}\Z")]
_MALFORMED = (msgspec.DecodeError, UnicodeError, RecursionError)


class Lineage(msgspec.Struct, frozen=True, rename="camel"):
    root_request_key: Key
    caused_by: Key | None = None


class _Carrier(msgspec.Struct):
    lineage: Lineage


def after(run: Run) -> Lineage:
    """The lineage of whatever `run` causes."""
    return Lineage(run.root_request_key or run.id, run.id)


def presented(*texts: str | bytes | msgspec.Raw | None) -> Lineage | None:
    """The first of these JSON texts that is a lineage. Tracing is never a reason to refuse work."""
    for text in filter(None, texts):
        with suppress(*_MALFORMED):
            if found := _harmless(msgspec.json.decode(text, type=Lineage)):
                return found
    return None


def within(body: bytes) -> Lineage | None:
    """The `lineage` of a webhook's body, which may be anything."""
    with suppress(*_MALFORMED):
        return _harmless(msgspec.json.decode(body, type=_Carrier).lineage)
    return None


def _harmless(found: Lineage) -> Lineage | None:
    """Its keys are stored as they come, so one that holds a secret will not do."""
    text = f"{found.root_request_key} {found.caused_by}"
    return found if redact(text) == text else None

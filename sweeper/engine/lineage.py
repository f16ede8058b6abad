"""Lineage as JSON: a hook receives it, and a trigger sends it back to join the same tree."""

from contextlib import suppress
from typing import Annotated

import msgspec

from sweeper.redaction import redact
from sweeper.state.runs import Run

Key = Annotated[str, msgspec.Meta(pattern=r"\A[!-~]{1,200}\Z")]
_MALFORMED = (msgspec.DecodeError, UnicodeError, RecursionError)


class Lineage(msgspec.Struct, frozen=True, rename="camel"):
    """A place in a tree of runs: the tree's key, and the run that is the cause."""

    root_request_key: Key
    caused_by: Key | None = None


class _Body(msgspec.Struct):
    lineage: Lineage


def after(run: Run) -> Lineage:
    """The lineage of whatever `run` causes."""
    return Lineage(run.root_request_key or run.id, run.id)


def parse_first(*texts: str | bytes | msgspec.Raw | None) -> Lineage | None:
    """The first of these JSON texts that is a lineage. A bad one is skipped, to refuse no work."""
    for text in filter(None, texts):
        with suppress(*_MALFORMED):
            if found := _unless_secret(msgspec.json.decode(text, type=Lineage)):
                return found
    return None


def from_body(body: bytes) -> Lineage | None:
    """The `lineage` field of a webhook's body, which need not even be JSON."""
    with suppress(*_MALFORMED):
        return _unless_secret(msgspec.json.decode(body, type=_Body).lineage)
    return None


def _unless_secret(found: Lineage) -> Lineage | None:
    """Drop a lineage that holds a secret, since its keys are stored unmasked."""
    text = f"{found.root_request_key} {found.caused_by}"
    return found if redact(text) == text else None

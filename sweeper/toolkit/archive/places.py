"""Records in an entry whose items its object holds, so that others need not read it to know."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from sweeper.state.archives import Entry

LABEL = "@owners"
_MOST_OWNERS = 200  # an object with more has no label, which keeps the state small


class Place(NamedTuple):
    """Where an archived item was, and whose, as far as its object says."""

    store: str
    tenant_id: str | None
    scope_id: str | None


def owner_labels(places: Iterable[Place]) -> dict[str, str]:
    """The label that lists the tenant and the scope of these items, if any has one."""
    owners = sorted({(place.tenant_id, place.scope_id) for place in places}, key=repr)
    if owners == [(None, None)] or len(owners) > _MOST_OWNERS:
        return {}
    return {LABEL: msgspec.json.encode(owners).decode()}


def places_in(entry: Entry) -> list[Place]:
    """The owners of an object's items. An id is None where the entry does not say."""
    owners = [(None, entry.scope_id)]
    if LABEL in entry.labels:
        owners = msgspec.json.decode(entry.labels[LABEL])
    return [Place(entry.store or "", tenant, scope) for tenant, scope in owners]

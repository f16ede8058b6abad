"""Counts, for the person who must answer a request, what would go against what is there."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress

from sweeper.config.jobs import DestructiveTableSettings
from sweeper.engine.approvals.tally import Tally
from sweeper.engine.job import Job
from sweeper.engine.owners import TENANT
from sweeper.errors import SweeperError
from sweeper.state.approvals import OwnersShare, Share

TenantsOf = Callable[[set[str]], Mapping[str, str | None]]

_MOST_OWNERS = 100
_ALL = 2**53  # more than any table holds


def share_of(job: Job, tally: Tally, units: Collection[str], tenants_of: TenantsOf) -> Share:
    """With `units`, the request is for those stores or scopes alone."""
    owners = sorted(_owners(tally, units), key=lambda owner: (-owner[1].eligible, owner[0]))
    listed = dict(owners[:_MOST_OWNERS])
    tenants: Mapping[str, str | None] = {}
    with suppress(SweeperError):
        tenants = tenants_of(set(listed))
    total, *totals = _totals([tally, *listed.values()])
    return Share(
        what=_name(job, tally),
        verb=tally.verb,
        detail=tally.detail,
        eligible=tally.eligible,
        total=total,
        archive=None if tally.in_archive else job.archive,
        owners=[
            OwnersShare(*_owner(id, tenants), part.eligible, size)
            for (id, part), size in zip(listed.items(), totals, strict=True)
        ],
        other_owners=len(owners) - len(listed),
    )


def _owner(id: str, tenants: Mapping[str, str | None]) -> tuple[str | None, str | None]:
    """The tenant and the unit that a part's id stands for."""
    for prefix in (TENANT, "tenant_id="):  # its rows in a table, and a store of its own
        if id.startswith(prefix):
            return id.removeprefix(prefix), None
    return tenants.get(id), id


def _name(job: Job, tally: Tally) -> str:
    if tally.what == "rows" and isinstance(job.settings, DestructiveTableSettings):
        return f"rows of {job.settings.deletes_from(job.fleet) or 'its table'}"
    return tally.what


def _owners(tally: Tally, units: Collection[str]) -> Iterator[tuple[str, Tally]]:
    """The parts with items, down to a tenant's or else to the smallest."""
    for id, part in tally.parts.items():
        if units and id not in units:
            yield from _owners(part, units)
        elif part.parts and not id.startswith(TENANT):
            yield from _owners(part, ())
        elif part.eligible:
            yield id, part


def _totals(tallies: list[Tally]) -> list[int | None]:
    """All the items of each. After a count that fails, as by its timeout, no other is tried."""
    totals: list[int | None] = []
    with suppress(SweeperError):
        for tally in tallies:
            total = tally.size() if tally.size else tally.total(_ALL)
            totals.append(max(total, tally.eligible) if total < _ALL else None)
    return totals + [None] * (len(tallies) - len(totals))

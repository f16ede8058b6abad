"""Counts, for the person who must answer a request, what would go against what is there."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from sweeper.config.jobs import DestructiveTableSettings
from sweeper.engine.approvals.asking import ApprovalNeed
from sweeper.engine.approvals.tally import Tally
from sweeper.engine.job import Job
from sweeper.engine.owners import TENANT
from sweeper.errors import SweeperError
from sweeper.state.approvals import OwnersShare, Share

TenantsOf = Callable[[set[str]], Mapping[str, str | None]]

_MOST_OWNERS = 100
_TENANTS_STORE = "tenant_id="  # begins the id of a store that is one tenant's
_ALL = 2**53  # more than any table holds


class _Owner(NamedTuple):
    tenant: str | None
    unit: str | None  # a scope or a store
    tally: Tally


def share_of(job: Job, tally: Tally, need: ApprovalNeed, tenants_of: TenantsOf) -> Share:
    """The share of one of the need's tallies."""
    owners = [] if tally.in_archive else [*_whole_units(tally), *_owners(tally, need.units)]
    owners.sort(key=lambda it: (-it.tally.eligible, it.tenant or "", it.unit or ""))
    listed = owners[:_MOST_OWNERS]
    tenants: Mapping[str, str | None] = {}
    with suppress(SweeperError):
        tenants = tenants_of({it.unit for it in listed if it.unit and not it.tenant})
    total, *totals = _totals([tally, *(it.tally for it in listed)])
    return Share(
        what=_name(job, tally),
        verb=tally.verb,
        detail=tally.detail,
        eligible=tally.eligible,
        total=total,
        archive=None if tally.in_archive else job.archive,
        keep_archive=job.keep_archive,
        cutoff=(tally.cutoff or need.cutoff) if tally.by_age and not tally.in_archive else None,
        owners=[
            OwnersShare(tenant or tenants.get(unit or ""), unit, part.eligible, size)
            for (tenant, unit, part), size in zip(listed, totals, strict=True)
        ],
        other_owners=len(owners) - len(listed),
    )


def _name(job: Job, tally: Tally) -> str:
    if tally.what == "rows" and isinstance(job.settings, DestructiveTableSettings):
        return f"rows of {job.settings.deletes_from(job.fleet) or 'its table'}"
    return tally.what


def _whole_units(tally: Tally) -> list[_Owner]:
    one = Tally(tally.what, 1, lambda _: 1)
    return [_Owner(unit.tenant_id, unit.scope_id, one) for unit in tally.units]


def _owners(tally: Tally, only: Collection[str], store: str | None = None) -> Iterator[_Owner]:
    """The parts with items, down to a tenant's or else to the smallest.

    A tenant that has rows in several stores is listed once for each.
    """
    for id, part in tally.parts.items():
        if only and id not in only:
            yield from _owners(part, only, store if id.startswith(TENANT) else id)
        elif not part.eligible:
            continue
        elif id.startswith(TENANT):
            yield _Owner(id.removeprefix(TENANT), store, part)
        elif part.parts:
            yield from _owners(part, (), id)
        elif id.startswith(_TENANTS_STORE):
            yield _Owner(id.removeprefix(_TENANTS_STORE), None, part)
        else:
            yield _Owner(None, id, part)


def _totals(tallies: list[Tally]) -> list[int | None]:
    """All the items of each. After a count that fails, as by its timeout, no other is tried."""
    totals: list[int | None] = []
    with suppress(SweeperError):
        for tally in tallies:
            total = tally.size() if tally.size else tally.total(_ALL)
            # One that is under the count is of another moment, or is only a lower bound.
            totals.append(total if tally.eligible <= total < _ALL else None)
    return totals + [None] * (len(tallies) - len(totals))

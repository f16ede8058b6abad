"""Each tenant's period: read from the user's table, and remembered for as long as `grace`.

When a tenant's period changes, the earlier one stays in force beside it until the grace is over,
and the longest of those in force counts. So a longer period applies at once, and a shorter waits.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec

from sweeper import (
    Checkup,
    Pass,
    PassFailed,
    RetentionPeriod,
    SweeperError,
    as_text,
    instant,
    spellings,
    sql,
)

from .period_values import BELOW_MIN, NO_POLICY, read_period
from .settings import Settings

_TOPIC, _KEY, _SOURCE = "periods", "tenants", "source"
_MOST_PERIODS = 1000  # a count has a branch for each
_NEVER = datetime.min.replace(tzinfo=UTC)


class History(msgspec.Struct, frozen=True, cache_hash=True):
    """A tenant's period, and those that it had before, each with when a pass saw it end."""

    period: str
    earlier: tuple[tuple[str, datetime], ...] = ()

    def then(self, period: str, now: datetime, forget: datetime) -> "History":
        """With the period that is listed now, and without those that ended by `forget`."""
        earlier = {old: end for old, end in self.earlier if end > forget}
        if period != self.period:
            earlier[self.period] = now
        return History(period, tuple(earlier.items()))

    def in_force(self, as_of: datetime, settings: Settings) -> str:
        assert settings.tenant_retain
        lasting = [old for old, end in self.earlier if end + settings.tenant_retain.grace > as_of]
        return min([self.period, *lasting], key=lambda period: _cutoff(period, as_of))


class Periods:
    """The periods in force for one pass. Under an approval they are as they were when it asked."""

    def __init__(self, sweep: Pass, settings: Settings) -> None:
        as_of = sweep.guard.as_of
        self._tenants: dict[str, str] = {}
        self._cutoffs: dict[str, datetime] = {}
        waiting = 0
        for history, tenants in _remember(sweep, settings).items():
            period = history.in_force(as_of, settings)
            self._tenants |= dict.fromkeys(tenants, period)
            if period not in (NO_POLICY, BELOW_MIN):
                self._cutoffs[period] = _cutoff(period, as_of)
            if period != history.period:
                waiting += len(tenants)
        if waiting:
            sweep.note(f"tenants whose shorter period is not in force yet: {waiting}")
        self.default_cutoff = settings.cutoff(as_of)
        self.latest_cutoff = max(self._cutoffs.values(), default=self.default_cutoff)

    def of(self, tenant: str | None) -> datetime | str:
        """The tenant's cutoff, or the reason for which it keeps everything."""
        period = NO_POLICY if tenant is None else self._tenants.get(tenant, NO_POLICY)
        return self._cutoffs.get(period, period)


def listed(
    sweep: Pass | Checkup, settings: Settings, warn: Callable[[str], None]
) -> dict[str, str]:
    """Each tenant's period as the query gives it now. Of a repeated id's, the longest counts."""
    assert settings.tenant_retain
    least, now = settings.tenant_retain.min, datetime.now(UTC)
    found: dict[str, str] = {}
    known: dict[object, str] = {None: str(settings.retain)}
    for id, value in _query(sweep, settings.tenant_retain.query):
        if id is None:
            continue
        tenant = as_text(id)
        if value not in known:
            known[value] = read_period(value, least) or NO_POLICY
            if known[value] == NO_POLICY:
                warn(f"the period of tenant {tenant!r} cannot be read, so it keeps everything")
        period = known[value]
        if tenant in found:
            period = min(period, found[tenant], key=lambda each: _cutoff(each, now))
        found[tenant] = period
    if not found:
        raise PassFailed("the query of `tenant_retain` lists no tenant")
    if (distinct := len(set(found.values()))) > _MOST_PERIODS:
        raise PassFailed(
            f"the query of `tenant_retain` gives {distinct} distinct periods, and the limit is"
            f" {_MOST_PERIODS}; round them up in the query, such as to whole weeks"
        )
    return found


def describe_tenant(
    settings: Settings, memos: Callable[[str], Mapping[str, Any]], tenant: str, now: datetime
) -> dict[str, str]:
    """The tenant's period as the last pass read it, and the next if that waits for its grace."""
    if not settings.tenant_retain:
        return {"period": str(settings.retain)} if settings.retain else {}
    if (histories := _histories(memos(_TOPIC).get(_KEY))) is None:
        return {"period": "not read yet"}
    ids = spellings(tenant)
    alike = (history for id, history in histories.items() if id.lower() in ids)
    history = histories.get(tenant) or next(alike, History(NO_POLICY))
    facts = {"period": history.in_force(now, settings)}
    if facts["period"] != history.period:
        cutoff = _cutoff(history.period, now)
        end = max(end for old, end in history.earlier if _cutoff(old, now) < cutoff)
        facts |= {"next": history.period, "from": instant(end + settings.tenant_retain.grace)}
    return facts


def _remember(sweep: Pass, settings: Settings) -> dict[History, list[str]]:
    """Bring the state up to the query, and return the tenants that have each history."""
    assert settings.tenant_retain
    memo = sweep.memo(_TOPIC)
    stored = memo.get(_KEY)
    before = _histories(_inherited(sweep, settings) if stored is None else stored)
    unlisted = History(NO_POLICY)
    changes: dict[tuple[History, str], list[str]] = defaultdict(list)
    for tenant, period in listed(sweep, settings, sweep.warn).items():
        # The very first pass has nothing to compare with, and takes the periods as they are.
        was = History(period) if before is None else before.get(tenant, unlisted)
        changes[was, period].append(tenant)

    forget = sweep.guard.earliest_as_of() - settings.tenant_retain.grace
    groups: dict[History, list[str]] = defaultdict(list)
    for (was, period), tenants in changes.items():
        groups[was.then(period, sweep.started_at, forget)] += tenants
    after = {tenant: history for history, tenants in groups.items() for tenant in tenants}
    if stored is None or before != after:
        source = {"table": settings.table, "at": instant(sweep.started_at)}
        memo.put({_KEY: msgspec.to_builtins(list(groups.items())), _SOURCE: source})
    return groups


def _inherited(sweep: Pass, settings: Settings) -> object:
    """The histories of the latest job on the table that has left the config, as by a new name."""
    memo = sweep.memo(_TOPIC)
    former = [
        (source["at"], job)
        for job, source in memo.by_job(_SOURCE).items()
        if source["table"] == settings.table and job not in sweep.job.configured
    ]
    return memo.by_job(_KEY)[max(former)[1]] if former else None


def _histories(stored: object) -> dict[str, History] | None:
    """Tenants are stored in groups with one history, since there may be very many."""
    if stored is None:
        return None
    groups = msgspec.convert(stored, list[tuple[History, list[str]]])
    return {tenant: history for history, tenants in groups for tenant in tenants}


def _query(sweep: Pass | Checkup, query: str) -> list[tuple[object, object]]:
    fleet = sweep.fleet
    database = fleet.directory.database if fleet.settings else fleet.stores()[0].database
    try:
        rows = database.tuples(sql.query(query))
    except SweeperError as error:
        raise PassFailed(f"the query of `tenant_retain` failed: {error}") from None
    if rows and len(rows[0]) != 2:
        raise PassFailed("the query of `tenant_retain` must give two columns: an id and a period")
    return rows


def _cutoff(period: str, as_of: datetime) -> datetime:
    is_kept = period in (NO_POLICY, BELOW_MIN)
    return _NEVER if is_kept else RetentionPeriod.parse(period).before(as_of)

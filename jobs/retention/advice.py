"""What `sweeper doctor` checks for a retention job."""

from datetime import UTC, datetime
from functools import partial

import sqlalchemy as sa

from sweeper import Checkup, Descendants, Family, Rows, Store

from .copying import Copier
from .partitions import check_partitions
from .periods import listed
from .referrers import Chains, cascade_refusal
from .restorable import AVOID_TRIGGER, foreseen, require_restorable
from .settings import Settings
from .survey import missing_indexes, require_key, triggers
from .weighing import portions

_SAMPLE, _SAMPLE_BYTES = 16, 8 << 20
_ONLY_RESTORABLE = "with an archive, only what can be put back is deleted"


def check(checkup: Checkup, settings: Settings) -> None:
    def check_store(store: Store) -> None:
        table, database = settings.table_in(store, checkup.fleet.settings), store.database
        with checkup.trying("give the table a primary key or a unique index"):
            require_key(table)
        table.require(*settings.per, *filter(None, [settings.tenant_column]))
        time = settings.time_in(table)
        with checkup.trying("correct `children` or `unlink`"):
            family = settings.family(store.tables, table)
            _check_family(checkup, settings, store, family)
            if settings.partitions == "drop":
                check_partitions(checkup, settings, store, family, cutoff)
            old = Rows(database, table, time.before(cutoff)).where(*settings.chosen)
            with checkup.trying("correct `where` or `age_sql`"):
                old.count(0)
                checkup.times(database, table, time)
                _check_referrers(checkup, settings, family, old)
                if family.internal and (error := Chains(family, old, time.instant).endless()):
                    checkup.problem(str(error), "add that `unlink`, or spare the rows with `where`")
                if settings.archive:
                    _check_sample(checkup, family, old)

    cutoff = settings.cutoff(datetime.now(UTC))
    checkup.each_store(check_store)
    if settings.tenant_retain:
        with checkup.trying("correct the `query` of `tenant_retain`"):
            fix = "give a number of days, an interval or a duration, of at most 100 years"
            listed(checkup, settings, partial(checkup.warn, mend=fix))


def _check_family(checkup: Checkup, settings: Settings, store: Store, family: Family) -> None:
    database = store.database
    for table in (family.root, *(link.child for link in family.links)):
        checkup.may(database, table, "SELECT")
    if settings.archive:
        with checkup.trying(_ONLY_RESTORABLE):
            require_restorable(database, family)
            for remark in foreseen(database, family):
                checkup.warn(remark, AVOID_TRIGGER)
    for member in family.members:
        checkup.may(database, member, "DELETE")
        if settings.archive or family.links:  # which lock their rows first
            checkup.may(database, member, "UPDATE")
        if settings.archive:
            checkup.may_restore(database, member)
    for link in family.unlinks:
        checkup.may(database, link.child, "UPDATE", *(c.name for c in family.cleared(link)))
    for table, statement in missing_indexes(database, settings, family):
        checkup.warn(f"an index on {table} is missing, so all of it is read", statement)
    for remark in triggers(database, family):
        checkup.warn(remark, "make sure that it should fire for rows that only grew old")


def _check_sample(checkup: Checkup, family: Family, old: Rows) -> None:
    """Warn if one of the first old rows could not be archived."""
    with checkup.trying(_ONLY_RESTORABLE):
        keys, _ = old.page(None, _SAMPLE)
        portion = next(portions(family, [[key] for key in keys], _SAMPLE_BYTES), None)
        if not (keys and portion) or portion.step:
            return
        read = partial(Copier(family).read, groups=portion.groups, room=0)
        refused = old.database.in_utc().read(read).refused
        if reason := next(iter(refused.values()), None):
            checkup.warn(f"some rows of {family.root} would stay, and fail the pass", reason)


def _check_referrers(checkup: Checkup, settings: Settings, family: Family, old: Rows) -> None:
    for link in family.external:
        if not link.cascades:
            fix = f"list {link.child} under `children` to delete its rows too, or under `unlink`"
            checkup.warn(f"rows of {link.parent} stay while {link.child} refers to them", fix)
    going = Descendants.of_rows(family, old)
    if cascading := [going.is_referenced(link) for link in family.external if link.cascades]:
        keys, effects = cascade_refusal(family, settings)
        tell = checkup.problem if old.where(sa.or_(*cascading)).count(1) else checkup.warn
        tell(
            f"a pass fails if a foreign key would {' or '.join(effects)}",
            f"set {keys}, or spare the rows that they refer to with `where`",
        )

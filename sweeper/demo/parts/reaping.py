"""Installs that were archived, and a customer who has left."""

from datetime import timedelta

from sweeper.demo.part import Part, Report
from sweeper.demo.platform import Platform, Scope, ago, insert
from sweeper.ids import ulid

CONFIG = """
# Removes the storage of long-archived scopes and of deleted tenants, once their events are out.
[jobs.reap]
every = "30s"  # in production, more likely: cron = "30 3 * * *"
mode = "on"
archived_after = "90d"
deleting_after = "30d"
"""

ARCHIVED, OF_THE_TENANT = 4, 2


def seed(platform: Platform) -> str:
    leaver, since = ulid(), ago(timedelta(days=100))
    with platform.directory() as db:
        insert(db, "tenants", {"tenant_id": leaver, "status": "deleting", "deleting_at": since})
    for n, source in enumerate(platform.some(ARCHIVED + OF_THE_TENANT)):
        archived = n < ARCHIVED
        scope = Scope(ulid(), source.tenant_id if archived else leaver, source.vertical)
        state = {"status": "archived", "archived_at": since} if archived else {}
        platform.copy(source, scope, **{"kind": "app", "status": "suspended"} | state)
        with platform.store(scope) as db:
            for table in ("outbox", "machine_snapshots", "standing"):
                db.execute(f"DELETE FROM {table}")
    return f"{ARCHIVED} scopes were archived long ago; a tenant with {OF_THE_TENANT} has left"


def describe(report: Report) -> dict[str, int]:
    return {f"{what} reaped": report[what]["reaped"] for what in ("scopes", "tenants")}


part = Part("reap", CONFIG, seed, describe)

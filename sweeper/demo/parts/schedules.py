"""Stores whose schedule table still has its old key."""

from datetime import timedelta

from sweeper.demo.part import Part, Report
from sweeper.demo.platform import Platform, ago, insert

CONFIG = """
# Gives each store's schedule_state its new key, (kind, schedule_op), one transaction a store.
[jobs.schedule-state-migration]
every = "30s"
batch = 500  # stores a pass
mode = "on"  # a job that changes a schema or deletes only plans, until it is turned on
"""

OLD_TABLE = """
CREATE TABLE schedule_state (schedule_op TEXT PRIMARY KEY, last_run_at TEXT, last_status TEXT)
"""
OPERATIONS = ("send-digest", "renew-tokens", "freshness:orders")
OLD_STORES = 90


def seed(platform: Platform) -> str:
    for scope in platform.some(OLD_STORES):
        with platform.store(scope) as db:
            db.execute(OLD_TABLE)
            for operation in OPERATIONS:
                ran = ago(timedelta(minutes=platform.random.randint(1, 600)))
                row = {"schedule_op": operation, "last_run_at": ran, "last_status": "ok"}
                insert(db, "schedule_state", row)
    return f"{OLD_STORES} installs have an old schedule table, which their forks copied"


def describe(report: Report) -> dict[str, int]:
    return {"stores migrated": report["migrated"], "failed": report["failed"]}


part = Part("schedule-state-migration", CONFIG, seed, describe)

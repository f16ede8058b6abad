"""An operation that each billing install runs daily, and an event that all should keep emitting."""

from sweeper.demo.part import Part, Report
from sweeper.demo.platform import INSTALLS, Platform

CONFIG = """
# Fires each install's recurring operations, and checks that orders keep arriving.
[jobs.scope-schedules]
every = "30s"
hook = { url = "$app/{vertical}/operations" }
schedules = [{ operation = "send-invoices", every = "1d", vertical = "billing" }]
freshness = [{ event_type = "order.placed", within = "1d" }]
"""

TABLE = """
CREATE TABLE IF NOT EXISTS schedule_state (
    kind TEXT, schedule_op TEXT, last_run_at TEXT, last_status TEXT, PRIMARY KEY (kind, schedule_op)
)
"""


def seed(platform: Platform) -> str:
    for scope in platform.installs:
        with platform.store(scope) as db:
            db.execute(TABLE)
    return f"{INSTALLS['billing']} installs have never sent their invoices"


def describe(report: Report) -> dict[str, int]:
    return {
        "fired": report["fired"],
        "verdicts recorded": report["freshness"]["recorded"],
        "stores await their migration": report["awaiting_migration"],
    }


part = Part("scope-schedules", CONFIG, seed, describe)

"""The jobs that change the stores' schemas."""

from sweeper.demo.parts.base import DemoPart, Report
from sweeper.demo.platform import ago, insert


class _Migration(DemoPart):
    def counts(self, report: Report) -> dict[str, int]:
        return {"stores migrated": report["migrated"], "failed": report["failed"]}


class Release(_Migration):
    """A release whose SQL file has yet to reach the stores."""

    job = "scope-migration"
    config = """
# Applies the numbered SQL files to every store: one canary, then waves, stopping at a failure.
[jobs.scope-migration]
every = "30s"
folder = "migrations"
wave = 25
batch = 500
mode = "on"
"""

    def seed(self) -> str:
        notes = "CREATE TABLE notes (id TEXT PRIMARY KEY, body TEXT NOT NULL);\n"
        self.platform.write("migrations/0001_add_notes.sql", notes)
        return "a release adds a table, which no store has yet"


class OldScheduleTables(_Migration):
    """Stores whose schedule table still has its old key."""

    job = "schedule-state-migration"
    config = """
# Gives each store's schedule_state its new key, (kind, schedule_op), one transaction a store.
[jobs.schedule-state-migration]
every = "30s"
batch = 500  # stores a pass
mode = "on"  # a job that changes a schema or deletes only plans, until it is turned on
"""
    STORES = 20
    TABLE = """
DROP TABLE schedule_state;
CREATE TABLE schedule_state (schedule_op TEXT PRIMARY KEY, last_run_at TEXT, last_status TEXT);
"""

    def seed(self) -> str:
        for scope in self.platform.sample(self.STORES):
            with self.platform.store(scope) as db:
                db.executescript(self.TABLE)
                for name in ("send-digest", "renew-tokens", "freshness:orders"):
                    ran = ago(days=self.random.random())
                    insert(
                        db, "schedule_state", schedule_op=name, last_run_at=ran, last_status="ok"
                    )
        return f"{self.STORES} installs have an old schedule table, which their forks copied"

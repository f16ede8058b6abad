"""Connections to outside providers, with records to sync."""

from sweeper.demo.part import Part, Report
from sweeper.demo.platform import Platform, insert

CONFIG = """
# Calls a hook for each row of a query, and sums the counts that it answers.
[jobs.fan-out]
every = "10s"
query = "SELECT id, provider, unsynced FROM connections WHERE unsynced > 0"
hook = { url = "$app/{provider}/sync" }
"""

TABLE = "CREATE TABLE connections (id INTEGER PRIMARY KEY, provider TEXT, unsynced INTEGER)"
PROVIDERS = ("bank", "calendar", "mail")
CONNECTIONS = 12


def seed(platform: Platform) -> str:
    with platform.directory() as db:
        db.execute(TABLE)
        for n in range(CONNECTIONS):
            insert(
                db, "connections", {"provider": PROVIDERS[n % len(PROVIDERS)], "unsynced": n + 1}
            )
    return f"{CONNECTIONS} connections have records to sync"


def produce(platform: Platform) -> None:
    with platform.directory() as db:
        chosen = platform.random.randint(1, CONNECTIONS)
        db.execute("UPDATE connections SET unsynced = unsynced + 5 WHERE id = ?", [chosen])


def describe(report: Report) -> dict[str, int]:
    return {
        "connections answered": report["answered"],
        "records synced": report["counts"].get("records", 0),
        "unreachable": report["unreachable"],
    }


part = Part("fan-out", CONFIG, seed, describe, produce)

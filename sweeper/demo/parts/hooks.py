"""The jobs that call the sample apps."""

from sweeper.demo.parts.base import DemoPart, Report
from sweeper.demo.platform import BROKEN_APP, HEALTHY_APPS, INSTALLS, OLD_APP, insert


class Provisioning(DemoPart):
    """Apps that were promoted after their installs had been provisioned."""

    job = "provision-reconcile"
    config = """
# Provisions an install again when its app has moved on to a newer version.
[jobs.provision-reconcile]
every = "1s"
batch = 20  # scopes a pass
hook = { url = "$app/{vertical}/reconcile" }  # up only while the demo runs
"""
    suggestions = (("failing", "which scopes fail, and why"),)

    def seed(self) -> str:
        promoted = (*HEALTHY_APPS[:2], BROKEN_APP, OLD_APP)
        for app in promoted:
            self._promote(app)
        return (
            f"{sum(INSTALLS[app] for app in promoted)} installs are behind; "
            f"{INSTALLS[BROKEN_APP]} have a broken app, {INSTALLS[OLD_APP]} one that answers 501"
        )

    def add_work(self) -> None:
        if self.random.random() < 0.1:
            self._promote(self.random.choice(HEALTHY_APPS))

    def counts(self, report: Report) -> dict[str, int]:
        return {
            "reconciled": report["reconciled"],
            "failed": report["failed"],
            "unsupported": report["unsupported"]["count"],
        }

    def _promote(self, app: str) -> None:
        newer = "'v' || (substr(serving_version_id, 2) + 1)"
        with self.platform.directory() as db:
            db.execute(f"UPDATE verticals SET serving_version_id = {newer} WHERE slug = ?", [app])


class Schedules(DemoPart):
    """An operation that each billing install runs daily, and an event that must keep arriving."""

    job = "scope-schedules"
    config = """
# Fires each install's recurring operations, and checks that orders keep arriving.
[jobs.scope-schedules]
every = "30s"
hook = { url = "$app/{vertical}/operations" }
schedules = [{ operation = "send-invoices", every = "1d", vertical = "billing" }]
freshness = [{ event_type = "order.placed", within = "1d" }]
"""

    def seed(self) -> str:
        return f"{INSTALLS['billing']} installs have never sent their invoices"

    def counts(self, report: Report) -> dict[str, int]:
        return {
            "fired": report["fired"],
            "verdicts recorded": report["freshness"]["recorded"],
            "stores await their migration": report["awaiting_migration"],
        }


class Connectors(DemoPart):
    """Connections to outside providers, with records to sync."""

    job = "fan-out"
    config = """
# Calls a hook for each row of a query, and sums the counts that it answers.
[jobs.fan-out]
every = "10s"
query = "SELECT id, provider, unsynced FROM connections WHERE unsynced > 0"
hook = { url = "$app/{provider}/sync" }
"""
    PROVIDERS = ("bank", "calendar", "mail") * 4

    def seed(self) -> str:
        with self.platform.directory() as db:
            for unsynced, provider in enumerate(self.PROVIDERS, 1):
                insert(db, "connections", provider=provider, unsynced=unsynced)
        return f"{len(self.PROVIDERS)} connections have records to sync"

    def add_work(self) -> None:
        chosen = self.random.randint(1, len(self.PROVIDERS))
        with self.platform.directory() as db:
            db.execute("UPDATE connections SET unsynced = unsynced + 5 WHERE id = ?", [chosen])

    def counts(self, report: Report) -> dict[str, int]:
        return {
            "connections answered": report["answered"],
            "records synced": report["counts"].get("records", 0),
            "unreachable": report["unreachable"],
        }

"""The jobs that delete old rows, files and stores."""

import os
import time
from dataclasses import replace

from sweeper.demo.parts.base import DemoPart, Report
from sweeper.demo.platform import Install, ago, insert
from sweeper.ids import ulid

_SECONDS_A_DAY = 86_400


class Exports(DemoPart):
    """Customers' old exports, which are archived and then deleted."""

    job = "old-exports"
    config = """
[sinks.vault]
url = "vault"

# Archives exports that ended over `retain` ago, with their parts, and then deletes them.
[jobs.old-exports]
kind = "retention"
every = "30s"
mode = "on"
database = "sqlite:///directory.sqlite"  # without it, the table in every store
table = "exports"
age_column = "finished_at"
retain = "30d"
where = "status in ('done', 'failed')"
children = ["export_parts"]
archive = "vault"
"""
    suggestions = (
        ("archive verify old-exports", "check the archive against its manifest"),
        ("archive restore old-exports --all", "bring the deleted exports back"),
    )
    OLD, RECENT, DISPUTED = 120, 30, 4

    def seed(self) -> str:
        old, recent = self._add(self.OLD, days=45), self._add(self.RECENT, days=3)
        with self.platform.directory() as db:
            for export in old[: self.DISPUTED]:
                insert(db, "disputes", export_id=export)
        total = len(old + recent)
        return (
            f"{len(old)} of {total} exports are old; a dispute refers to {self.DISPUTED} of those"
        )

    def add_work(self) -> None:
        self._add(1, days=31)

    def counts(self, report: Report) -> dict[str, int]:
        return {"exports archived and deleted": report["deleted"]}

    def _add(self, count: int, days: int) -> list[str]:
        exports = [ulid() for _ in range(count)]
        with self.platform.directory() as db:
            for export in exports:
                insert(db, "exports", id=export, status="done", finished_at=ago(days))
                insert(db, "export_parts", export_id=export, content=self.random.randbytes(32))
        return exports


class Files(DemoPart):
    """Files that scopes wrote long ago."""

    job = "file-archive"
    config = """
# Moves each scope's old files to the lake, compressed.
[jobs.file-archive]
every = "30s"
mode = "on"
folder = "files/{scope_id}"
retain = "90d"
archive = "lake"
"""
    suggestions = (("archive verify file-archive", "read the archived files again"),)
    SCOPES = 12

    def seed(self) -> str:
        for scope in self.platform.sample(self.SCOPES):
            self._add(scope, days=200)
            self._add(scope, days=3)
        return f"{self.SCOPES} of {2 * self.SCOPES} exported files are old"

    def add_work(self) -> None:
        self._add(self.random.choice(self.platform.installs), days=200)

    def counts(self, report: Report) -> dict[str, int]:
        return {"files archived": report["archived"]}

    def _add(self, scope: Install, days: int) -> None:
        orders = "order,total\n" + "".join(f"{n},{n % 90}.50\n" for n in range(500))
        path = self.platform.write(f"files/{scope.id}/orders-{ulid()}.csv", orders)
        written = time.time() - days * _SECONDS_A_DAY
        os.utime(path, (written, written))


class Snapshots(DemoPart):
    """Forks and previews that have expired, and workflow runs that ended long ago."""

    job = "snapshot-sweep"
    config = """
# Deletes expired forks and previews, and workflow runs that ended over `retain` ago.
[jobs.snapshot-sweep]
every = "30s"  # in production, more likely: cron = "0 3 * * *"
mode = "on"
retain = "7d"
"""
    suggestions = (("run snapshot-sweep --dry-run", "plan a pass, changing nothing"),)
    FORKS, EXPIRED, OLD_RUNS, PINNED = 22, 6, 20, 6

    def seed(self) -> str:
        for scope in self.platform.installs:
            self._add_run(scope, "live", days=30)
            self._add_run(scope, "done", days=1)
        for n, source in enumerate(self.platform.sample(self.FORKS)):
            self._fork(source, ("fork", "preview")[n % 2], days_left=-1 if n < self.EXPIRED else 3)
        for n, scope in enumerate(self.platform.sample(self.OLD_RUNS)):
            self._add_run(scope, ("done", "failed")[n % 2], days=30, pinned=n < self.PINNED)
        return (
            f"{self.EXPIRED} of {self.FORKS} forks have expired; "
            f"{self.OLD_RUNS} runs are old, {self.PINNED} of them pinned"
        )

    def add_work(self) -> None:
        source, busy = self.platform.sample(2)
        self._fork(source, "preview", days_left=20 / _SECONDS_A_DAY)
        self._add_run(busy, "done", days=8)

    def counts(self, report: Report) -> dict[str, int]:
        return {f"{what} deleted": report[what]["deleted"] for what in ("forks", "runs")}

    def _fork(self, source: Install, kind: str, days_left: float) -> None:
        """Copy a scope with all that it holds, as a platform does for a trial or a review."""
        fork = replace(source, id=ulid())
        with self.platform.store(source) as original, self.platform.store(fork) as copy:
            original.backup(copy)
        self.platform.register(fork, kind=kind, forked_from=source.id, expires_at=ago(-days_left))

    def _add_run(self, scope: Install, status: str, days: int, pinned: bool = False) -> None:
        run = ulid()
        with self.platform.store(scope) as db:
            insert(db, "machine_snapshots", run_id=run, status=status, updated_at=ago(days))
            if pinned:
                insert(db, "standing", run=run)


class Reaping(DemoPart):
    """Installs that were archived, and a customer who has left."""

    job = "reap"
    config = """
# Removes the storage of long-archived scopes and of deleted tenants, once their events are out.
[jobs.reap]
every = "30s"  # in production, more likely: cron = "30 3 * * *"
mode = "on"
archived_after = "90d"
deleting_after = "30d"
"""
    ARCHIVED, APPS_OF_LEAVER = 4, ("crm", "shop")

    def seed(self) -> str:
        leaver, since = ulid(), ago(days=100)
        with self.platform.directory() as db:
            insert(db, "tenants", tenant_id=leaver, status="deleting", deleting_at=since)
        for app in self.APPS_OF_LEAVER:
            self.platform.install(leaver, app, status="suspended")
        for other in self.platform.sample(self.ARCHIVED):
            self.platform.install(other.tenant_id, "crm", status="archived", archived_at=since)
        return (
            f"{self.ARCHIVED} scopes were archived long ago; "
            f"a tenant with {len(self.APPS_OF_LEAVER)} has left"
        )

    def counts(self, report: Report) -> dict[str, int]:
        return {f"{what} reaped": report[what]["reaped"] for what in ("scopes", "tenants")}

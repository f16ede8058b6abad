"""Work for each job that writes, and what must be true of it.

A story lays out a platform. `check` must hold whenever no sweeper is at work, however the last one
ended. `check_done` must hold once the job has had a pass in peace.
"""

import os
from contextlib import suppress
from datetime import timedelta

import sqlalchemy as sa

from tests.chaos import checker
from tests.jobs.retention.archiving import OLD, Site
from tests.support import ulid
from tests.support.app import App


class Story:
    job: str

    def __init__(self, platform):
        self.platform = platform
        self.command = ["run", self.job]
        self.lay_out()

    def configure(self, **settings):
        self.platform.configure(self.job, **settings)

    def hook(self):
        self.app = self.platform.enter_context(App())
        return {"url": self.app.url}

    def sweep(self, *argv):
        result = self.platform.sweeper(*(argv or self.command))
        assert result.code == 0, result

    def finish(self):
        self.platform.advance(timedelta(hours=2))  # past a dead pass's lease, and any backoff
        result = self.platform.sweeper(*self.command)
        if result.code:  # finding the dead pass may have begun a backoff
            assert "waiting after an earlier failure" in result.stdout, result
            self.platform.advance(timedelta(hours=2))
            self.sweep()
        self.check()
        self.check_done()


class Drain(Story):
    job = "event-drain"

    def lay_out(self):
        self.configure(sink="lake")
        self.scopes, self.valid, self.invalid = self.platform.add_scopes(2), {}, set()
        for scope in self.scopes:
            for valid in (True, False, True):
                self.prepare(scope, valid)()

    def prepare(self, scope, valid):
        """Give an event its id now, and return what commits it."""
        event = scope.event(payload={"order": ulid()}, **({} if valid else {"type": None}))

        def commit():
            if valid:
                self.valid[event["id"]] = event["payload"]
            else:
                self.invalid.add(event["id"])
            with suppress(sa.exc.IntegrityError):  # a repeat, after a commit whose answer was lost
                scope.store.insert("outbox", event)

        return commit

    def pending(self):
        return {id for s in self.scopes for id in s.store.values("outbox", "id", drained_at=None)}

    def check(self):
        stamped = "SELECT {outbox.id} FROM {outbox} WHERE {outbox.drained_at} IS NOT NULL"
        due = [id for scope in self.scopes for (id,) in scope.store.execute(stamped)]
        checker.check_lake(self.platform.root / "lake" / self.job, self.valid, due)

    def check_done(self):
        checker.check_lake(self.platform.root / "lake" / self.job, self.valid, self.valid)
        assert self.pending() == self.invalid


class DeletingDrain(Drain):
    def lay_out(self):
        super().lay_out()
        self.configure(after_ship="delete")

    def check(self):
        gone = self.valid.keys() - self.pending()
        checker.check_lake(self.platform.root / "lake" / self.job, self.valid, gone)


class Retention(Story):
    job = "old"

    def lay_out(self):
        self.site = Site(self.platform, rows=0, max_share=1)
        self.ids = set()
        for n in (1, 2):
            self.prepare(n)()

    def prepare(self, n):
        def commit():
            with suppress(sa.exc.IntegrityError), self.site.db.transaction() as execute:
                execute("INSERT INTO exports VALUES (:n, :at, :v)", n=n, at=OLD, v=f"v{n}")
                execute("INSERT INTO parts VALUES (:n, :n, 'part')", n=n)
            self.ids.add(n)

        return commit

    def check(self):
        written = set(self.ids)
        families = dict(
            self.site.sql("SELECT x.id, p.id FROM exports x LEFT JOIN parts p ON p.e = x.id")
        )
        assert None not in families.values(), "a row has lost its child"
        deleted = [
            {
                "row": {"id": n, "at": OLD, "v": f"v{n}"},
                "children": {"parts": [{"id": n, "e": n, "v": "part"}]},
            }
            for n in written - families.keys()
        ]
        checker.check_archive(self.platform.root / "lake" / self.job, deleted)

    def check_done(self):
        assert self.site.dump() == [[], []]
        self.sweep("archive", "verify", self.job)
        self.sweep("archive", "restore", self.job, "--all")
        self.check_restored()

    def check_restored(self):
        ids = sorted(self.ids)
        assert self.site.dump() == [[(n, OLD, f"v{n}") for n in ids], [(n, n, "part") for n in ids]]


class RetentionUndone(Retention):
    """The restore comes straight after the kill, with no pass to tidy up."""

    def finish(self):
        self.platform.advance(timedelta(hours=2))
        self.platform.sweeper("archive", "restore", self.job, "--all")  # which may find nothing
        self.check_restored()


class Restore(Retention):
    def lay_out(self):
        super().lay_out()
        self.sweep()
        self.command = ["archive", "restore", self.job, "--all"]

    def check_done(self):
        self.sweep("run", self.job)  # which must spare what was restored
        self.check_restored()


class FileArchive(Story):
    job = "file-archive"

    def lay_out(self):
        self.configure(folder="files", retain="1d", archive="lake", mode="on", headroom=0)
        self.folder = self.platform.root / "files"
        self.folder.mkdir()
        for name in "ab":
            (self.folder / name).write_text(name)
            os.utime(self.folder / name, (1e9, 1e9))

    def files(self):
        return {path.name: path.read_text() for path in self.folder.rglob("*") if path.is_file()}

    def check(self):
        archived = checker.archived_files(self.platform.root / "lake" / self.job)
        assert {*self.files().values(), *archived} >= {"a", "b"}

    def check_done(self):
        assert self.files() == {}
        self.sweep("archive", "restore", self.job, "--all")
        assert self.files() == {"a": "a", "b": "b"}


class FileRestore(FileArchive):
    def lay_out(self):
        super().lay_out()
        self.sweep()
        self.command = ["archive", "restore", self.job, "--all"]

    def check_done(self):
        self.sweep("run", self.job)
        assert self.files() == {"a": "a", "b": "b"}


class Rekeying(Story):
    job = "schedule-state-migration"

    def lay_out(self):
        self.configure(mode="on")
        self.store = self.platform.add_scope().store
        self.fill()

    def fill(self):
        rows = [{"schedule_op": op, "last_status": "ok"} for op in ("freshness:orders", "nightly")]
        self.store.insert("schedule_state", *rows)
        self.store.execute("CREATE INDEX by_status ON schedule_state (last_status)")
        self.store.execute("CREATE VIEW ops AS SELECT schedule_op FROM schedule_state")
        self.original, self.tables = self.store.rows("schedule_state"), self.table_names()

    def start_over(self):
        self.store.execute("DROP VIEW ops")
        self.store.execute("DROP TABLE schedule_state")
        self.store.create(["schedule_state"])
        self.fill()

    def table_names(self):
        return set(sa.inspect(self.store.engine).get_table_names())

    def check(self):
        # Reading waits for the lock of a commit that was on its way, so it comes first.
        rows = self.store.rows("schedule_state")
        shape = checker.schedule_shape(
            self.store.primary_key("schedule_state"), rows, self.original
        )
        indexes = sa.inspect(self.store.engine).get_indexes("schedule_state")
        assert [index["name"] for index in indexes] == ["by_status"]
        assert (len(self.store.rows("ops")), self.table_names()) == (2, self.tables)
        return shape

    def check_done(self):
        assert self.check() == "new"


class Migration(Story):
    job = "scope-migration"

    def lay_out(self):
        self.configure(folder="migrations", mode="on")
        self.store = self.platform.add_scope().store
        folder = self.platform.root / "migrations"
        folder.mkdir()
        (folder / "1_notes.sql").write_text("CREATE TABLE notes (id integer)")
        (folder / "2_seed.sql").write_text(
            "INSERT INTO notes VALUES (1); INSERT INTO notes VALUES (2)"
        )

    def values(self, table, column):
        there = sa.inspect(self.store.engine).has_table(table)
        return self.store.values(table, column) if there else None

    def check(self):
        found = self.values("sweeper_migrations", "version") or [], self.values("notes", "id")
        assert found in [([], None), ([1], []), ([1, 2], [1, 2])]

    def check_done(self):
        assert self.values("notes", "id") == [1, 2]


def has_storage(scope):
    return bool(scope.store.rows("outbox")) if scope.store.layout.shared else scope.store.exists()


class Snapshots(Story):
    job = "snapshot-sweep"

    def lay_out(self):
        platform = self.platform
        self.configure(mode="on", retain="7d", on_deleted=self.hook())
        self.scope = platform.add_scope()
        self.fork = platform.add_scope(forked_from=self.scope.id, expires_at=platform.ago(days=1))
        self.fork.add_event()
        for run, status in (("ended", "done"), ("live", "live")):
            row = {"run_id": run, "machine_key": run, "status": status}
            self.scope.store.insert("machine_snapshots", row | {"updated_at": platform.ago(days=9)})
            self.scope.store.insert("run_machines", key=run)

    def runs(self):
        return self.scope.store.values("machine_snapshots", "run_id")

    def announced(self):
        return {run for request in self.app.requests for run in request.json["runIds"]}

    def check(self):
        assert self.runs() == self.scope.store.values("run_machines", "key")
        assert not self.announced() & set(self.runs())
        assert self.fork.row or not has_storage(self.fork), "storage that nothing points to"
        assert has_storage(self.fork) or (self.fork.row or {}).get("status") != "active"

    def check_done(self):
        assert (self.runs(), self.announced(), self.fork.row) == (["live"], {"ended"}, None)


class SparedSnapshots(Snapshots):
    """A run that the kill spared comes back to life, and so must never be announced."""

    def finish(self):
        self.scope.store.update("machine_snapshots", {"status": "live"})
        super().finish()

    def check_done(self):
        assert self.announced() == {"ended"} - set(self.runs())


class Reap(Story):
    job = "reap"

    def lay_out(self):
        platform, self.tenant = self.platform, ulid()
        self.configure(mode="on", archived_after="30d", deleting_after="7d")
        platform.configure("event-drain", sink="lake")
        row = {"tenant_id": self.tenant, "status": "deleting", "deleting_at": platform.ago(days=8)}
        platform.directory.insert("tenants", row)
        self.scope, self.other = platform.add_scope(tenant_id=self.tenant), platform.add_scope()
        for scope in (self.scope, self.other):
            scope.add_event(drained_at=platform.now())

    def status(self):
        return self.platform.directory.values("tenants", "status", tenant_id=self.tenant)[0]

    def check(self):
        assert has_storage(self.other)
        if self.status() != "deleting":
            assert self.scope.row["status"] == "reaped" and not has_storage(self.scope)

    def check_done(self):
        assert self.status() == "reaped"


class Reconcile(Story):
    job = "provision-reconcile"

    def lay_out(self):
        self.configure(hook=self.hook())
        self.scopes = self.platform.add_scopes(2, storage=False, vertical_version_id="v2")

    def receipts(self):
        return {scope.id for scope in self.scopes if scope.row["provisioned_version_id"] == "v2"}

    def check(self):
        assert self.receipts() <= set(self.app.scope_ids)

    def check_done(self):
        assert len(self.receipts()) == 2


class Schedules(Story):
    job = "scope-schedules"

    def lay_out(self):
        self.configure(hook=self.hook(), schedules=[{"operation": "digest", "every": "1d"}])
        self.platform.configure(Rekeying.job, mode="on")
        self.store = self.platform.add_scope().store
        self.sweep("run", Rekeying.job)

    def check(self):
        found = self.store.values("schedule_state", "last_status"), len(self.app.requests)
        assert found in [([], 0), (["running"], 0), (["running"], 1), (["ok"], 1)]

    def check_done(self):
        calls = len(self.app.requests)
        self.platform.advance(timedelta(days=1))
        self.sweep()
        assert self.store.values("schedule_state", "last_status") == ["ok"]
        assert len(self.app.requests) == calls + 1


class FanOut(Story):
    job = "fan-out"

    def lay_out(self):
        self.configure(hook=self.hook())
        self.ids = {scope.id for scope in self.platform.add_scopes(2, storage=False)}

    def check(self):
        assert set(self.app.scope_ids) <= self.ids

    def check_done(self):
        assert set(self.app.scope_ids) == self.ids

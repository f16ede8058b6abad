"""All four jobs on platforms that are not spelt like ours, through config alone."""

import json
import uuid
from dataclasses import dataclass, field, replace
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
import sqlalchemy as sa

from tests.support.database import Raw

pytestmark = pytest.mark.layouts("sqlite-shared", "postgres-shared")

JOBS = ["schedule-state-migration", "provision-reconcile", "event-drain", "snapshot-sweep"]
OLD, FAR = "2020-01-05 10:00:00", "2120-01-05 10:00:00"
UUIDS = [str(uuid.UUID(int=0xABCDEF + n)) for n in range(4)]
BYTES = [uuid.UUID(each).bytes for each in UUIDS]
COLUMNS = {
    "scopes": "scope_id:id tenant_id:id status:status forked_from:id expires_at:time"
    " vertical_version_id:integer provisioned_version_id:integer",
    "outbox": "id:id scope_id:ref payload:text occurred_at:time drained_at:time",
    "machine_snapshots": "run_id:id scope_id:ref status:status updated_at:time",
    "hook_log": "id:integer at:time",
    "schedule_state": "schedule_op:text last_status:text",
}


@dataclass(frozen=True)
class Shape:
    """Types by their role, and how the platform spells ids, statuses and names."""

    types: dict = field(default_factory=dict)
    ids: tuple = ("a", "b", "c", "d")
    values: dict = field(default_factory=dict)
    without: tuple = ()  # columns of the directory
    mixed_case: bool = False


def shapes(dialect):
    words = {"active": ["ON", "Trial"], "suspended": "OFF", "reaped": "GONE", "live": "RUNNING"}
    enum = "text" if dialect == "sqlite" else '"My App"."State"'
    numbers = {"active": [1, 2], "suspended": 3, "reaped": 4, "live": 5}
    flags = {"active": True, "suspended": False, "reaped": False, "live": True}
    integers = Shape({"id": "integer", "status": "smallint"}, (7, 10, 200, 3000), numbers)
    return {
        "mixed case and enums": Shape({"status": enum}, values=words, mixed_case=True),
        "integers": integers,
        "ids of two types": replace(integers, types={"id": "text", "ref": "integer"}, values={}),
        "uuids and flags": Shape({"id": "uuid", "status": "boolean"}, UUIDS, flags),
        "binary ids": Shape({"id": "blob" if dialect == "sqlite" else "bytea"}, BYTES),
        "no tenant": Shape(without=("tenant_id",)),
    }


class Site:
    """A directory of its own, with work for every job: a scope behind, an expired fork."""

    def __init__(self, platform, app, shape):
        self.platform, self.shape = platform, shape
        self.database = platform.create_database("site")
        self.postgres = platform.layout.dialect == "postgresql"
        if self.postgres:
            self.database.execute('CREATE SCHEMA "My App"')
            self.database.execute(
                """CREATE TYPE "My App"."State" AS ENUM ('ON', 'Trial', 'OFF', 'GONE', 'RUNNING')"""
            )
        self.tables = {table: self._create(table) for table in COLUMNS}
        platform.config["fleet"] = {
            "directory": self.database.url,
            "scope_tables": ["outbox", "machine_snapshots"],
            "tables": self.tables,
        }
        platform.configure("provision-reconcile", hook={"url": app.url + "/{scope_id}"})
        platform.configure("event-drain", sink="lake", envelope="plain")
        platform.configure("snapshot-sweep", mode="on", retain="7d")
        platform.configure("schedule-state-migration", mode="on")
        self._fill()

    def real(self, name):
        return name.title().replace("_", " ") if self.shape.mixed_case else name

    def sql(self, table):
        schema = '"My App".' if self.postgres and self.shape.mixed_case else ""
        return f'{schema}"{self.real(table)}"'

    def insert(self, table, **row):
        row = {k: v for k, v in row.items() if k in self.tables[table]["columns"]}
        names = ", ".join(f'"{self.real(name)}"' for name in row)
        marks = ", ".join(f":{name}" for name in row)
        self.database.execute(f"INSERT INTO {self.sql(table)} ({names}) VALUES ({marks})", **row)

    def values(self, table, column):
        query = f'SELECT "{self.real(column)}" FROM {self.sql(table)}'
        return [value for (value,) in self.database.execute(query)]

    def status(self, name):
        spelt = self.shape.values.get(name, name)
        return spelt[-1] if isinstance(spelt, list) else spelt

    def _create(self, table):
        types = {"id": "text", "status": "text", "time": "timestamp"} | self.shape.types
        types.setdefault("ref", types["id"])
        roles = dict(column.split(":") for column in COLUMNS[table].split())
        for name in self.shape.without if table == "scopes" else ():
            del roles[name]
        columns = [f'"{self.real(name)}" {types.get(role, role)}' for name, role in roles.items()]
        columns[0] += " PRIMARY KEY"
        self.database.execute(f"CREATE TABLE {self.sql(table)} ({', '.join(columns)})")
        return {
            "name": self.sql(table).replace('"', ""),
            "columns": {name: self.real(name) for name in roles},
            "values": self.shape.values,
            "time_zone": "UTC",
        }

    def _fill(self):
        behind, fork, fresh, other = self.shape.ids
        scope = {"tenant_id": other, "status": self.status("active")}
        self.insert("scopes", scope_id=behind, vertical_version_id=2, **scope)
        self.insert("scopes", scope_id=fork, forked_from=behind, expires_at=OLD, **scope)
        self.insert("scopes", scope_id=fresh, forked_from=behind, expires_at=FAR, **scope)
        if "status" not in self.shape.without:
            self.insert(
                "scopes", scope_id=other, vertical_version_id=2, status=self.status("suspended")
            )
        for scope_id in (behind, fork):
            self.insert("outbox", id=scope_id, scope_id=scope_id, payload="{}", occurred_at=OLD)
        runs = [(behind, "suspended", OLD), (fork, "suspended", FAR), (fresh, "live", OLD)]
        for run, status, at in runs:
            row = {"run_id": run, "status": self.status(status), "updated_at": at}
            self.insert("machine_snapshots", scope_id=behind, **row)
        self.insert("hook_log", id=1, at=OLD)
        self.insert("schedule_state", schedule_op="freshness:orders")


def typed(scope_id):
    return scope_id.hex() if isinstance(scope_id, bytes) else str(scope_id)


def succeed(platform, job, *flags):
    run = platform.run(job, *flags)
    assert (run.code, run.errors, run.warnings) == (0, [], []), run
    return run


@pytest.mark.parametrize("name", shapes("postgresql"))
def test_every_job_works_on_a_platform_of_this_shape(platform, app, name):
    shape = shapes(platform.layout.dialect)[name]
    site = Site(platform, app, shape)
    behind, fork, fresh, _ = map(typed, shape.ids)

    migration, reconcile = (succeed(platform, job).report for job in JOBS[:2])
    narrowed = succeed(platform, "event-drain", "--scope", behind).report
    drain = succeed(platform, "event-drain").report
    stamps = site.values("outbox", "drained_at")
    sweep = succeed(platform, "snapshot-sweep").report

    assert (migration["migrated"], migration["rows"]) == (1, 1)
    assert reconcile["reconciled"] == 1
    assert [(call.path, call.scope_id) for call in app.requests] == [(f"/{behind}", behind)]
    assert set(site.values("scopes", "provisioned_version_id")) == {None, 2}
    assert (narrowed["shipped"], drain["shipped"], len(platform.lake())) == (1, 1, 2)
    assert None not in stamps
    assert (sweep["forks"]["deleted"], sweep["runs"]["deleted"]) == (1, 1)
    assert set(map(typed, site.values("scopes", "scope_id"))) & {fork, fresh} == {fresh}
    assert list(map(typed, site.values("outbox", "id"))) == [behind]
    assert set(map(typed, site.values("machine_snapshots", "run_id"))) == {fork, fresh}


def test_with_no_status_every_scope_is_active_and_none_can_be_claimed(platform, app):
    site = Site(platform, app, Shape(without=("status",)))

    migration, reconcile, drain = (succeed(platform, job).report for job in JOBS[:3])
    sweep = platform.run("snapshot-sweep")

    assert (migration["migrated"], reconcile["reconciled"], drain["shipped"]) == (1, 1, 2)
    assert (sweep.outcome, sweep.report["runs"]["deleted"]) == ("partial", 1)
    assert "no status column" in sweep.errors[0]["error"]
    assert sorted(site.values("outbox", "scope_id")) == ["a", "b"]


def test_a_view_is_a_directory_for_the_jobs_that_only_read_it(platform, app):
    site = Site(platform, app, Shape())
    site.database.execute("CREATE VIEW installs AS SELECT * FROM scopes")
    site.tables["scopes"]["name"] = "installs"
    platform.configure("snapshot-sweep", forks=False)

    assert succeed(platform, "schedule-state-migration").report["migrated"] == 1
    assert succeed(platform, "event-drain").report["shipped"] == 2
    assert succeed(platform, "snapshot-sweep").report["runs"]["deleted"] == 1


@pytest.mark.layouts("sqlite-shared")
def test_a_view_follows_a_column_that_its_table_gains(platform, app):
    site = Site(platform, app, Shape(without=("status",)))
    site.database.execute("CREATE VIEW installs AS SELECT * FROM scopes")
    site.tables["scopes"]["name"] = "installs"
    assert succeed(platform, "provision-reconcile", "--dry-run").report["behind"] == 1

    site.database.execute("ALTER TABLE scopes ADD status text DEFAULT 'suspended'")

    assert platform.run("provision-reconcile", "--dry-run").report["behind"] == 0


def test_a_directory_with_no_active_scope_is_a_warning_in_the_run_and_in_status(platform, app):
    site = Site(platform, app, Shape(values={"active": "ACTIVE"}))
    site.tables["scopes"]["values"] = {}

    for job in JOBS:
        assert "no active one" in " ".join(platform.run(job).warnings), job
    assert platform.sweeper("status").stdout.count("warning: the directory has scopes") == 4
    assert json.dumps(platform.sweeper("status", "--json").json).count("no active one") == 4


@pytest.mark.layouts("sqlite-files")
def test_a_row_that_cannot_be_read_costs_only_its_scope(platform, app):
    sound = platform.add_scope(provisioned_version_id="v0")
    sound.add_event()
    for column in ("scope_id", "tenant_id", "vertical_version_id", "expires_at"):
        spoilt = platform.add_scope(provisioned_version_id="v0" if column[0] != "e" else "v1")
        platform.directory.execute(
            f"UPDATE scopes SET {column} = CAST(x'41ff' AS text) WHERE scope_id = :id", id=spoilt.id
        )
    spoilt.update(kind="preview")
    platform.add_scope(provisioned_version_id="v0").update(scope_id=Raw(None))
    platform.configure("provision-reconcile", hook={"url": app.url})
    platform.configure("event-drain", sink="lake")
    platform.configure("snapshot-sweep", mode="on", retain="7d")
    platform.configure("schedule-state-migration", mode="on")

    migration, reconcile, drain, sweep = runs = [platform.run(job) for job in JOBS]

    assert {run.outcome for run in runs} == {"partial"}, [run.reason for run in runs]
    assert [run.error_count for run in runs] == [3, 4, 3, 4]  # the version; the expiry
    errors = [each for run in runs for each in run.errors if each["unit"] != "scopes"]
    assert all("in the directory" in each["error"] for each in errors)
    assert app.scope_ids == [sound.id]
    assert (migration.report["migrated"], reconcile.report["reconciled"]) == (3, 1)
    assert (drain.report["shipped"], sweep.report["forks"]["unreadable"]) == (1, 1)


def test_a_plan_says_how_it_reads_each_column_of_times(platform, app):
    site = Site(platform, app, Shape())
    for mapping in site.tables.values():
        mapping["time_zone"] = "Asia/Tokyo"

    notes = [note for job in JOBS for note in succeed(platform, job, "--dry-run").notes]

    assert {note.partition(":")[0] for note in notes if "read as Asia/Tokyo" in note} == {
        "outbox.occurred_at",
        "scopes.expires_at",
        "machine_snapshots.updated_at",
        "hook_log.at",
    }


@pytest.mark.parametrize("elsewhere", ["Pacific/Kiritimati", "Pacific/Pago_Pago"])
def test_the_zones_of_the_host_and_the_database_change_nothing(platform, app, elsewhere):
    site = Site(platform, app, Shape())
    for mapping in site.tables.values():
        mapping["time_zone"] = "Asia/Tokyo"
    if site.postgres:
        name = sa.make_url(site.database.url).database
        site.database.execute(f"ALTER DATABASE {name} SET TimeZone = '{elsewhere}'")
        site.database.execute(f"ALTER DATABASE {name} SET DateStyle = 'SQL, DMY'")

    def in_tokyo(**ago):
        return f"{platform.ago(**ago).astimezone(ZoneInfo('Asia/Tokyo')):%Y-%m-%d %H:%M:%S}"

    site.insert("hook_log", id=2, at=in_tokyo(days=7, minutes=10))
    site.insert("hook_log", id=3, at=in_tokyo(days=7, minutes=-10))

    process = platform.spawn("run", "event-drain", "snapshot-sweep", env={"TZ": elsewhere})

    assert process.wait() == 0
    assert site.values("hook_log", "id") == [3]
    stamp = datetime.fromisoformat(str(site.values("outbox", "drained_at")[0]))
    stamp = stamp if stamp.tzinfo else stamp.replace(tzinfo=ZoneInfo("Asia/Tokyo"))
    assert platform.ago(minutes=5) < stamp <= platform.now()


@pytest.mark.parametrize("running", ["LIVE", "running", "1"])
def test_a_run_that_may_be_live_by_another_name_is_not_taken_for_ended(platform, running):
    store = platform.add_scope().store
    for run, status in (("going", running), ("gone", "done")):
        old = platform.ago(days=9)
        store.insert("machine_snapshots", run_id=run, status=status, updated_at=old)
    platform.configure("snapshot-sweep", mode="on", retain="1d")

    run = platform.run("snapshot-sweep")

    assert (run.code != 0, "values.live" in f"{run.reason} {run.errors}") == (True, True)
    assert len(store.rows("machine_snapshots")) == 2
    mapping = platform.config["fleet"].setdefault("tables", {}).setdefault("machine_snapshots", {})
    mapping["values"] = {"live": running}
    assert platform.run("snapshot-sweep").outcome == "ok"
    assert store.values("machine_snapshots", "run_id") == ["going"]

"""The audit's counts equal what each job really changed, or else bound it."""

import itertools
import json
from collections import Counter

import pytest
import sqlalchemy as sa

from sweeper import (
    Database,
    Deleter,
    DestructiveTableSettings,
    Kind,
    Purged,
    RowChange,
    Rows,
    TimedOut,
    Transient,
    guarded,
    purge,
)
from tests.jobs import test_legal_holds as kinds
from tests.jobs.retention.test_partitions import Log
from tests.jobs.test_legal_holds import ACME, FREELY, GLOBEX, OLD, SHARED, hold, two_scopes
from tests.support.crash import Blow

ORGS = ["acme", "globex", None]


def audited(platform, *, exact=True, by="tenant_id"):
    """The counts by table, action and owner. The bounds include those of open batches."""
    counts = Counter()
    for row in platform.state.rows("sweeper_audit"):
        if bool(row["exact"]) == exact:
            counts[row["table"], row["action"], row[by] or None] += row["rows"]
    if not exact:
        for batch in platform.state.rows("sweeper_open_batches"):
            bounds = batch["bounds"]
            for line, rows in json.loads(bounds) if isinstance(bounds, str) else bounds:
                counts[tuple(line[:3])] += rows
    return counts


class Shop:
    """Six old orders of three owners. Order n has n items, and one ticket that refers to it."""

    def __init__(self, platform, **keys):
        self.platform, self.db = platform, platform.directory
        for table in (
            "orders (id integer PRIMARY KEY, at text, org text)",
            "items (id integer PRIMARY KEY, parent integer REFERENCES orders, org text)",
            "tickets (id integer PRIMARY KEY, parent integer REFERENCES orders, org text)",
        ):
            self.db.execute(f"CREATE TABLE {table}")
        self.fill()
        job = {"database": self.db.url, "table": "orders", "age_column": "at", "retain": "1d"}
        job |= {"children": ["items"], "unlink": ["tickets"], "tenant_column": "org", "batch": 4}
        platform.configure("job", kind="retention", **FREELY | job | keys)

    def fill(self):
        for table in ("tickets", "items", "orders"):
            self.db.execute(f"DELETE FROM {table}")
        self.db.insert("orders", *({"id": n, "at": OLD, "org": ORGS[n % 3]} for n in range(6)))
        items = ({"id": 10 * n + m, "parent": n} for n in range(6) for m in range(n))
        self.db.insert("items", *items)
        self.db.insert("tickets", *({"id": n, "parent": n} for n in range(6)))

    def without_family(self):
        self.db.execute("DROP TABLE items")
        self.db.execute("DROP TABLE tickets")
        self.platform.configure("job", children=None, unlink=None)

    def present(self):
        owners = {row["id"]: row["org"] for row in self.db.rows("orders")}
        counts = Counter(("orders", "deleted", org) for org in owners.values())
        for table, action in (("items", "deleted"), ("tickets", "unlinked")):
            parents = [row["parent"] for row in self.db.rows(table) if row["parent"] is not None]
            counts.update((table, action, owners[parent]) for parent in parents)
        return counts


def before_first_write(monkeypatch, act):
    """Call `act` between the count for the first batch's bound and its transaction."""
    write, acts = Database.write, [act]

    def write_later(database, *arguments, **options):
        if acts and not database.options.own:
            acts.pop()()
        return write(database, *arguments, **options)

    monkeypatch.setattr(Database, "write", write_later)


@SHARED
@pytest.mark.parametrize("archive", [None, "lake"])
def test_a_family_counts_for_the_owner_of_its_root(platform, archive):
    shop = Shop(platform, archive=archive)
    before = shop.present()

    tables = platform.run("job").report["tables"]

    assert (audited(platform), audited(platform, exact=False)) == (before, {})
    assert (tables["items"]["deleted"], tables["tickets"]["unlinked"]) == (15, 6)
    if archive:
        assert platform.sweeper("archive", "restore", "job", "--all").code == 0
        back = {(t, "restored", org): n for (t, _, org), n in before.items() if t != "tickets"}
        assert audited(platform) - before == back
        platform.configure("job", keep_archive="1ms")
        assert platform.run("job").report["expired"] == 6
        assert audited(platform)["orders", "expired", None] == 6


@SHARED
def test_a_child_of_two_roots_and_a_chain_are_counted_once(platform):
    shop = Shop(platform, cascade=True, batch=10)
    key = "integer REFERENCES orders ON DELETE CASCADE"
    shop.db.execute(f"CREATE TABLE pairs (id integer PRIMARY KEY, a {key}, b {key})")
    shop.db.execute("INSERT INTO pairs VALUES (1, 0, 1), (2, 1, 4)")
    shop.db.execute("ALTER TABLE orders ADD earlier integer REFERENCES orders")
    shop.db.execute("UPDATE orders SET earlier = 0 WHERE id = 3")
    pairs = Counter(("pairs", "deleted", org) for org in ("acme", "globex"))
    before = shop.present()

    assert platform.run("job").report["tables"]["pairs"]["deleted"] == 2
    assert (audited(platform), audited(platform, exact=False)) == (before + pairs, {})


@SHARED
@pytest.mark.parametrize("archive", [None, "lake"])
def test_a_row_that_changes_owner_counts_for_the_new_one(platform, monkeypatch, archive):
    shop = Shop(platform, archive=archive)
    shop.without_family()
    move = "UPDATE orders SET org = 'initech' WHERE id = 0"
    before_first_write(monkeypatch, lambda: shop.db.execute(move))

    platform.run("job"), platform.run("job")

    counts = {org: rows for (_, _, org), rows in audited(platform).items()}
    assert counts == {"initech": 1, "acme": 1, "globex": 2, None: 2}
    assert not audited(platform, exact=False)


@SHARED
def test_the_bound_is_raised_before_a_new_child_goes(platform, monkeypatch):
    shop, bounds, delete = Shop(platform, batch=10), [], Deleter.delete

    def change():
        shop.db.execute("UPDATE items SET parent = 0 WHERE parent = 1")
        bounds.append(shop.present())

    def note_bound(*arguments):
        bounds.append(audited(platform, exact=False))
        return delete(*arguments)

    before_first_write(monkeypatch, change)
    monkeypatch.setattr(Deleter, "delete", note_bound)
    platform.run("job")

    truth, first, raised = bounds
    assert (truth <= first, truth <= raised) == (False, True)
    assert (audited(platform), audited(platform, exact=False)) == (truth, {})


@SHARED
def test_a_refused_row_and_a_timeout_leave_the_counts_exact(platform, monkeypatch):
    shop = Shop(platform)
    if platform.layout.dialect == "sqlite":
        refuse = "WHEN old.id = 1 BEGIN SELECT RAISE(ABORT, 'no'); END"
    else:
        body = "$$ BEGIN RAISE 'no'; END $$"
        shop.db.execute(f"CREATE FUNCTION no() RETURNS trigger LANGUAGE plpgsql AS {body}")
        refuse = "FOR EACH ROW WHEN (old.id = 1) EXECUTE FUNCTION no()"
    shop.db.execute(f"CREATE TRIGGER refuse BEFORE DELETE ON orders {refuse}")
    before = shop.present()

    def time_out():
        raise TimedOut("too slow")

    before_first_write(monkeypatch, time_out)
    assert platform.run("job").report["deleted"] == 5
    assert (audited(platform), audited(platform, exact=False)) == (before - shop.present(), {})


def lose_first_answer(monkeypatch):
    """The first transaction on the user's data commits, and is run again as if it had not."""
    transact, losses = Database._transact, [Transient]

    def twice(database, action, write, ddl=False):
        if write and losses and not database.options.own:
            losses.pop()
            transact(database, action, write, ddl)
        return transact(database, action, write, ddl)

    monkeypatch.setattr(Database, "_transact", twice)


@SHARED
def test_a_commit_whose_answer_was_lost_is_a_bound(platform, monkeypatch):
    before = Shop(platform).present()
    lose_first_answer(monkeypatch)

    assert platform.run("job").report["deleted"] == 2
    assert sum(n for (table, _, _), n in audited(platform).items() if table == "orders") == 2
    assert audited(platform) + audited(platform, exact=False) == before


@pytest.mark.slow
@SHARED
def test_after_a_kill_at_any_point_the_truth_is_within_the_bounds(platform):
    shop = Shop(platform, batch=3)
    before, was_bound = shop.present(), False
    for point in itertools.count(1):
        code = platform.fork("run", "job", blow=Blow(point)).wait()
        exact, bounds = audited(platform), audited(platform, exact=False)
        assert exact <= before - shop.present() <= exact + bounds, point
        was_bound |= exact != before - shop.present()
        if code == 0:
            break
        shop.fill()
        for table in ("audit", "open_batches", "leases"):
            platform.state.execute(f"DELETE FROM sweeper_{table}")
    assert (was_bound, exact) == (True, before)


@SHARED
@pytest.mark.parametrize("table", ["items", "tickets"])
def test_a_row_stays_for_a_dependent_of_another_tenant_or_under_a_hold(platform, table):
    shop = Shop(platform)
    shop.db.execute(f"UPDATE {table} SET org = 'acme' WHERE parent IN (1, 3, 5)")
    shop.db.execute(f"UPDATE {table} SET org = 'initech' WHERE parent = 2")
    hold(platform, "--tenant", "initech")

    run = platform.run("job")

    assert (run.outcome, run.report["kept"]) == ("ok", {table: 2})
    assert sorted(row["id"] for row in shop.db.rows("orders")) == [1, 2]


@pytest.mark.layouts("sqlite-files", "postgres-shared")
@pytest.mark.parametrize(
    ("arrange", "expected"),
    [
        (kinds.pruning, {"outbox": 3}),
        (kinds.deleting_shipped, {"outbox": 3}),
        (kinds.reaping, {"scopes": 1, "shared outbox": 1}),
        (kinds.forks, {"scopes": 1, "shared outbox": 1}),
        (kinds.files, {"files": 1}),
    ],
)
def test_each_kind_counts_by_tenant_and_scope(platform, arrange, expected):
    scopes = two_scopes(platform)
    arrange(platform, scopes)
    if platform.layout.shared:
        expected = {table.removeprefix("shared "): rows for table, rows in expected.items()}
    expected = {table: rows for table, rows in expected.items() if " " not in table}

    assert platform.run("job").outcome == "ok"

    for by, owners in (("tenant_id", [ACME, GLOBEX]), ("scope_id", [s.id for s in scopes])):
        lines = {(t, "deleted", owner): rows for t, rows in expected.items() for owner in owners}
        assert audited(platform, by=by) == lines
    assert not audited(platform, exact=False)


@pytest.mark.layouts("sqlite-files")
def test_files_are_counted_as_they_return_and_expire(platform):
    kinds.files(platform, two_scopes(platform))
    platform.run("job")
    assert platform.sweeper("archive", "restore", "job", "--all").code == 0
    platform.configure("job", keep_archive="1ms")
    platform.run("job")

    actions = ("deleted", "restored", "expired")
    assert audited(platform) == {("files", a, t): 1 for a in actions for t in (ACME, GLOBEX)}


@pytest.mark.layouts("postgres-shared")
def test_a_dropped_partition_counts_for_its_table(platform):
    log = Log(platform, tenant_column="v")
    log.sql("update log set v = 'acme' where id = 1")

    assert platform.run("old").report["partitions"]["dropped"] == 2
    assert audited(platform) == {("log", "deleted", "acme"): 1, ("log", "deleted", "v"): 3}


@SHARED
def test_snapshots_count_with_their_machines_and_hook_log(platform):
    for scope in two_scopes(platform):
        run = {"status": "done", "updated_at": OLD, "machine_key": scope.id}
        scope.store.insert("run_machines", key=scope.id)
        scope.store.insert("machine_snapshots", *({"run_id": scope.id + n} | run for n in "ab"))
        scope.store.insert("hook_log", id=int(scope.tenant_id == ACME), at=OLD)
    platform.configure("job", kind="snapshot-sweep", retain="1d", **FREELY)

    runs = platform.run("job").report["runs"]

    tables = {"machine_snapshots": 4, "run_machines": 2, "hook_log": 2}
    assert [runs["deleted"], runs["machines_deleted"], runs["hook_log"]["deleted"]] == [4, 2, 2]
    assert audited(platform, by="action") == {(t, *["deleted"] * 2): n for t, n in tables.items()}
    assert audited(platform)["machine_snapshots", "deleted", ACME] == 2


@pytest.mark.every_layout
@pytest.mark.layouts("postgres-schemas")
def test_a_table_is_named_without_its_scopes_schema(platform):
    kinds.archiving(platform, two_scopes(platform))
    assert list(platform.run("job").report["tables"]) == ["outbox"]
    assert platform.sweeper("archive", "restore", "job", "--all").code == 0
    platform.configure("job", keep_archive="1ms")
    platform.run("job")

    actions = ("deleted", "restored", "expired")
    assert audited(platform) == {("outbox", a, t): 3 for a in actions for t in (ACME, GLOBEX)}


def dated_orders(sweep, store):
    rows = Rows.within(sweep, store, store.tables.named("orders"))
    return rows.where(rows.table["at"].is_not(None))


def own_change(apply):
    def run(sweep, settings, report):
        members = {
            "find": lambda _, store: dated_orders(sweep, store),
            "apply": staticmethod(apply),
        }
        change = type("Own", (RowChange,), members)
        guarded(sweep, change(sweep, sweep.guard.as_of, sweep.fleet.stores()))

    return Kind(DestructiveTableSettings, Purged, run)


def purge_orders(sweep, settings, report):
    purge(sweep, sweep.fleet.stores(), lambda store: dated_orders(sweep, store), report)


def blank(batch):
    return batch.database.change(sa.update(batch.table.sql).where(batch.condition).values(at=None))


PURGE = Kind(DestructiveTableSettings, Purged, purge_orders)
BLANK, REMOVE = own_change(blank), own_change(lambda batch: batch.remove())


@SHARED
@pytest.mark.parametrize(
    ("kind", "action", "mishap", "is_exact"),
    [
        ("PURGE", "deleted", "a row changes", True),
        ("PURGE", "deleted", "an answer is lost", False),
        ("BLANK", "masked", None, True),
        ("BLANK", "masked", "a row changes", False),
        ("REMOVE", "deleted", None, True),
        ("REMOVE", "deleted", "an answer is lost", False),
    ],
)
def test_a_users_own_kind_is_audited(platform, monkeypatch, kind, action, mishap, is_exact):
    shop = Shop(platform)
    shop.without_family()
    platform.add_scope()
    job = {"kind": f"{__name__}:{kind}", "tenant_column": "org", "batch": 4}
    platform.config["jobs"]["job"] = FREELY | job
    truth = Counter({("orders", action, org): 2 for org in ORGS})
    if mishap == "a row changes":
        change = "UPDATE orders SET at = NULL WHERE id = 1"
        before_first_write(monkeypatch, lambda: shop.db.execute(change))
        truth["orders", action, "globex"] -= 1
    elif mishap:
        lose_first_answer(monkeypatch)

    assert platform.run("job").outcome == "ok"

    exact, bounds = audited(platform), audited(platform, exact=False)
    assert exact <= truth <= exact + bounds
    assert (not bounds) == is_exact

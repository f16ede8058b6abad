"""Retention on a table in every store."""

import pytest
import sqlalchemy as sa

from sweeper.toolkit.rows import Pass

pytestmark = pytest.mark.every_layout

ROWS = 3


@pytest.fixture
def scopes(platform):
    """Three scopes, each with old rows that retention and the snapshot sweep would both take."""
    scopes = platform.add_scopes(3)
    for scope in scopes:
        for n in range(ROWS):
            row = {"run_id": f"{n}-{scope.id}", "status": "done"}
            scope.store.insert("machine_snapshots", **row, updated_at=platform.ago(days=90 - n))
    common = {"retain": "30d", "mode": "on", "batch_pause": "1ms", "concurrency": 1}
    platform.configure("snapshot-sweep", **common)
    platform.configure(
        "old", kind="retention", table="machine_snapshots", age_column="updated_at", **common
    )
    return scopes


def left(scopes):
    return [len(scope.store.rows("machine_snapshots")) for scope in scopes]


def test_each_scope_keeps_its_own_newest(platform, scopes):
    platform.configure("old", keep_newest=1, batch=2)

    report = platform.run("old").report

    assert (report["deleted"], report["kept"], report["backlog"]) == (6, {"newest": 3}, 0)
    for scope in scopes:
        assert scope.store.values("machine_snapshots", "run_id") == [f"2-{scope.id}"]


def test_a_pass_for_one_scope_leaves_the_others(platform, scopes):
    assert platform.run("old", "--scope", scopes[1].id).report["eligible"] == ROWS
    assert left(scopes) == [ROWS, 0, ROWS]


def test_shards_count_and_delete_each_row_once(platform, scopes):
    platform.configure("old", shards=3)

    reports = [run.report for run in platform.passes("old")]

    assert [sum(r[field] for r in reports) for field in ("eligible", "deleted")] == [9, 9]
    assert left(scopes) == [0, 0, 0]


@pytest.mark.parametrize("job", ["old", "snapshot-sweep"])
def test_a_scope_paused_in_mid_pass_loses_no_further_batch(platform, scopes, job, monkeypatch):
    platform.configure(job, batch=1)
    may_destroy = Pass.may_destroy

    def pause_after_the_first_batch(*args):
        if left(scopes) == [ROWS - 1, ROWS, ROWS]:
            assert platform.sweeper("pause", job, "--scope", scopes[0].id).code == 0
        return may_destroy(*args)

    monkeypatch.setattr(Pass, "may_destroy", pause_after_the_first_batch)

    assert platform.run(job).error_count == 0
    assert left(scopes) == [ROWS - 1, 0, 0]


def test_a_budget_too_short_to_count_every_store_still_gets_through_them(platform, scopes):
    platform.configure("old", budget="1ms")

    first = platform.run("old").report
    for _ in scopes[1:]:
        platform.run("old")

    assert first["backlog"] == first["eligible"] - first["deleted"]
    assert first["eligible"] == 3 * ROWS
    assert left(scopes) == [0, 0, 0]


def test_children_are_found_in_each_scopes_own_store(platform, scopes):
    stores = [scope.store for scope in scopes[: 1 if platform.layout.shared else None]]
    for store in stores:
        store.execute("create table steps (run text references {machine_snapshots})")
        runs = "select {machine_snapshots.run_id} from {machine_snapshots}"
        store.execute(f"insert into steps {runs}")
    platform.configure("old", children=["steps"])

    run = platform.run("old")

    assert (run.report["deleted"], run.report["children_deleted"]) == (9, 9), run
    assert not any(store.rows("steps") for store in stores)


def test_nothing_is_deleted_while_a_misspelt_scope_is_paused(platform, scopes):
    platform.run("old", "--dry-run")  # which makes the state
    for scope in (scopes[0].id, scopes[1].id.lower()):
        platform.sweeper("pause", "old", "--scope", scope)

    run = platform.run("old")

    assert (run.outcome, run.report["deleted"]) == ("failed", 0)
    assert repr(scopes[1].id.lower()) in run.reason


@pytest.mark.layouts("sqlite-files")
def test_an_archive_follows_a_store_that_gains_and_loses_a_scope(platform, scopes):
    scope = scopes[0]
    for other in scopes[1:]:
        platform.directory.delete("scopes", scope_id=other.id)
    platform.config["fleet"]["stores"] = f"sqlite:///scopes/{{tenant_id}}__{scope.id}.sqlite"
    platform.configure("old", archive="lake")

    def restore(n):
        key = f"run_id={n}-{scope.id}"
        assert platform.sweeper("archive", "restore", "old", "--key", key).code == 0

    platform.run("old")
    restore(0)
    second = platform.add_scope(storage=False)
    restore(1)
    scope.store.insert("machine_snapshots", run_id=f"9-{scope.id}", updated_at="2001-01-01")
    report = platform.run("old").report
    assert (report["deleted"], report["kept"]) == (1, {"restored": 2})

    platform.directory.delete("scopes", scope_id=second.id)
    restore(9)
    assert platform.run("old").report["kept"] == {"restored": 3}


def test_the_backlog_is_unknown_while_a_scope_is_paused(platform, scopes):
    platform.run("old", "--dry-run")
    platform.sweeper("pause", "old", "--scope", scopes[0].id)

    assert (platform.run("old").report["backlog"], left(scopes)) == (None, [ROWS, 0, 0])


@pytest.mark.layouts("postgres-databases")
def test_an_archive_does_not_name_a_shared_store_by_its_password(platform, scopes):
    url = sa.make_url(scopes[0].store.url).set(password="PASSWORD")
    template = url.render_as_string(hide_password=False).replace("PASSWORD", "{vertical}")
    platform.config["fleet"]["stores"] = template
    platform.directory.update("scopes", {"vertical": "opensesame"})
    platform.configure("old", archive="lake")

    assert platform.run("old").report["archived"] == ROWS

    assert "opensesame" not in platform.sweeper("archive", "list", "old", "--json").stdout


@pytest.mark.layouts("sqlite-shared", "postgres-shared")
def test_the_rows_of_a_scope_that_is_left_out_stay(platform, scopes):
    platform.config["fleet"]["where"] = f"scope_id <> '{scopes[0].id}'"
    before = scopes[0].store.rows("machine_snapshots")

    assert platform.run("old").report["deleted"] == 6
    assert scopes[0].store.rows("machine_snapshots") == before


@pytest.mark.layouts("sqlite-shared", "postgres-shared")
def test_a_family_with_another_scopes_child_stays(platform):
    db, (one, other) = platform.directory, platform.add_scopes(2)
    db.execute("CREATE TABLE docs (id integer PRIMARY KEY, scope_id text, at text)")
    db.execute("CREATE TABLE notes (id int PRIMARY KEY, scope_id text, doc int REFERENCES docs)")
    for n, writer in enumerate([other.id, one.id, None]):
        db.insert("docs", id=n, scope_id=one.id, at="2020-01-01T00:00:00Z")
        db.insert("notes", id=n, scope_id=writer, doc=n)
    keys = {"table": "docs", "age_column": "at", "retain": "30d", "children": ["notes"]}
    platform.configure("old", kind="retention", mode="on", **keys)

    report = platform.run("old").report

    assert (report["deleted"], report["kept"]) == (2, {"notes": 1})
    assert db.values("docs", "id") == db.values("notes", "id") == [0]


@pytest.mark.layouts("sqlite-shared", "postgres-shared")
def test_another_scopes_row_is_not_unlinked(platform):
    db, (one, other) = platform.directory, platform.add_scopes(2)
    db.execute("CREATE TABLE docs (id int PRIMARY KEY, scope_id text, at text)")
    db.execute("CREATE TABLE notes (id int PRIMARY KEY, scope_id text, doc int REFERENCES docs)")
    for n, writer in enumerate([other.id, one.id]):
        db.insert("docs", id=n, scope_id=one.id, at="2020-01-01T00:00:00Z")
        db.insert("notes", id=n, scope_id=writer, doc=n)
    keys = {"table": "docs", "age_column": "at", "retain": "30d", "unlink": ["notes"]}
    platform.configure("old", kind="retention", mode="on", **keys)

    run = platform.run("old")

    assert (run.reason, run.report["kept"]) == (None, {"notes": 1})
    assert db.execute("SELECT id, doc FROM notes ORDER BY id") == [(0, 0), (1, None)]

"""Reaping a scope in a shared store takes no row of another's, by any route."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from sweeper.toolkit.scopes import reaper
from tests.support import wait_until

pytestmark = pytest.mark.layouts("sqlite-shared", "postgres-shared")

KEY = "id integer PRIMARY KEY"
CASCADE = "ON DELETE CASCADE"


@pytest.fixture
def live(platform):
    return platform.add_scope()


@pytest.fixture
def doomed(platform, live):
    return platform.add_scope(status="archived", archived_at=platform.ago(days=31))


@pytest.fixture
def db(platform, doomed):
    """The doomed scope has project 1, with document 1 in a table that has no scope_id."""
    platform.configure("reap", mode="on", archived_after="30d")
    platform.config["fleet"]["scope_tables"].append("projects")
    db = platform.directory
    db.execute(f"CREATE TABLE projects ({KEY}, scope_id text)")
    db.execute(f"CREATE TABLE docs ({KEY}, project integer REFERENCES projects {CASCADE})")
    db.insert("projects", id=1, scope_id=doomed.id)
    db.insert("docs", id=1, project=1)
    return db


def add_comments(db, action=CASCADE, owner="scope_id"):
    db.execute(f"CREATE TABLE comments ({KEY}, {owner} text, doc integer REFERENCES docs {action})")


def after_claim(monkeypatch, action):
    claim = reaper.claim
    monkeypatch.setattr(reaper, "claim", lambda *given: (claim(*given), action())[0])


def refusal(run):
    (failure,) = run.errors
    return failure["error"]


@pytest.mark.parametrize("action", [CASCADE, "ON DELETE SET NULL", "ON DELETE SET DEFAULT"])
def test_a_scope_is_not_claimed_if_a_second_cascade_reaches_another_scope(
    platform, db, live, doomed, action
):
    add_comments(db, action)
    db.insert("comments", id=1, scope_id=live.id, doc=1)

    for run in (platform.run("reap", "--dry-run"), platform.run("reap")):
        assert "cascade into a scope's rows in comments" in refusal(run)
    assert (db.values("comments", "doc"), doomed.row["status"]) == ([1], "archived")

    db.update("comments", {"scope_id": doomed.id}, id=1)
    run = platform.run("reap")
    assert (run.outcome, db.rows("docs")) == ("ok", [])
    assert "deleting a scope's rows from projects cascades into comments" in run.notes


def test_a_table_with_no_scope_id_is_judged_by_its_tenant_id(platform, db):
    add_comments(db, owner="tenant_id")
    db.insert("comments", id=1, tenant_id="another", doc=1)

    assert "in comments" in refusal(platform.run("reap")) and db.rows("comments")


def test_a_row_with_no_owner_of_its_own_is_judged_by_its_parent(platform, db, live):
    db.execute(f"ALTER TABLE docs ADD COLUMN copy_of integer REFERENCES docs {CASCADE}")
    db.insert("projects", id=2, scope_id=live.id)
    db.insert("docs", id=2, project=2, copy_of=1)

    assert "in docs" in refusal(platform.run("reap")) and len(db.rows("docs")) == 2

    db.update("docs", {"project": 1}, id=2)
    assert (platform.run("reap").outcome, db.rows("docs")) == ("ok", [])


def test_cascades_are_followed_through_chains_cycles_and_second_paths(platform, db, live, doomed):
    add_comments(db)
    db.execute(f"ALTER TABLE comments ADD COLUMN reply_to integer REFERENCES comments {CASCADE}")
    db.execute(f"ALTER TABLE projects ADD COLUMN pinned integer REFERENCES comments {CASCADE}")
    db.insert("comments", id=1, scope_id=doomed.id, doc=1)
    for n in range(2, 6):
        db.insert("comments", id=n, scope_id=doomed.id, reply_to=n - 1)
    db.update("comments", {"reply_to": 5}, id=1)
    db.update("projects", {"pinned": 3}, id=1)
    db.insert("projects", id=2, scope_id=live.id, pinned=5)

    assert "cascade into a scope's rows in projects" in refusal(platform.run("reap"))

    db.update("projects", {"pinned": None}, id=2)
    assert platform.run("reap").outcome == "ok"
    assert (db.values("projects", "id"), db.rows("comments")) == ([2], [])


def test_a_row_that_arrives_after_the_claim_is_spared(platform, db, live, monkeypatch):
    add_comments(db)
    after_claim(monkeypatch, lambda: db.insert("comments", id=1, scope_id=live.id, doc=1))

    assert "in comments" in refusal(platform.run("reap")) and db.rows("comments")


def test_a_table_that_arrives_after_the_claim_is_spared(platform, db, live, monkeypatch):
    def migrate():
        add_comments(db)
        db.insert("comments", id=1, scope_id=live.id, doc=1)

    after_claim(monkeypatch, migrate)

    assert "docs changed during the pass" in refusal(platform.run("reap")) and db.rows("comments")


@pytest.mark.layouts("postgres-shared")
def test_a_row_that_commits_while_the_delete_waits_for_it_is_spared(platform, db, live):
    add_comments(db)

    with ThreadPoolExecutor(1) as pool, db.transaction() as execute:
        execute(f"INSERT INTO comments VALUES (1, '{live.id}', 1)")
        run = pool.submit(platform.run, "reap")
        wait_until(lambda: db.execute("SELECT 1 FROM pg_locks WHERE NOT granted"))

    assert "in comments" in refusal(run.result()) and db.rows("comments")


def test_a_trigger_may_delete_only_the_scopes_own_rows(platform, db, live, doomed):
    db.execute(f"CREATE TABLE stars ({KEY}, scope_id text, doc integer)")
    db.execute("CREATE TABLE log (scope_id text)")
    body = f"DELETE FROM stars WHERE doc = OLD.id; INSERT INTO log VALUES ('{doomed.id}');"
    trigger = "CREATE TRIGGER tidy AFTER DELETE ON docs FOR EACH ROW"
    if platform.layout.dialect == "sqlite":
        db.execute(f"{trigger} BEGIN {body} END")
    else:
        function = f"$$ BEGIN {body} RETURN OLD; END $$ LANGUAGE plpgsql"
        db.execute(f"CREATE FUNCTION tidy() RETURNS trigger AS {function}")
        db.execute(f"{trigger} EXECUTE FUNCTION tidy()")
    db.insert(
        "stars", *({"id": n, "scope_id": s.id, "doc": 1} for n, s in [(1, doomed), (2, live)])
    )

    assert "another scope's rows in stars" in refusal(platform.run("reap"))
    assert (len(db.rows("stars")), db.rows("log")) == (2, [])

    db.update("stars", {"doc": None}, id=2)
    assert platform.run("reap", "--scope", doomed.id).outcome == "ok"
    assert (db.values("stars", "id"), db.rows("projects")) == ([2], [])


def test_a_forks_directory_row_is_followed_to_any_depth(platform, live):
    platform.configure("snapshot-sweep", mode="on")
    fork, db = (
        platform.add_scope(kind="preview", expires_at=platform.ago(days=1)),
        platform.directory,
    )
    db.execute(f"CREATE TABLE hosts ({KEY}, of text REFERENCES scopes (scope_id) {CASCADE})")
    db.execute(f"CREATE TABLE routes (scope_id text, host integer REFERENCES hosts {CASCADE})")
    db.insert("hosts", id=1, of=fork.id)
    db.insert("routes", scope_id=live.id, host=1)

    assert "in routes" in refusal(platform.run("snapshot-sweep")) and db.rows("routes")


def test_deleting_old_runs_removes_no_run_or_pin_of_another_scope(platform, live):
    platform.configure("snapshot-sweep", mode="on", retain="7d")
    other, db = platform.add_scope(), platform.directory
    for table in ("standing", "machine_snapshots", "run_machines"):
        db.execute(f"DROP TABLE {table}")
    db.execute("CREATE TABLE run_machines (key text PRIMARY KEY, scope_id text)")
    db.execute(
        "CREATE TABLE machine_snapshots (run_id text PRIMARY KEY, scope_id text, status text,"
        f" updated_at text, machine_key text REFERENCES run_machines {CASCADE})"
    )
    db.execute(
        f"CREATE TABLE standing (scope_id text, run text REFERENCES machine_snapshots {CASCADE})"
    )
    old = {"scope_id": live.id, "status": "done", "updated_at": "2001-01-01T00:00:00Z"}
    db.insert("run_machines", key="m", scope_id=live.id)
    db.insert("machine_snapshots", **old, run_id="old", machine_key="m")
    db.insert("machine_snapshots", **old, run_id="pinned")
    db.insert(
        "machine_snapshots", run_id="their", scope_id=other.id, status="live", machine_key="m"
    )
    db.insert("standing", run="pinned", scope_id=other.id)

    assert platform.run("snapshot-sweep").outcome == "ok"
    assert sorted(db.values("machine_snapshots", "run_id")) == ["pinned", "their"]

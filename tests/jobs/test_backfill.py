"""The backfill kind changes each row once, at a cost that is linear over any number of passes."""

import pytest
import sqlalchemy as sa

from tests.support.process import wait_until

pytestmark = pytest.mark.layouts("sqlite-files", "postgres-schemas")
ONCE = {"set": {"n": "n + 1", "slug": "lower(title)"}, "where": "slug is null"}


def posts(platform, count, key="id int NOT NULL PRIMARY KEY", id="i", **keys):
    site = platform.create_database("site")
    site.execute(f"CREATE TABLE posts ({key}, title text, slug text, n int DEFAULT 0)")
    site.execute(
        f"WITH RECURSIVE s(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM s WHERE i < {count})"
        f" INSERT INTO posts (id, title) SELECT {id}, 'T' || i FROM s"
    )
    job = {"kind": "backfill", "mode": "on", "database": site.url, "table": "posts"}
    platform.configure("job", **job | ONCE | {"batch": 10, "batch_pause": "0s"} | keys)
    return site


def times_changed(site):
    return dict(site.execute("SELECT n, count(*) FROM posts GROUP BY n"))


@pytest.fixture
def counts():
    """The statements that count all that meets `where`."""
    seen = []

    def record(connection, cursor, statement, *details):
        if "count(" in statement and "slug is null" in statement:
            seen.append(statement)

    sa.event.listen(sa.Engine, "before_cursor_execute", record)
    yield seen
    sa.event.remove(sa.Engine, "before_cursor_execute", record)


def test_a_whole_table_is_planned_and_then_filled_with_no_approval(platform):
    site = posts(platform, 1200, batch=500)

    plan = platform.run("job", "--dry-run")
    assert plan.report == {"eligible": 1200, "updated": 0, "backlog": 1200, "complete": False}
    run = platform.run("job")

    assert run.report == {"eligible": 1200, "updated": 1200, "backlog": 0, "complete": True}
    assert (platform.run("job").report["complete"], times_changed(site)) == (True, {1: 1200})
    audit = platform.sweeper("audit").stdout
    assert "updated" in audit and "masked" not in audit


def test_a_row_that_still_meets_where_is_undone_and_named(platform):
    site = posts(platform, 30)
    site.execute("UPDATE posts SET title = NULL WHERE id IN (3, 4, 30)")

    run, again = platform.run("job"), platform.run("job")

    assert run.report == {"eligible": 30, "updated": 27, "backlog": 3, "complete": False}
    assert [error["unit"] for error in run.errors] == ["posts id=3", "posts id=4", "posts id=30"]
    assert (run.outcome, again.outcome) == ("partial", "failed")
    assert times_changed(site) == {0: 3, 1: 27}


@pytest.mark.layouts("sqlite-files")
def test_short_passes_share_one_count_and_end_despite_bad_rows(platform, counts):
    site = posts(platform, 60, budget="1ms")
    site.execute("UPDATE posts SET title = NULL WHERE id <= 10")
    site.execute("UPDATE posts SET slug = 'kept' WHERE id BETWEEN 21 AND 45")

    runs = platform.passes("job", "--until-done")

    assert len(runs) > 3 and len([s for s in counts if "id" not in s.split("WHERE")[-1]]) == 2
    assert sum(len(run.errors) for run in runs) == 10
    assert (runs[-1].code, runs[-1].report["backlog"]) == (1, 10)
    assert times_changed(site) == {0: 35, 1: 25}


@pytest.mark.layouts("sqlite-files")
def test_a_row_that_comes_in_behind_the_walk_is_not_missed(platform):
    site = posts(platform, 30, budget="1ms")
    assert platform.run("job").report["complete"] is False
    site.execute("INSERT INTO posts (id, title) VALUES (0, 'Late')")

    assert platform.run("job", "--until-done").report["complete"] is True
    assert times_changed(site) == {1: 31}


@pytest.mark.layouts("sqlite-files")
@pytest.mark.parametrize("key", ["id blob NOT NULL PRIMARY KEY", "id blob UNIQUE", "id blob"])
def test_any_key_of_sqlite_is_walked(platform, key):
    site = posts(platform, 25, key, id="CAST(i AS blob)", budget="1ms")

    assert platform.run("job", "--until-done").code == 0
    assert times_changed(site) == {1: 25}


@pytest.mark.layouts("postgres-schemas")
def test_no_batch_scans_the_table_for_a_composite_key_and_a_new_column(platform):
    key = "org int DEFAULT 1, id int, PRIMARY KEY (org, id)"
    site = posts(platform, 10_000, key, batch=500)
    site.execute("ALTER TABLE posts DROP slug; ANALYZE posts; ALTER TABLE posts ADD slug text")

    assert platform.run("job").report["updated"] == 10_000

    stats = "SELECT seq_scan FROM pg_stat_user_tables WHERE relname = 'posts' AND n_tup_upd = 10000"
    assert wait_until(lambda: site.execute(stats))[0][0] < 6


@pytest.mark.layouts("sqlite-files")
@pytest.mark.slow
def test_a_killed_pass_is_resumed(platform):
    site = posts(platform, 30, batch_pause="1h")
    process = platform.spawn("run", "job")
    wait_until(lambda: 1 in times_changed(site))
    process.kill()
    platform.configure("job", batch_pause="0s")
    platform.state.execute("DELETE FROM sweeper_leases")

    assert platform.run("job").report["updated"] == 20
    assert times_changed(site) == {1: 30}


@pytest.mark.layouts("sqlite-files")
@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ({"set": {"ID": "id + 100"}}, "in the key of posts"),
        ({"set": {"slugg": "title"}}, "did you mean 'slug'"),
        ({"set": {"slug": '"titel"'}}, "titel"),
    ],
)
def test_a_plan_finds_what_cannot_work(platform, keys, error):
    posts(platform, 1, **keys)

    assert error in platform.run("job", "--dry-run").reason
    assert error in platform.sweeper("doctor").stdout


@pytest.mark.layouts("postgres-schemas")
def test_a_table_with_no_key_is_refused(platform):
    posts(platform, 1, "id int")

    assert "has no key to walk" in platform.run("job").reason


@pytest.mark.layouts("sqlite-files")
def test_an_approver_is_told_the_change(platform):
    site = posts(platform, 30, max_rows=5, budget="1ms")
    assert platform.run("job").outcome == "blocked"
    (request,) = platform.state.rows("sweeper_approvals")

    assert request["plan"].startswith(
        "job would update 30 rows (set n = n + 1, slug = lower(title) where slug is null) in posts,"
        " with no archive."
    )
    assert platform.sweeper("approve", request["id"]).code == 0
    assert platform.run("job", "--until-done").report["complete"] is True
    assert times_changed(site) == {1: 30}


@pytest.mark.layouts("sqlite-files", "postgres-shared")
def test_held_rows_keep_it_from_being_complete(platform):
    held, free, empty = platform.add_scopes(3)
    held.add_events(2)
    free.add_events(3)
    column = platform.directory.sql("{outbox.pii_class}")
    keys = {"set": {"pii_class": "'direct'"}, "where": f"{column} = 'none'"}
    platform.configure("job", kind="backfill", mode="on", table="outbox", **keys)
    add = "legal-hold", "add", "--reason", "a case", "--json", "--scope"
    hold, _ = (platform.sweeper(*add, scope.id).json["id"] for scope in (held, empty))

    run = platform.run("job")
    assert run.report == {"eligible": 3, "updated": 3, "backlog": 2, "complete": False}
    platform.sweeper("legal-hold", "release", hold)
    assert platform.run("job").report["complete"] is True

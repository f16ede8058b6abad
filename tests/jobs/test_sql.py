"""The `sql` kind."""

import signal

import pytest
import sqlalchemy as sa

from tests.support.database import open_engine
from tests.support.pgbouncer import PgBouncer
from tests.support.process import wait_until

on_postgresql = pytest.mark.layouts("postgres-schemas")
on_files = pytest.mark.layouts("sqlite-files")
ENDLESS = (
    "INSERT INTO t WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n)"
    " SELECT 'x' FROM n WHERE i = 0"
)
SLEEPING = (
    "SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
)


@pytest.fixture
def site(platform):
    site = platform.directory if platform.layout.schemas else platform.create_database("site")
    site.execute("CREATE TABLE t (v text)")
    platform.configure("sql", mode="on", database=site.url)
    return site


def run(platform, sql, *flags, **settings):
    platform.configure("sql", sql=sql, **settings)
    return platform.run("sql", *flags)


def values(database, table="t"):
    return sorted(value for (value,) in database.execute(f"SELECT v FROM {table}"))


def fleet(platform, count):
    """Scopes whose stores have the table `t`."""
    scopes = platform.add_scopes(count)
    platform.configure("sql", mode="on")
    assert run(platform, "CREATE TABLE t (v text)").outcome == "ok"
    return scopes


def test_a_text_is_split_and_stays_as_written(platform, site):
    text = "INSERT INTO t VALUES (':a 100%; $1 ?'), ('b'); -- a; b\nVACUUM; SELECT * FROM t;"

    done = run(platform, [text, "DELETE FROM t WHERE v = 'b'"])

    assert (done.outcome, done.report) == ("ok", {"statements": 4, "rows": 3})
    assert values(site) == [":a 100%; $1 ?"]


def test_each_statement_commits_alone_and_a_failure_ends_the_list(platform, site):
    inserts = [f"INSERT INTO t VALUES ('{value}')" for value in "ab"]

    done = run(platform, [inserts[0], """DELETE FROM t WHERE "typo" <> 'x'""", inserts[1]])

    assert (done.outcome, done.report["statements"], values(site)) == ("failed", 1, ["a"])
    assert done.reason.startswith("statement 2: ")


def test_it_only_plans_at_first_and_a_pause_of_deletes_holds_it(platform, site):
    plan = run(platform, "INSERT INTO t VALUES ('password=hunter2-sql')", mode=None)
    platform.configure("sql", mode="on")
    platform.sweeper("pause", "--deletes")

    assert plan.notes == ["would run statement 1: INSERT INTO t VALUES ('password=***')"]
    assert (plan.outcome, platform.run("sql").outcome, values(site)) == ("planned", "held", [])


@on_files
@pytest.mark.parametrize(
    ("sql", "words"),
    [
        (["begin", "DELETE FROM t", "commit"], "may not hold BEGIN"),
        ("DELETE FROM t; /* undo */ ROLLBACK", "may not hold ROLLBACK"),
        ("-- nothing\n;", "holds no statement"),
        ([], "holds no statement"),
    ],
)
def test_a_config_with_a_transaction_or_no_statement_is_refused(platform, site, sql, words):
    platform.configure("sql", sql=sql)

    result = platform.sweeper("run", "sql")

    assert (result.code, words in result.stderr) == (2, True)


@on_files
def test_nothing_runs_if_a_later_statement_is_unfinished(platform, site):
    done = run(platform, ["INSERT INTO t VALUES ('a')", "SELECT 'b"])

    assert (done.outcome, "not closed" in done.reason, values(site)) == ("failed", True, [])


def test_a_statement_times_out(platform, site):
    done = run(platform, ENDLESS, statement_timeout="200ms")

    assert (done.outcome, "time" in done.reason) == ("failed", True)


@on_files
def test_a_failing_store_is_tried_in_every_pass_and_stops_no_other(platform):
    broken, sound = fleet(platform, 2)
    broken.store.execute("DROP TABLE t")

    passes = [run(platform, "INSERT INTO t VALUES ('a')", "--until-done") for _ in range(3)]

    assert {(each.outcome, each.error_count, each.more) for each in passes} == {
        ("partial", 1, False)
    }
    assert values(sound.store) == ["a"] * 3


@on_files
def test_a_budget_that_leaves_stores_out_fails_the_pass(platform):
    scopes = fleet(platform, 2)

    passes = [
        run(platform, "INSERT INTO t VALUES ('a')", budget="1ms", concurrency=1) for _ in scopes
    ]

    assert all("ended with 1 stores to go" in each.reason for each in passes)
    assert [values(scope.store) for scope in scopes] == [["a"], ["a"]]


@pytest.mark.layouts("sqlite-shared")
def test_one_scope_of_a_shared_store_cannot_be_singled_out(platform):
    scope, _ = fleet(platform, 2)

    narrowed = run(platform, "INSERT INTO t VALUES ('a')", "--scope", scope.id)
    platform.sweeper("pause", "sql", "--scope", scope.id)

    assert "would reach the other scopes" in narrowed.reason
    assert "cannot leave out the paused scope" in platform.run("sql").reason
    assert values(platform.directory) == []


@on_postgresql
def test_a_store_without_the_table_does_not_write_to_the_one_in_public(platform, site):
    platform.add_scope()

    refused = run(platform, "INSERT INTO t VALUES ('a')", database=None)
    meant = run(platform, "INSERT INTO public.t SELECT count(*) FROM t")

    assert "write public.t" in refused.errors[0]["error"]
    assert (meant.outcome, values(site)) == ("ok", ["0"])


@on_postgresql
def test_what_no_transaction_can_hold_runs_behind_pgbouncer_and_leaks_nothing(platform, postgres):
    fleet(platform, 4)
    statements = [
        "CREATE MATERIALIZED VIEW m AS SELECT * FROM t",
        "CREATE UNIQUE INDEX CONCURRENTLY i ON m (v)",
        """CREATE PROCEDURE p() LANGUAGE plpgsql AS $$ BEGIN COMMIT; INSERT INTO t VALUES
            (current_setting('statement_timeout') || current_setting('lock_timeout')); END $$""",
        "SET work_mem = '77MB'; CALL p(); REFRESH MATERIALIZED VIEW CONCURRENTLY m",
        "REINDEX INDEX CONCURRENTLY i; VACUUM t; INSERT INTO public.seen SELECT * FROM m",
    ]
    platform.directory.execute("CREATE TABLE seen (v text)")
    settings = "SELECT name FROM pg_settings WHERE source = 'session'"
    with PgBouncer(postgres) as bouncer:
        url = platform.config["fleet"]["directory"] = bouncer.url(platform.directory.url)

        done = run(platform, statements)
        failed = run(platform, "SELECT 1 / 0")

        engine = open_engine(url, False)
        with engine.connect() as a, engine.connect() as b, engine.connect() as c:
            left = {name for each in (a, b, c) for name in each.scalars(sa.text(settings))}
    assert (done.outcome, done.errors, failed.outcome) == ("ok", [], "failed")
    assert values(platform.directory, "seen") == ["15min5s"] * 4
    assert left <= {"application_name", "client_encoding", "TimeZone", "DateStyle"}


@on_postgresql
def test_a_statement_whose_connection_is_lost_is_not_repeated(platform, site):
    work = "INSERT INTO t VALUES ('a'); COMMIT; PERFORM pg_terminate_backend(pg_backend_pid());"

    done = run(platform, f"DO $$ BEGIN {work} END $$")

    assert (done.outcome, values(site)) == ("failed", ["a"])
    assert "may or may not have taken effect" in done.reason


@on_postgresql
@pytest.mark.parametrize("statement", ["COPY t FROM STDIN", "COPY t TO STDOUT"])
def test_copy_through_the_client_is_refused(platform, site, statement):
    assert "COPY has no STDIN or STDOUT" in run(platform, statement).reason


@pytest.mark.slow
def test_a_signal_stops_a_running_statement(platform, site):
    platform.configure("sql", sql=["INSERT INTO t VALUES ('a')", ENDLESS])
    process = platform.spawn("run", "sql", "--json")
    wait_until(lambda: values(site))

    stopped = process.stop(signal.SIGTERM).json

    assert (stopped["outcome"], stopped["more"], values(site)) == ("interrupted", False, ["a"])


@pytest.mark.slow
@on_postgresql
def test_a_cancel_stops_the_statement_on_the_server(platform, site):
    platform.configure("sql", sql="INSERT INTO t SELECT pg_sleep(100)")
    process = platform.spawn("run", "sql", "--json")
    wait_until(lambda: site.execute(SLEEPING))

    platform.sweeper("cancel", platform.sweeper("runs", "--json").lines[0]["id"])

    assert process.result().json["outcome"] == "interrupted"
    assert (site.execute(SLEEPING), values(site)) == ([], [])


@pytest.mark.slow
@on_postgresql
def test_a_frozen_worker_holds_no_locks_once_its_statement_is_done(platform, site):
    platform.configure("sql", sql="INSERT INTO t SELECT 'a' FROM pg_sleep(1)")
    process = platform.spawn("run", "sql")
    wait_until(lambda: site.execute(SLEEPING))

    process.send_signal(signal.SIGSTOP)

    assert wait_until(lambda: values(site)) == ["a"]


@on_postgresql
@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("SET ROLE pg_monitor; ANALYZE; VACUUM T", "statement 3: "),
        (
            "ALTER TABLE t ADD UNIQUE (v) INITIALLY DEFERRED; INSERT INTO t VALUES ('a'), ('a')",
            "duplicate key",
        ),
    ],
    ids=["skipped", "refused at its commit"],
)
def test_a_statement_that_only_seems_to_succeed_fails(platform, site, sql, words):
    done = run(platform, sql)

    assert (done.outcome, done.report["rows"], words in done.reason) == ("failed", 0, True)

"""A real worker's connections: within their limit, and across a failover."""

import uuid

import psycopg
import pytest

from tests.support import wait_until
from tests.support.postgres import Postgres, find_binaries
from tests.support.standby import standby_of
from tests.worker.replicas import ON_POSTGRES, runs, start

pytestmark = [ON_POSTGRES, pytest.mark.slow]

TABLE = "CREATE TABLE t (id int PRIMARY KEY, at timestamptz)"
OLD_ROW = "INSERT INTO t VALUES (1, now() - interval '40 days')"
RETENTION = {"kind": "retention", "mode": "on", "table": "t", "age_column": "at", "retain": "30d"}


def test_300_jobs_stay_within_the_limit_and_lose_no_lease(platform, postgres):
    role = f"role_{uuid.uuid4().hex}"
    postgres.execute(f"CREATE ROLE {role} LOGIN CONNECTION LIMIT 8")
    for database in (platform.state, platform.directory):
        postgres.execute(f"ALTER DATABASE {database.engine.url.database} OWNER TO {role}")
    platform.state.execute(f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}")
    platform.state.execute(f"GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO {role}")
    platform.directory.execute(f"{TABLE}; GRANT ALL ON t TO {role}")
    state, url = (
        each.url.replace("//postgres@", f"//{role}@")
        for each in (platform.state, platform.directory)
    )
    platform.config |= {"state": {"url": state, "lease": "3s"}, "worker": {"max_connections": 8}}
    for number in range(300):
        work = {"kind": "sql", "mode": "on", "sql": "SELECT pg_sleep(0.05)"}
        work = work if number % 30 else RETENTION
        platform.configure(f"job-{number}", **work, database=url, every="1000d")

    (worker,) = start(platform)
    finished = "SELECT count(finished_at) FROM sweeper_runs HAVING count(finished_at) >= 300"
    wait_until(lambda: platform.state.execute(finished), timeout=240)

    assert {run.outcome for run in runs(platform)} == {"ok"}
    assert "state.down" not in worker.stop().stderr
    assert f'too many connections for role "{role}"' not in postgres._log.read_text()


def test_a_pass_that_waits_for_a_connection_keeps_its_lease_and_can_be_cancelled(platform, app):
    database = platform.directory
    database.execute(TABLE)
    database.execute("CREATE TABLE gate AS SELECT true AS shut")
    database.execute(
        "CREATE FUNCTION linger() RETURNS text LANGUAGE plpgsql AS $$ BEGIN"
        " WHILE (SELECT shut FROM gate) LOOP PERFORM pg_sleep(0.05); END LOOP; RETURN 'a'; END $$"
    )
    platform.config["state"]["lease"] = "2s"
    platform.config["worker"] = {"max_connections": 4}
    query = {"query": "SELECT linger() AS id", "key": ["id"], "hook": {"url": app.url}}
    platform.configure("slow", kind="fan-out", database=database.url, every="1000d", **query)
    platform.configure("waits", **RETENTION, database=database.url)
    start(platform)
    busy = "SELECT 1 FROM pg_stat_activity WHERE application_name = 'sweeper slow'"
    wait_until(lambda: database.execute(f"{busy} AND wait_event = 'PgSleep'"))

    platform.sweeper("trigger", "waits")
    lease_has_turned = "job = 'waits' AND started_at < now() - interval '2.5s'"
    (waiting,) = wait_until(lambda: runs(platform, lease_has_turned))
    platform.sweeper("cancel", waiting.id)
    wait_until(lambda: runs(platform, "job = 'waits' AND finished_at IS NOT NULL"))
    database.execute("UPDATE gate SET shut = false")
    wait_until(lambda: runs(platform, "job = 'slow' AND outcome = 'ok'"))

    run = platform.sweeper("runs", "--job", "waits", "--json").lines[0]
    assert (run["outcome"], run["errors"]) == ("interrupted", [])
    assert "max_connections" in run["notes"][0]


def test_too_few_connections_are_refused(platform):
    platform.config["worker"] = {"max_connections": 3}
    platform.configure("job", **RETENTION, database=platform.directory.url)

    result = platform.sweeper("run", "job")

    assert (result.code, "must be at least 4" in result.stderr) == (2, True)


def test_the_next_pass_succeeds_after_a_standby_is_promoted(platform):
    def value(server, query):
        with psycopg.connect(server.url()) as connection:
            return connection.execute(query).fetchone()[0]

    def passes(server, where):
        return value(server, f"SELECT count(*) FROM sweeper_runs WHERE {where}")

    with Postgres.started(find_binaries()) as old, standby_of(old) as new:
        old.execute(TABLE)
        # The standby comes first, so the worker has to look for the primary both times.
        url = f"postgresql://postgres@127.0.0.1:{new.port},127.0.0.1:{old.port}/postgres"
        platform.config["state"] = {"url": url, "lease": "2s"}
        platform.configure("job", **RETENTION, database=url, every="1s", max_share=1)
        (worker,) = start(platform)
        wait_until(lambda: passes(old, "outcome = 'ok'"))

        # The old primary is fenced, and its connections stay open.
        old.execute("ALTER SYSTEM SET default_transaction_read_only = on")
        old.execute("SELECT pg_reload_conf()")
        written = value(old, "SELECT pg_current_wal_flush_lsn()")
        wait_until(lambda: value(new, f"SELECT pg_last_wal_replay_lsn() >= '{written}'"))
        new.execute("SELECT pg_promote()")
        new.execute(OLD_ROW)
        since = f"started_at > '{value(new, 'SELECT now()')}'"
        wait_until(lambda: passes(new, f"{since} AND finished_at IS NOT NULL"))

        assert passes(new, f"{since} AND outcome NOT IN ('ok', 'running')") == 0
        assert value(new, "SELECT count(*) FROM t") == 0
        assert worker.stop().code == 0

"""Files that run outside a transaction, and how schema changes wait for locks."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import sqlalchemy as sa

from sweeper.errors import SweeperError
from sweeper_jobs.scope_migration.stepwise import Stepwise
from tests.support.process import wait_until

JOB = "scope-migration"
pytestmark = pytest.mark.layouts("postgres-schemas")
NAMED = "CREATE UNIQUE INDEX CONCURRENTLY IF NOT EXISTS by_name ON users (name)"
UNNAMED = "CREATE UNIQUE INDEX CONCURRENTLY ON users (name)"
COUNT = "UPDATE users SET n = n + 1"
WAITING = (
    "SELECT query_start FROM pg_stat_activity"
    " WHERE datname = current_database() AND wait_event_type = 'Lock'"
)


@pytest.fixture
def scope(platform):
    (platform.root / "migrations").mkdir()
    platform.configure(JOB, folder="migrations", mode="on")
    return with_users(platform.add_scope())


def with_users(scope):
    scope.store.execute("CREATE TABLE users (id int, name text, n int DEFAULT 0)")
    scope.store.execute("INSERT INTO users (id, name) VALUES (1, 'ada'), (2, 'bob')")
    return scope


def write(platform, *statements, head="-- migrate:up transaction:false\n"):
    (platform.root / "migrations/1_x.sql").write_text(head + ";\n".join(statements))


def migrate(platform, scope):
    """Return the error, or None."""
    run = platform.run(JOB, "--scope", scope.id)
    return run.errors[0]["error"] if run.errors else run.reason


def indexes(scope):
    query = "SELECT indexrelid::regclass::text, indisvalid FROM pg_index WHERE indrelid = "
    return dict(scope.store.execute(query + "'users'::regclass"))


def counted(scope):
    return scope.store.execute("SELECT max(n) FROM users")[0][0]


def alone(scope, statement):
    with scope.store.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as db:
        db.exec_driver_sql(statement.replace(" users", f' "{scope.store.schema}".users'))


def leave_invalid(scope, statement):
    scope.store.execute("INSERT INTO users (id, name) VALUES (3, 'ada')")
    with pytest.raises(sa.exc.IntegrityError):
        alone(scope, statement)
    scope.store.execute("DELETE FROM users WHERE id = 3")


@contextmanager
def dying_in(method):
    """End the store's work there, leaving what a kill would."""

    def die(*args):
        raise SweeperError("killed")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Stepwise, method, die)
        yield


@pytest.mark.parametrize("create", [NAMED, UNNAMED, NAMED.replace("IF NOT EXISTS ", "")])
def test_a_build_that_ended_before_its_record_is_not_repeated(platform, scope, create):
    write(platform, COUNT, create, COUNT)
    with dying_in("_end"):
        assert migrate(platform, scope) == "killed"

    assert migrate(platform, scope) is None
    assert (list(indexes(scope).values()), counted(scope)) == ([True], 2)
    assert scope.store.execute("SELECT to_regclass('sweeper_migrations_progress')") == [(None,)]


@pytest.mark.parametrize("create", [NAMED, UNNAMED])
def test_an_invalid_index_is_built_again(platform, scope, create):
    write(platform, create)
    with dying_in("_script"):
        assert migrate(platform, scope) == "killed"
    leave_invalid(scope, create)

    assert migrate(platform, scope) is None
    assert list(indexes(scope).values()) == [True]


def test_a_transaction_does_not_settle_for_an_invalid_index(platform, scope):
    leave_invalid(scope, NAMED)
    write(platform, NAMED.replace("CONCURRENTLY ", ""), head="")

    assert "by_name is an invalid index" in migrate(platform, scope)


def test_a_failed_build_leaves_no_index_and_only_the_rest_may_be_edited(platform, scope):
    write(platform, COUNT, "CREATE UNIQUE INDEX CONCURRENTLY by_n ON users (n)")
    assert "1_x.sql, line 3" in migrate(platform, scope)
    assert indexes(scope) == {}

    write(platform, NAMED)
    assert "was edited in its first 1 statements" in migrate(platform, scope)
    write(platform, COUNT, "CREATE INDEX by_n ON users (n)", head="")
    assert (migrate(platform, scope), counted(scope)) == (None, 1)


def test_a_call_in_doubt_is_refused_with_a_way_out(platform, scope):
    write(platform, f"DO $$ BEGIN {COUNT}; COMMIT; END $$")
    with dying_in("_end"):
        migrate(platform, scope)

    assert "line 2: the statement was begun" in migrate(platform, scope)
    scope.store.execute(
        "UPDATE sweeper_migrations_progress SET begun = NULL, done = 1, digest = ''"
    )
    assert (migrate(platform, scope), counted(scope)) == (None, 1)


def test_a_drop_that_ended_before_its_record_is_not_repeated(platform, scope):
    alone(scope, NAMED)
    write(platform, "REINDEX INDEX CONCURRENTLY by_name", "DROP INDEX CONCURRENTLY by_name", COUNT)
    end = Stepwise._end
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Stepwise, "_end", lambda own, at, *rest: 1 / 0 if at else end(own, at, *rest))
        assert "ZeroDivisionError" in migrate(platform, scope)

    assert (migrate(platform, scope), indexes(scope), counted(scope)) == (None, {}, 1)


def test_an_index_that_another_session_is_building_is_left_alone(platform, scope):
    write(platform, NAMED)
    platform.configure(JOB, budget="1ms")
    with ThreadPoolExecutor() as pool, scope.store.transaction() as execute:
        execute(COUNT)
        pool.submit(alone, scope, NAMED)
        wait_until(lambda: indexes(scope))
        theirs = scope.store.execute("SELECT 'by_name'::regclass::oid")
        assert "is building an index on users" in migrate(platform, scope)

    assert migrate(platform, scope) is None
    assert scope.store.execute("SELECT 'by_name'::regclass::oid") == theirs


def test_it_stays_in_the_store_and_like_the_canary(platform, scope):
    other = with_users(platform.add_scope())
    other.store.execute("CREATE INDEX by_name ON users (id)")
    write(platform, COUNT, "DROP INDEX CONCURRENTLY IF EXISTS public.by_name")
    assert "outside the store's schema" in migrate(platform, scope)
    assert counted(scope) == 0

    write(platform, NAMED)
    assert migrate(platform, scope) is None
    assert "unlike the canary" in migrate(platform, other)


def test_settings_reach_later_statements_and_each_commits_alone(platform, scope):
    write(
        platform,
        "SET app.step = '5'",
        "CREATE TYPE mood AS ENUM ('sad')",
        "ALTER TYPE mood ADD VALUE 'glad'",
        "CREATE TEMP TABLE moods AS SELECT 'glad'::mood",
        "UPDATE users SET n = current_setting('app.step')::int FROM moods",
        "DO $$ BEGIN UPDATE users SET n = n + current_setting('app.step')::int; COMMIT; END $$",
    )

    assert (migrate(platform, scope), counted(scope)) == (None, 10)


@pytest.mark.layouts("sqlite-files")
def test_sqlite_runs_what_no_transaction_can_hold(platform, scope):
    write(platform, COUNT, "PRAGMA journal_mode = WAL", "PRAGMA auto_vacuum = 1", "VACUUM", COUNT)
    with dying_in("_end"):
        migrate(platform, scope)

    assert (migrate(platform, scope), counted(scope)) == (None, 2)
    assert scope.store.execute("PRAGMA auto_vacuum") == [(1,)]


@pytest.mark.slow
@pytest.mark.parametrize("create", [NAMED, UNNAMED])
def test_a_kill_in_the_middle_of_a_build(platform, scope, create):
    write(platform, create)
    with scope.store.transaction() as execute:
        execute(COUNT)
        process = platform.spawn("run", JOB)
        wait_until(lambda: indexes(scope))
        process.kill()
        if create is NAMED:  # and otherwise the server may yet finish the build
            wait_until(lambda: not scope.store.execute(WAITING))
    platform.state.execute("DELETE FROM sweeper_leases")

    assert migrate(platform, scope) is None
    assert list(indexes(scope).values()) == [True]


@pytest.mark.slow
@pytest.mark.parametrize("job", [JOB, "schedule-state-migration"])
def test_a_writer_gets_past_ddl_that_waits_for_a_long_reader(platform, scope, job):
    store, tries = scope.store, set()
    store.execute("DROP TABLE IF EXISTS schedule_state")
    store.execute("CREATE TABLE schedule_state (schedule_op text PRIMARY KEY)")
    write(platform, "ALTER TABLE schedule_state ADD note text", head="")
    platform.configure(job, mode="on")

    def write_behind_each_try():
        tries.update(store.execute(WAITING))
        with store.transaction() as execute:
            execute("SET LOCAL lock_timeout = '1s'")
            execute("INSERT INTO schedule_state VALUES (random())")
        return len(tries) > 2

    with store.transaction() as read:
        read("SELECT * FROM schedule_state")
        process = platform.spawn("run", job)
        wait_until(write_behind_each_try)

    assert process.result().code == 0
    assert len(store.execute("SELECT * FROM schedule_state")[0]) == 2

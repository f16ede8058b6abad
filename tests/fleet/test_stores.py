"""Finding each scope's store: a file, a schema, or a database named by a template or a column."""

import re
import threading
from contextlib import contextmanager

import psycopg
import pytest
import sqlalchemy as sa

from sweeper.fleet.stores import Fleet
from tests.support import ulid

DRAIN, SWEEP, MIGRATION = JOBS = "event-drain", "snapshot-sweep", "schedule-state-migration"
PASSWORD = "correct-horse-battery"


def configure_jobs(platform, **settings):
    platform.configure(DRAIN, sink="lake", **settings)
    platform.configure(SWEEP, mode="on", retain="7d", **settings)
    platform.configure(MIGRATION, mode="on", **settings)


def add_work(platform, scope):
    """Something for each job to do. Returns the event's id."""
    old = platform.ago(days=30)
    scope.store.insert("machine_snapshots", run_id=ulid(), status="done", updated_at=old)
    scope.store.insert("schedule_state", schedule_op="nightly")
    return scope.add_event()


def is_done(scope):
    store = scope.store
    left = store.rows("outbox", drained_at=None) + store.rows("machine_snapshots")
    return not left and "kind" in store.primary_key("schedule_state")


def failed_units(run):
    return {error["unit"] for error in run.errors}


def locate_by_column(platform, urls):
    platform.directory.execute("ALTER TABLE scopes ADD place text")
    platform.config["fleet"]["stores"] = {"column": "place"}
    for scope_id, url in urls.items():
        platform.directory.update("scopes", {"place": url}, scope_id=scope_id)


def everything_in(state):
    return str([state.rows(table) for table in sa.inspect(state.engine).get_table_names()])


@contextmanager
def listening(event, listener):
    sa.event.listen(sa.Engine, event, listener)
    try:
        yield
    finally:
        sa.event.remove(sa.Engine, event, listener)


@contextmanager
def watching_connections(postgres):
    """Yields a list that gains the sweeper's server processes at each of its commits."""
    query = "SELECT pid FROM pg_stat_activity WHERE application_name LIKE 'sweeper%'"
    samples, lock = [], threading.Lock()

    def sample(connection):
        with lock:
            samples.append({pid for (pid,) in watcher.execute(query)})

    with psycopg.connect(postgres.url(), autocommit=True) as watcher, listening("commit", sample):
        yield samples


@pytest.mark.layouts("sqlite-files")
def test_a_store_that_another_job_removes_during_the_pass_is_not_blamed(platform, monkeypatch):
    removed, missing = platform.add_scopes(2, storage=False)
    platform.configure("event-drain", sink="lake")
    list_stores = Fleet.stores

    def list_then_reap(fleet):
        stores = list_stores(fleet)
        removed.update(status="reaped")
        return stores

    monkeypatch.setattr(Fleet, "stores", list_then_reap)

    run = platform.run("event-drain")

    assert [error["unit"] for error in run.errors] == [missing.id]


@pytest.mark.layouts("postgres-schemas")
def test_a_missing_schema_fails_alone_and_our_own_sql_needs_no_search_path(platform):
    missing, healthy = platform.add_scope(storage=False), platform.add_scope()
    platform.directory.execute(f'CREATE SCHEMA "{missing.store.schema.lower()}"')
    event = add_work(platform, healthy)
    configure_jobs(platform)
    statements = []

    with listening("before_cursor_execute", lambda _, cursor, sql, *rest: statements.append(sql)):
        runs = [platform.run(job) for job in JOBS]

    for run in runs:
        assert (run.outcome, failed_units(run)) == ("partial", {missing.id})
        assert f"the schema '{missing.store.schema}' does not exist" in run.errors[0]["error"]
    assert is_done(healthy)
    assert [line["id"] for line in platform.lake()] == [event]
    ours = [sql for sql in statements if re.search('"(outbox|machine_snapshots)"', sql)]
    unqualified = re.compile('(FROM|UPDATE|JOIN) "(outbox|machine_snapshots)"')
    assert ours and not list(filter(unqualified.search, ours))
    named = [sql for sql in statements if '"outbox"' in sql]
    assert named
    assert all(f'"{healthy.store.schema}"."outbox"' in sql for sql in named)


@pytest.mark.layouts("postgres-schemas")
def test_a_schemas_name_is_quoted_and_never_run_as_sql(platform):
    names = ['say "when"', "a.b", "100% :sure", "x; DROP TABLE scopes", "Bücher's", "%(a)s"]
    scopes = platform.add_scopes(len(names))
    platform.directory.execute("ALTER TABLE scopes ADD home text")
    platform.config["fleet"]["schema"] = "{home}"
    events = [add_work(platform, scope) for scope in scopes]
    with psycopg.connect(platform.directory.url, autocommit=True) as connection:
        for scope, name in zip(scopes, names, strict=True):
            both = map(psycopg.sql.Identifier, [scope.store.schema, name])
            connection.execute(psycopg.sql.SQL("ALTER SCHEMA {} RENAME TO {}").format(*both))
            scope.update(home=name)
    nameless = platform.add_scope()
    configure_jobs(platform)

    drain, sweep, migration = runs = [platform.run(job) for job in JOBS]

    assert [failed_units(run) for run in runs] == [{nameless.id}] * 3
    assert sorted(line["id"] for line in platform.lake()) == events
    counts = drain.report["shipped"], sweep.report["runs"]["deleted"], migration.report["rows"]
    assert counts == (len(names),) * 3


@pytest.mark.layouts("postgres-schemas", "postgres-databases")
def test_connections_are_capped_by_concurrency_and_schemas_share_them(platform, postgres):
    scopes = platform.add_scopes(12)
    for scope in scopes:
        add_work(platform, scope)
    platform.config["state"]["url"] = "sqlite:///state.db"
    configure_jobs(platform, concurrency=2)

    for job in JOBS:
        with watching_connections(postgres) as samples:
            assert platform.run(job).outcome == "ok"
        if platform.layout.schemas:
            assert 1 <= len(set().union(*samples)) <= 2
        else:
            # The directory's, one a thread, and one a thread that the server has yet to see close.
            assert 2 <= max(map(len, samples)) <= 1 + 2 + 2
    assert all(map(is_done, scopes))


@pytest.mark.layouts("sqlite-files")
def test_a_column_may_name_files_and_servers_side_by_side(platform, postgres):
    in_file, on_server, unset, garbled = platform.add_scopes(4)
    url = postgres.create_database()
    with psycopg.connect(url) as connection:
        connection.execute("CREATE TABLE schedule_state (schedule_op text PRIMARY KEY)")
    relative = f"sqlite:///{in_file.store.path.relative_to(platform.root)}"
    locate_by_column(platform, {in_file.id: relative, on_server.id: url, garbled.id: "mysql://x"})
    configure_jobs(platform)

    run = platform.run(MIGRATION)

    assert (run.report["migrated"], failed_units(run)) == (2, {unset.id, garbled.id})
    assert in_file.store.primary_key("schedule_state") == ["kind", "schedule_op"]
    with psycopg.connect(url) as connection:
        assert connection.execute("SELECT count(kind) FROM schedule_state").fetchall() == [(0,)]


@pytest.mark.layouts("postgres-databases")
def test_store_urls_are_never_printed_or_stored(platform, postgres):
    healthy = platform.add_scope()
    add_work(platform, healthy)
    login = f"postgresql://postgres:{PASSWORD}@127.0.0.1:{postgres.port}"
    broken = [
        f"{login}/absent",
        f"{login}/shared",
        f"{login}/shared",
        f"{postgres.url('absent2')}?password={PASSWORD}",
        f"{login}/odd?sslpassword={PASSWORD}&nonsense",
        f"postgresql://postgres:{PASSWORD}@[::1/unclosed",
        f"postgresql://postgres:{PASSWORD}@127.0.0.1:{postgres.port}/bad%zz",
        f"mysql://root:{PASSWORD}@127.0.0.1/other",
    ]
    urls = {platform.add_scope(storage=False).id: url for url in broken}
    urls[healthy.id] = f"{login}/{healthy.store.engine.url.database}"
    locate_by_column(platform, urls)
    configure_jobs(platform)

    results = [platform.sweeper("run", job, "--json") for job in JOBS]
    errors = [result.lines[-1]["error_count"] for result in results]
    results += [platform.sweeper(*argv) for argv in (["status"], ["failing", DRAIN], ["runs"])]

    assert (errors, is_done(healthy)) == ([len(set(broken))] * 3, True)
    seen = str(results) + everything_in(platform.state) + str(platform.lake())
    seen = seen.replace(platform.state.url, "")  # `status` names the state, which is no store
    assert '"absent" does not exist' in seen
    assert re.findall(rf".{{0,80}}(?:{PASSWORD}|postgres@|mysql://).{{0,80}}", seen) == []


@pytest.mark.layouts("sqlite-files")
def test_a_fork_does_not_own_a_shared_file_because_schema_is_set(platform):
    primary = platform.add_scope()
    fork = platform.add_scope(forked_from=primary.id, expires_at=platform.ago(days=1))
    event = primary.add_event()
    locate_by_column(platform, dict.fromkeys([primary.id, fork.id], primary.store.url))
    platform.config["fleet"] |= {"schema": "{scope_id}", "scope_tables": ["outbox"]}
    platform.configure(SWEEP, mode="on")

    assert platform.run(SWEEP).report["forks"]["deleted"] == 1
    assert primary.store.values("outbox", "id") == [event]


@pytest.mark.every_layout
def test_a_scope_that_where_leaves_out_is_not_drained_or_reaped_and_stops_failing(platform):
    old = {"status": "archived", "archived_at": platform.ago(days=31)}
    (ours, theirs), gone = platform.add_scopes(2, **old), platform.add_scope(storage=False)
    platform.configure(DRAIN, sink="lake")
    platform.configure("reap", mode="on", archived_after="1d", delete_hook=platform.delete_hook)
    platform.run(DRAIN)
    shipped, _ = ours.add_event(), theirs.add_event()
    column = platform.layout.column("scopes", "scope_id")
    platform.config["fleet"]["where"] = f"\"{column}\" NOT IN ('{theirs.id}', '{gone.id}')"

    runs = [platform.run(job) for job in (DRAIN, "reap")]

    assert [(run.outcome, run.error_count) for run in runs] == [("ok", 0)] * 2
    assert [event["id"] for event in platform.lake()] == [shipped]
    assert [scope.row["status"] for scope in (ours, theirs)] == ["reaped", "archived"]
    assert platform.sweeper("failing", "--json").json["count"] == 0


@pytest.mark.layouts("sqlite-files")
def test_a_file_shared_with_an_excluded_scope_is_not_deleted(platform):
    ours = platform.add_scope(status="archived", archived_at=platform.ago(days=31))
    theirs = platform.add_scope()
    locate_by_column(platform, dict.fromkeys([ours.id, theirs.id], ours.store.url))
    platform.config["fleet"]["where"] = "status = 'archived'"
    platform.configure("reap", mode="on", archived_after="1d")

    assert "its store is shared" in platform.run("reap").errors[0]["error"]
    assert ours.store.exists()

    platform.config["fleet"]["where"] = "1) OR (1"
    assert "fleet.where: its parentheses" in platform.sweeper("run", "reap").stderr

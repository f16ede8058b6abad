import itertools
import shutil
from datetime import timedelta

import pytest
import sqlalchemy as sa

from tests.support.app import App

JOB = "scope-migration"
NOTES = "CREATE TABLE notes (id integer PRIMARY KEY, body text);\n"
own_stores = pytest.mark.layouts("sqlite-files", "postgres-schemas")


@pytest.fixture
def folder(platform):
    path = platform.root / "migrations"
    path.mkdir()
    (path / "1_notes.sql").write_text(NOTES)
    platform.configure(JOB, folder="migrations", mode="on")
    return path


def has(database, table):
    return sa.inspect(database.engine).has_table(table, schema=database.schema)


def versions(scope):
    marked = has(scope.store, "sweeper_migrations")
    return scope.store.values("sweeper_migrations", "version") if marked else []


def reached(scopes):
    return [n for n, scope in enumerate(scopes) if versions(scope)]


def block_migration(scope):
    scope.store.execute("CREATE TABLE notes (taken text)")


def fix(scope):
    scope.store.execute("DROP TABLE notes")


@pytest.mark.every_layout
def test_it_plans_by_default_and_then_applies_each_file_once_in_order(platform, folder):
    scopes = platform.add_scopes(2)
    stores = 1 if platform.layout.shared else 2
    (folder / "10_last.sql").write_text("UPDATE notes SET body = body || '!'")
    (folder / "2_seed.sql").write_text("INSERT INTO notes VALUES (1, '100% :x; %s ?') -- COMMIT;")
    platform.configure(JOB, mode=None)

    plan = platform.run(JOB, "--until-done")
    assert (plan.code, plan.outcome, plan.report["pending"]) == (1, "planned", stores)
    assert "would apply 2_seed.sql" in plan.notes
    assert not has(scopes[0].store, "sweeper_migrations")

    platform.configure(JOB, mode="on")
    first, second = platform.run(JOB, "--until-done"), platform.run(JOB)
    assert (first.code, first.report["total"], first.report["migrated"]) == (0, stores, stores)
    assert (second.report["migrated"], second.report["current"]) == (0, stores)
    for scope in scopes:
        assert versions(scope) == [1, 2, 10]
        assert scope.store.values("notes", "body") == ["100% :x; %s ?!"]


@pytest.mark.every_layout
def test_a_failed_store_is_flagged_and_its_app_is_not_called_until_it_migrates(platform, folder):
    scope = platform.add_scope(provisioned_version_id="v0")
    platform.directory.execute("ALTER TABLE {scopes} DROP {scopes.migration_failed_version}")
    mapping = platform.config["fleet"].get("tables", {}).get("scopes", {})
    mapping.get("columns", {}).pop("migration_failed_version", None)
    app = platform.enter_context(App())
    platform.configure("provision-reconcile", hook={"url": app.url})
    platform.configure("event-drain", sink="lake", source={"url": app.url})
    block_migration(scope)

    for stragglers in (0, 0, 1):
        run = platform.run(JOB)
        assert (run.code, run.report["failed"], run.report["stragglers"]) == (1, 1, stragglers)
        platform.advance(timedelta(minutes=5))
    assert "1_notes.sql, line 1" in (run.errors[0]["error"] if run.errors else run.reason)
    assert platform.run("provision-reconcile").report["behind"] == 0
    assert "migration has failed" in platform.run("event-drain").warnings[0]
    assert app.requests == []

    fix(scope)
    assert platform.run(JOB).report["stragglers"] == 0
    assert platform.run("provision-reconcile").report["reconciled"] == 1


@own_stores
def test_every_job_that_calls_apps_skips_only_the_failed_scope(platform, folder):
    healthy, failed = platform.add_scopes(2, provisioned_version_id="v0")
    app = platform.enter_context(App())
    callers = ("provision-reconcile", "scope-schedules", "fan-out")
    for job in callers:
        platform.configure(job, hook={"url": app.url})
    platform.configure("scope-schedules", schedules=[{"operation": "digest", "every": "1h"}])
    platform.configure("schedule-state-migration", mode="on")
    platform.run("schedule-state-migration")
    block_migration(failed)

    for expected in (healthy, failed):
        platform.run(JOB)
        assert [platform.run(job).outcome for job in callers] == ["ok"] * 3
        assert app.scope_ids.count(expected.id) == 3
        if expected is healthy:
            assert failed.id not in app.scope_ids
            fix(failed)


def test_a_migration_that_leaves_the_config_releases_its_scopes(platform, folder):
    block_migration(platform.add_scope(provisioned_version_id="v0"))
    platform.configure("provision-reconcile", hook={"url": platform.enter_context(App()).url})
    platform.run(JOB)
    assert platform.run("provision-reconcile").report["reconciled"] == 0

    del platform.config["jobs"][JOB]

    assert platform.run("provision-reconcile").report["reconciled"] == 1


def test_a_migration_that_is_turned_off_releases_its_scopes(platform, folder):
    block_migration(platform.add_scope(provisioned_version_id="v0"))
    platform.configure("provision-reconcile", hook={"url": platform.enter_context(App()).url})
    platform.run(JOB)
    platform.configure(JOB, mode="off")

    assert platform.run(JOB).outcome == "held"
    assert platform.run("provision-reconcile").report["reconciled"] == 1


@own_stores
def test_a_failed_canary_stops_the_rollout_and_its_file_can_be_fixed(platform, folder):
    scopes = platform.add_scopes(3)
    platform.configure(JOB, canary=[scopes[1].id], max_failures=5)
    block_migration(scopes[1])

    run = platform.run(JOB, "--until-done")
    assert (run.code, run.report["stopped"]) == (1, f"the canary {scopes[1].id} failed")
    platform.run(JOB, "--scope", scopes[0].id)
    assert reached(scopes) == []

    (folder / "1_notes.sql").write_text("CREATE TABLE memos (id integer)")
    assert platform.run(JOB, "--until-done").code == 0
    platform.configure(JOB, canary=["nobody"])
    assert "'nobody' is not a scope" in platform.run(JOB).reason


@own_stores
@pytest.mark.parametrize("shards", [1, 2])
def test_a_stopped_rollout_opens_no_further_wave(platform, folder, shards):
    scopes = platform.add_scopes(7)
    platform.configure(JOB, wave=2, max_failures=1)
    block_migration(scopes[1])
    block_migration(scopes[3])

    for _, shard in itertools.product(range(4), range(shards)):
        run = platform.run(JOB, "--until-done", "--shard", f"{shard}/{shards}")
        assert run.code == 1
    # A shard that starts after the second failure leaves even its part of the open wave.
    assert reached(scopes) in ([0, 2, 4], [0, 2])
    assert "stores failing: 2" in run.report["stopped"]

    fix(scopes[3])
    platform.advance(timedelta(hours=1))
    assert platform.run(JOB, "--until-done").code == 1
    assert reached(scopes) == [0, 2, 3, 4, 5, 6]


@own_stores
def test_until_done_goes_through_every_window_but_fails_for_a_paused_store(platform, folder):
    scopes = platform.add_scopes(4)
    platform.configure(JOB, batch=1, wave=1)
    assert platform.run(JOB).more
    assert platform.sweeper("pause", JOB, "--scope", scopes[1].id).code == 0

    run = platform.run(JOB, "--until-done")
    assert (run.code, run.outcome, reached(scopes)) == (1, "ok", [0, 2, 3])
    assert "is not complete" in run.stderr

    platform.sweeper("resume", JOB, "--scope", scopes[1].id)
    assert platform.run(JOB, "--until-done").code == 0


def test_a_bad_folder_is_refused_before_anything_runs(platform, folder):
    scope = platform.add_scope()
    for name, text, complaint in [
        ("2_a.sql", "SELECT 1;\n/* ; */ commit;", "2_a.sql: line 2: COMMIT is refused"),
        ("2_a.sql", "SELECT CASE WHEN 1 = 1 THEN 1 END; END", "END is refused"),
        ("2_a.sql", "ROLLBACK", "ROLLBACK is refused"),
        ("2_a.sql", "SELECT 'a; COMMIT", "never closed"),
        ("2_a.sql", "SELECT 1\0", "NUL"),
        ("01_twin.sql", "", "01_twin.sql and 1_notes.sql have the same number"),
        ("notes.sql", "", "must start with a number"),
    ]:
        (folder / name).write_text(text)
        run = platform.run(JOB)
        assert (run.outcome, complaint in run.reason) == ("failed", True), run.reason
        (folder / name).unlink()
    assert not has(scope.store, "notes")


@own_stores
def test_history_cannot_be_rewritten_even_for_a_new_store(platform, folder):
    platform.add_scope()
    (folder / "3_more.sql").write_text("SELECT 1")
    platform.run(JOB)
    (folder / "1_notes.sql").write_bytes(b"\xef\xbb\xbf" + NOTES.replace("\n", "\r\n").encode())
    assert platform.run(JOB, "--until-done").code == 0
    new = platform.add_scope()
    platform.configure(JOB, canary=[new.id])

    (folder / "2_late.sql").write_text("SELECT 1")
    assert "2_late.sql is numbered below 3_more.sql" in platform.run(JOB).reason
    (folder / "2_late.sql").unlink()
    (folder / "1_notes.sql").write_text(NOTES + "SELECT 1")
    assert "1_notes.sql was edited" in platform.run(JOB).reason
    assert "1_notes.sql was edited" in platform.sweeper("doctor").stdout
    (folder / "1_notes.sql").unlink()
    assert "is not in the folder" in platform.run(JOB).reason
    assert versions(new) == []


TRIGGERS = {
    "sqlite": """
        CREATE TRIGGER [a;b] AFTER INSERT ON notes BEGIN
            UPDATE notes SET body = CASE WHEN body IS NULL THEN '5%; :x' END; SELECT 1;
        END;""",
    "postgresql": r"""
        /* nested /* ; */ COMMIT; */ SELECT E'\'; COMMIT', 1 AS a$b$;
        CREATE FUNCTION body() RETURNS text LANGUAGE sql BEGIN ATOMIC
            SELECT CASE WHEN true THEN $$5%; :x$$::text END;
        END;
        CREATE FUNCTION fill() RETURNS trigger LANGUAGE plpgsql AS $f$
            BEGIN NEW.body := body(); RETURN NEW; END; $f$;
        CREATE TRIGGER fill BEFORE INSERT ON notes FOR EACH ROW EXECUTE FUNCTION fill();
        CREATE TEMP TABLE scratch (id integer);""",
}


@own_stores
def test_triggers_quoting_and_savepoints_run_as_written(platform, folder):
    scopes = platform.add_scopes(2)
    rest = "SAVEPOINT s; DROP TABLE notes; ROLLBACK TO s;; INSERT INTO notes (id) VALUES (1)"
    (folder / "2_trigger.sql").write_text(TRIGGERS[platform.layout.dialect] + rest)

    assert platform.run(JOB).errors == []
    assert [scope.store.values("notes", "body") for scope in scopes] == [["5%; :x"]] * 2


@pytest.mark.layouts("postgres-schemas")
def test_unqualified_sql_never_reaches_public(platform, folder):
    scope, missing = platform.add_scope(), platform.add_scope(storage=False)
    platform.directory.execute("CREATE TABLE only_public (id integer)")
    assert [error["unit"] for error in platform.run(JOB).errors] == [missing.id]

    escape = "SELECT set_config('search_path', 'public', false);"
    for before, complaint in [("", "does not exist"), (escape, "search path")]:
        (folder / "2_drop.sql").write_text(before + "DROP TABLE only_public")
        assert complaint in platform.run(JOB).errors[0]["error"]
    assert versions(scope) == [1]
    public = [has(platform.directory, t) for t in ("only_public", "notes", "sweeper_migrations")]
    assert public == [True, False, False]


@pytest.mark.layouts("sqlite-files")
def test_a_file_may_rebuild_a_parent_but_not_orphan_its_children(platform, folder):
    scope = platform.add_scope()
    platform.run(JOB)
    scope.store.execute("CREATE TABLE tags (note integer REFERENCES notes ON DELETE CASCADE)")
    scope.store.execute("INSERT INTO notes (id) VALUES (1)")
    scope.store.execute("INSERT INTO tags VALUES (1), (99)")
    rebuild = f"DROP TABLE notes; {NOTES} INSERT INTO notes (id) VALUES (1)"
    (folder / "2_rebuild.sql").write_text(rebuild)
    (folder / "3_orphan.sql").write_text("DELETE FROM notes")

    assert "foreign key would break" in platform.run(JOB).errors[0]["error"]
    assert (versions(scope), scope.store.values("notes", "id")) == ([1, 2], [1])
    assert scope.store.values("tags", "note") == [1, 99]


@pytest.mark.layouts("sqlite-files")
def test_stores_in_a_new_place_are_not_taken_for_the_migrated_ones(platform, folder):
    platform.add_scopes(3)
    shutil.copytree(platform.root / "scopes", platform.root / "moved")
    platform.configure(JOB, batch=1)
    assert platform.run(JOB, "--until-done").code == 0
    fleet = platform.config["fleet"]
    fleet["stores"] = fleet["stores"].replace("scopes/", "moved/")

    assert sum(run.report["migrated"] for run in platform.passes(JOB, "--until-done")) == 3

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa

from sweeper.config.file import ConfigFile
from sweeper.loader import load_jobs
from tests.support import Raw, wait_until

pytestmark = pytest.mark.every_layout

JOB = "schedule-state-migration"
TABLE = "schedule_state"
MOMENT = datetime(2026, 1, 5, 10, 0, 0, 123000, tzinfo=UTC)

one_layout = pytest.mark.layouts("sqlite-files")
store_per_scope = pytest.mark.layouts(shared=False)
sqlite = pytest.mark.layouts(dialect="sqlite")


@pytest.fixture(autouse=True)
def configured(platform):
    platform.configure(JOB, mode="on")


def fill(store, keys=("freshness:orders", "nightly")):
    rows = [{"schedule_op": key, "last_run_at": MOMENT, "last_status": "ok"} for key in keys]
    store.insert(TABLE, *rows)
    return store


@pytest.fixture
def store(platform):
    """One scope's store, with a row of each kind in the old table."""
    return fill(platform.add_scope().store)


def add_stores(platform, count):
    return [fill(scope.store) for scope in platform.add_scopes(count)]


def recreate(store, definition):
    store.execute("DROP TABLE schedule_state")
    store.execute(f"CREATE TABLE schedule_state {definition}")


def report(stores=1, migrated=0, current=0, pending=0, failed=0, rows=0):
    return locals() | {"backlog": pending + failed}


def is_migrated(store):
    scope = ["scope_id"] if store.layout.shared else []
    return store.primary_key(TABLE) == [*scope, "kind", "schedule_op"]


def kinds(store):
    return {row["schedule_op"]: row["kind"] for row in store.rows(TABLE)}


def contents(store):
    """Every table's name, and the key and rows of ours."""
    tables = set(sa.inspect(store.engine).get_table_names())
    return tables, store.primary_key(TABLE), store.rows(TABLE)


def leftover(store):
    return f"{store.layout.table(TABLE)}_new"


def assert_failed(run):
    assert (run.code, run.outcome) == (1, "failed")


# The new table


def test_a_store_gets_the_new_key_once(platform, store):
    first = platform.run(JOB)
    migrated = contents(store)
    second = platform.run(JOB)

    assert (first.code, first.outcome, first.more) == (0, "ok", False)
    assert (first.report, second.report) == (report(migrated=1, rows=2), report(current=1))
    assert is_migrated(store)
    assert contents(store) == migrated


def test_only_the_exact_prefix_is_freshness_and_rows_are_otherwise_unchanged(platform):
    freshness = ["freshness:orders", "freshness:", "freshness:freshness:x", "freshness:ü'\"%"]
    schedule = ["Freshness:a", "FRESHNESS:a", "freshness", "freshness_a", " freshness:a", "", "007"]
    store = fill(platform.add_scope().store, freshness + schedule)
    store.insert(TABLE, schedule_op="x:freshness:never-run")
    before = store.rows(TABLE)

    platform.run(JOB)

    assert {row["schedule_op"]: row for row in store.rows(TABLE)} == {
        key: row | {"kind": "freshness" if key in freshness else "schedule"}
        for row in before
        for key in [row["schedule_op"]]
    }


def test_the_new_key_tells_kinds_apart_and_needs_one(platform, store):
    platform.run(JOB)

    store.insert(TABLE, kind="freshness", schedule_op="nightly")
    for refused in ({"kind": "schedule", "schedule_op": "nightly"}, {"schedule_op": "weekly"}):
        with pytest.raises(sa.exc.IntegrityError):
            store.insert(TABLE, refused)


@pytest.mark.layouts(shared=True)
def test_a_shared_store_is_one_unit_and_keeps_scopes_apart(platform):
    stores = add_stores(platform, 3)

    assert platform.run(JOB).report == report(migrated=1, rows=6)
    for store in stores:
        assert kinds(store) == {"freshness:orders": "freshness", "nightly": "schedule"}


@pytest.mark.layouts(shared=True)
def test_a_shared_store_is_not_migrated_for_one_scope(platform, store):
    result = platform.sweeper("run", JOB, "--scope", store.scope_id)

    assert (result.code, is_migrated(store)) == (2, False)


def test_an_empty_table_is_migrated(platform):
    store = platform.add_scope().store

    assert platform.run(JOB).report == report(migrated=1)
    assert is_migrated(store)


@pytest.mark.layouts("sqlite-shared", "postgres-shared")
def test_a_job_can_name_one_database_in_place_of_a_fleet(platform):
    database = platform.create_database("site")
    database.execute("CREATE TABLE timers (op text PRIMARY KEY, last_run_at text)")
    database.insert("timers", op="freshness:a")
    del platform.config["fleet"]
    platform.configure(JOB, database=database.url, table="timers", columns={"schedule_op": "op"})

    assert platform.run(JOB).report == report(migrated=1, rows=1)
    assert database.primary_key("timers") == ["kind", "op"]


# What survives


def test_other_columns_indexes_and_views_survive(platform, store):
    store.execute(
        "ALTER TABLE {schedule_state} ADD tries integer NOT NULL DEFAULT 3 CHECK (tries > 0)"
    )
    store.execute("CREATE INDEX by_tries ON {schedule_state} (tries) WHERE tries > 1")
    store.execute("CREATE VIEW ops AS SELECT {schedule_state.schedule_op} op FROM {schedule_state}")
    store.execute("CREATE VIEW late_ops AS SELECT op FROM ops WHERE op > 'm'")

    assert platform.run(JOB).outcome == "ok"

    store.insert(TABLE, kind="schedule", schedule_op="weekly")
    assert store.execute("SELECT tries FROM {schedule_state}") == [(3,)] * 3
    assert store.values("late_ops", "op") == ["nightly", "weekly"]
    with pytest.raises(sa.exc.IntegrityError):
        store.execute("UPDATE {schedule_state} SET tries = 0")
    store.execute("DROP INDEX by_tries")


def test_triggers_survive_and_the_migration_does_not_fire_them(platform, store):
    store.execute("CREATE TABLE audit (note text)")
    write = "BEGIN INSERT INTO audit VALUES ('fired'); {} END"
    action = write.format("")
    if platform.layout.dialect == "postgresql":
        body = write.format("RETURN NULL;")
        store.execute(f"CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $${body}$$")
        action = "EXECUTE FUNCTION note()"
    for event in ("INSERT", "UPDATE", "DELETE"):
        store.execute(
            f"CREATE TRIGGER on_{event} AFTER {event} ON {{schedule_state}} FOR EACH ROW {action}"
        )

    assert platform.run(JOB).outcome == "ok"

    assert store.rows("audit") == []
    store.insert(TABLE, kind="schedule", schedule_op="weekly")
    store.update(TABLE, {"last_status": "late"}, schedule_op="weekly")
    store.delete(TABLE, schedule_op="weekly")
    assert len(store.rows("audit")) == 3


@one_layout
def test_another_tables_trigger_still_reaches_the_table(platform, store):
    store.execute("CREATE TABLE resets (at text)")
    store.execute("CREATE TRIGGER t AFTER INSERT ON resets BEGIN DELETE FROM schedule_state; END")

    assert platform.run(JOB).report == report(migrated=1, rows=2)

    store.insert("resets", at="now")
    assert store.rows(TABLE) == []


@one_layout
def test_sqlite_values_keep_their_storage_class(platform, store):
    recreate(store, "(schedule_op PRIMARY KEY, last_run_at, last_status ANY)")
    for key, value in [("a", 1767607200), ("b", "1767607200"), (7, 1.5), (b"\xff", b"\x00")]:
        store.insert(TABLE, schedule_op=key, last_run_at=Raw(value), last_status=value)
    query = "SELECT quote(schedule_op), quote(last_run_at), quote(last_status) FROM schedule_state"
    before = sorted(store.execute(query))

    assert platform.run(JOB).report == report(migrated=1, rows=4)
    assert sorted(store.execute(query)) == before


@one_layout
@pytest.mark.parametrize(
    "definition",
    [
        "(schedule_op TEXT PRIMARY KEY, {rest}) WITHOUT ROWID",
        "(schedule_op TEXT NOT NULL PRIMARY KEY DESC ON CONFLICT ABORT, {rest}) STRICT",
        "(schedule_op TEXT CONSTRAINT pk primary key COLLATE NOCASE, {rest})",
        '("schedule_op" TEXT, {rest}, CONSTRAINT "the, key" PRIMARY KEY ("schedule_op"))',
        "([Schedule_Op] TEXT, {rest}, PRIMARY KEY (`Schedule_Op`) CHECK (last_status <> ''))",
        "(schedule_op TEXT PRIMARY KEY, -- soon: kind, PRIMARY KEY (kind, schedule_op)\n{rest})",
        "(/* it's ( */ schedule_op TEXT PRIMARY KEY, {rest} -- the end\n)",
        "(note TEXT DEFAULT 'kind, PRIMARY KEY (kind)', schedule_op TEXT PRIMARY KEY, {rest})",
        "(schedule_op TEXT PRIMARY KEY, loud TEXT AS (upper(schedule_op)) STORED, {rest})",
        "(schedule_op TEXT PRIMARY KEY CHECK (schedule_state.schedule_op <> ''), {rest})",
    ],
)
def test_the_table_is_migrated_however_it_was_written(platform, store, definition):
    recreate(store, definition.format(rest="last_run_at TEXT, last_status TEXT"))
    fill(store, ["FRESHNESS:a", "freshness:b"])
    columns = (
        "SELECT name, type, dflt_value, hidden FROM pragma_table_xinfo('schedule_state')"
        " WHERE name <> 'kind'"
    )
    options = "SELECT wr, strict FROM pragma_table_list('schedule_state')"
    before = store.execute(columns), store.execute(options)

    assert platform.run(JOB).report == report(migrated=1, rows=2)

    assert (store.execute(columns), store.execute(options)) == before
    assert store.execute(
        "SELECT lower(name) FROM pragma_table_info('schedule_state') WHERE pk ORDER BY pk"
    ) == [("kind",), ("schedule_op",)]
    assert store.execute("SELECT kind, schedule_op FROM schedule_state ORDER BY kind") == [
        ("freshness", "freshness:b"),
        ("schedule", "FRESHNESS:a"),
    ]


@pytest.mark.layouts("sqlite-files", "postgres-shared")
def test_a_foreign_key_to_the_old_key_keeps_its_rows_and_still_cascades(platform, store):
    key = ", ".join(store.primary_key(TABLE))
    store.execute(
        "CREATE TABLE children (scope_id text, schedule_op text,"
        f" FOREIGN KEY ({key}) REFERENCES schedule_state ({key}) ON DELETE CASCADE)"
    )
    store.insert("children", scope_id=store.scope_id, schedule_op="nightly")

    assert platform.run(JOB).report == report(migrated=1, rows=2)

    assert len(store.rows("children")) == 1
    with store.transaction() as execute:
        if platform.layout.dialect == "sqlite":
            execute("PRAGMA foreign_keys = ON")
        execute("DELETE FROM schedule_state")
    assert store.rows("children") == []


@one_layout
def test_a_foreign_key_that_the_new_key_would_break_fails_the_store(platform, store):
    store.execute("CREATE TABLE children (op REFERENCES schedule_state ON DELETE CASCADE)")
    store.insert("children", op="nightly")
    before = contents(store)

    run = platform.run(JOB)

    assert_failed(run)
    assert "children" in str(run)
    assert (contents(store), len(store.rows("children"))) == (before, 1)


@one_layout
def test_children_that_refer_to_another_column_are_not_cascaded_away(platform, store):
    recreate(store, "(schedule_op TEXT PRIMARY KEY, number INTEGER UNIQUE)")
    store.insert(TABLE, schedule_op="nightly", number=1)
    store.execute("CREATE TABLE children (n REFERENCES schedule_state (number) ON DELETE CASCADE)")
    store.insert("children", n=1)

    assert platform.run(JOB).report == report(migrated=1, rows=1)

    assert store.rows("children") == [{"n": 1}]
    assert store.execute("PRAGMA foreign_key_check") == []
    store.insert(TABLE, kind="freshness", schedule_op="nightly")  # the old key is not kept


@pytest.mark.layouts(dialect="postgresql")
def test_postgresql_alters_the_table_in_place(platform, store):
    identity = f"SELECT CAST(CAST('{platform.layout.table(TABLE)}' AS regclass) AS oid)"
    before = store.execute(identity)

    platform.run(JOB)

    assert (is_migrated(store), store.execute(identity)) == (True, before)


# Detection


def test_a_kind_column_alone_is_not_the_new_key(platform, store):
    store.execute("ALTER TABLE {schedule_state} ADD {schedule_state.kind} text")
    store.execute("UPDATE {schedule_state} SET {schedule_state.kind} = 'schedule'")
    store.update(TABLE, {"kind": None}, schedule_op="freshness:orders")

    assert platform.run(JOB).report == report(migrated=1, rows=2)

    assert is_migrated(store)
    assert kinds(store) == {"freshness:orders": "freshness", "nightly": "schedule"}
    with pytest.raises(sa.exc.IntegrityError):
        store.insert(TABLE, schedule_op="weekly")


@pytest.mark.layouts("sqlite-files", "postgres-shared")
def test_a_kind_column_keeps_its_default(platform, store):
    store.execute("ALTER TABLE schedule_state ADD kind text NOT NULL DEFAULT 'schedule'")

    platform.run(JOB)

    store.insert(TABLE, schedule_op="weekly")
    assert kinds(store).items() >= {("freshness:orders", "freshness"), ("weekly", "schedule")}


@pytest.mark.layouts("sqlite-files", "postgres-shared")
def test_a_kind_column_that_means_something_else_is_not_overwritten(platform, store):
    store.execute("ALTER TABLE schedule_state ADD kind text DEFAULT 'cron'")
    before = contents(store)

    assert_failed(platform.run(JOB))
    assert contents(store) == before


@one_layout
def test_a_table_that_was_born_with_the_new_key_is_left_alone(platform, store):
    recreate(store, '(schedule_op TEXT, "kind" TEXT NOT NULL, primary  key("kind",\nschedule_op))')
    before = store.path.read_bytes()

    assert platform.run(JOB).report == report(current=1)
    assert store.path.read_bytes() == before


@pytest.mark.layouts("sqlite-files", "postgres-shared")
@pytest.mark.parametrize("key", ["", ", PRIMARY KEY (last_status)"])
def test_a_table_with_neither_key_is_refused(platform, store, key):
    recreate(store, f"(scope_id text, schedule_op text, last_status text{key})")
    before = contents(store)

    assert_failed(platform.run(JOB))
    assert contents(store) == before


def test_a_store_without_the_table_is_current(platform, store):
    platform.drop_table(TABLE)

    run = platform.run(JOB)

    assert (run.outcome, run.report) == ("ok", report(current=1))
    assert not sa.inspect(store.engine).has_table(platform.layout.table(TABLE))


@store_per_scope
def test_one_store_of_a_fleet_may_lack_the_table(platform):
    add_stores(platform, 2)[0].execute("DROP TABLE {schedule_state}")

    assert platform.run(JOB).report == report(stores=2, migrated=1, current=1, rows=2)


# Torn rebuilds and crashes


def test_a_leftover_with_rows_is_kept_under_another_name(platform, store):
    store.execute(f"CREATE TABLE {leftover(store)} AS SELECT 'stale' AS note")

    assert any(leftover(store) in note for note in platform.run(JOB, "--dry-run").notes)
    assert platform.run(JOB).report == report(migrated=1, rows=2)
    assert not sa.inspect(store.engine).has_table(leftover(store), schema=store.schema)
    assert store.rows(f"{leftover(store)}_kept") == [{"note": "stale"}]
    assert len(store.rows(TABLE)) == 2


@one_layout
def test_an_empty_leftover_beside_an_empty_table_is_dropped(platform):
    store = platform.add_scope().store
    store.execute(f"CREATE TABLE {leftover(store)} (note text)")

    assert platform.run(JOB).report == report(migrated=1)
    assert not sa.inspect(store.engine).has_table(leftover(store))


@pytest.mark.parametrize("tear", ["DROP TABLE {schedule_state}", "DELETE FROM {schedule_state}"])
def test_a_leftover_that_holds_the_only_rows_fails_the_store_and_is_kept(platform, store, tear):
    store.execute(f"CREATE TABLE {leftover(store)} AS SELECT * FROM {{schedule_state}}")
    store.execute(tear)

    run = platform.run(JOB)

    assert_failed(run)
    assert leftover(store) in str(run)
    assert len(store.rows(leftover(store))) == 2


@one_layout
def test_a_torn_rebuild_is_found_when_the_app_has_made_an_empty_new_table(platform, store):
    store.execute("ALTER TABLE schedule_state RENAME TO schedule_state_new")
    store.execute(
        "CREATE TABLE schedule_state (kind, schedule_op, PRIMARY KEY (kind, schedule_op))"
    )

    assert platform.run(JOB).report == report(failed=1)
    assert len(store.rows("schedule_state_new")) == 2


@one_layout
def test_a_copy_that_loses_a_row_is_rolled_back(platform, store):
    # The row breaks a constraint that came later, and the copy would silently pass over it.
    store.insert(TABLE, schedule_op="never-run")
    with store.transaction() as execute:
        execute("PRAGMA writable_schema = ON")
        execute(
            "UPDATE sqlite_master SET sql = replace(sql, :old, :new) WHERE name = 'schedule_state'",
            old='"last_status" TEXT',
            new='"last_status" TEXT NOT NULL ON CONFLICT IGNORE',
        )
    before = contents(store)

    assert platform.run(JOB).report == report(failed=1)
    assert contents(store) == before


@pytest.mark.layouts("postgres-shared")
def test_postgresql_gives_up_on_a_lock_rather_than_stall_the_app(platform, store):
    platform.configure(JOB, budget="1s")  # no time for a second try
    with store.transaction() as execute:
        execute("SELECT * FROM schedule_state")
        run = platform.run(JOB)

    assert_failed(run)
    assert "lock" in str(run)
    assert platform.run(JOB).report == report(migrated=1, rows=2)


@pytest.mark.layouts("postgres-shared")
def test_a_table_that_the_app_migrates_first_is_left_as_the_app_made_it(platform, store):
    waiting = "SELECT 1 FROM pg_locks WHERE NOT granted"
    with store.transaction() as execute:
        execute("LOCK TABLE schedule_state IN SHARE MODE")
        process = platform.spawn("run", JOB)
        wait_until(lambda: store.execute(waiting))
        execute(
            "ALTER TABLE schedule_state ADD kind text DEFAULT 'freshness',"
            " DROP CONSTRAINT schedule_state_pkey, ADD PRIMARY KEY (scope_id, kind, schedule_op)"
        )
    process.result()

    assert platform.run(JOB).report == report(current=1)
    assert set(kinds(store).values()) == {"freshness"}


@one_layout
def test_a_store_in_wal_mode_is_migrated_under_an_open_reader(platform, store):
    with closing(sqlite3.connect(store.path, isolation_level=None)) as reader:
        reader.executescript("PRAGMA journal_mode = WAL; BEGIN; SELECT * FROM schedule_state")

        assert platform.run(JOB).report == report(migrated=1, rows=2)

    assert store.execute("PRAGMA journal_mode") == [("wal",)]


# A fleet


@store_per_scope
def test_a_pass_migrates_a_batch_of_stores(platform):
    platform.configure(JOB, batch=2)
    stores = add_stores(platform, 5)

    passes = platform.passes(JOB, "--until-done")

    assert [(run.report, run.more) for run in passes] == [
        (report(stores=5, migrated=2, pending=3, rows=4), True),
        (report(stores=5, migrated=2, current=2, pending=1, rows=4), True),
        (report(stores=5, migrated=1, current=4, rows=2), False),
    ]
    assert all(map(is_migrated, stores))


@one_layout
def test_the_default_batch_is_200(platform):
    platform.add_scopes(201)

    assert platform.run(JOB).report == report(stores=201, migrated=200, pending=1)


@one_layout
def test_every_scope_that_has_storage_is_migrated(platform):
    scopes = [platform.add_scope(status=status) for status in ("active", "suspended", "archived")]
    scopes.append(platform.add_scope(kind="preview", forked_from=scopes[0].id))
    platform.add_scope(status="provisioning", storage=False)
    platform.add_scope(status="reaped", storage=False)

    assert platform.run(JOB).report == report(stores=4, migrated=4)


@one_layout
def test_a_pass_can_be_narrowed_to_a_scope(platform):
    chosen, other = add_stores(platform, 2)

    assert platform.run(JOB, "--scope", chosen.scope_id).report == report(migrated=1, rows=2)
    assert (is_migrated(chosen), is_migrated(other)) == (True, False)


@store_per_scope
def test_a_missing_or_corrupt_store_fails_alone_and_is_not_created(platform):
    missing = platform.add_scope(storage=False).store
    corrupt, healthy = add_stores(platform, 2)
    corrupt.corrupt()

    run = platform.run(JOB)

    assert (run.code, run.outcome) == (1, "partial")
    assert run.report == report(stores=3, migrated=1, failed=2, rows=2)
    assert sorted(error["unit"] for error in run.errors) == [missing.scope_id, corrupt.scope_id]
    assert not missing.exists()
    if platform.layout.dialect == "sqlite":
        assert corrupt.path.read_bytes() == b"not a database" * 100
    assert is_migrated(healthy)


@one_layout
def test_failing_stores_do_not_crowd_out_healthy_ones_and_are_never_given_up(platform):
    platform.configure(JOB, batch=1)
    broken, healthy = add_stores(platform, 2)
    aside = broken.path.rename(platform.root / "aside")

    runs = [platform.run(JOB) for _ in range(4)]

    assert is_migrated(healthy)
    assert (runs[-1].outcome, runs[-1].more) == ("partial", False)

    aside.rename(broken.path)
    platform.advance(timedelta(hours=2))
    assert (platform.run(JOB).outcome, is_migrated(broken)) == ("ok", True)


@one_layout
def test_a_finished_fleet_opens_no_more_than_a_batch_of_stores(platform):
    stores = add_stores(platform, 6)
    platform.run(JOB)
    platform.configure(JOB, batch=2)

    run = platform.run(JOB)
    assert (run.report, run.more) == (report(stores=6, current=6), False)

    for store in stores:
        store.path.unlink()  # so that opening one shows
    assert platform.run(JOB).report["failed"] <= 2


@one_layout
def test_a_store_restored_from_an_old_backup_is_found_again(platform):
    platform.configure(JOB, batch=2)
    restored = add_stores(platform, 6)[3]
    backup = restored.path.read_bytes()
    platform.run(JOB, "--until-done")

    restored.path.write_bytes(backup)

    assert sum(platform.run(JOB).report["migrated"] for _ in range(3)) == 1
    assert is_migrated(restored)


# Plans


@pytest.mark.parametrize(("mode", "flags"), [(None, []), ("on", ["--dry-run"])])
def test_a_plan_is_the_default_and_changes_nothing(platform, store, mode, flags):
    platform.configure(JOB, mode=mode)
    store.execute(f"CREATE TABLE {leftover(store)} (note text)")
    before = contents(store)

    run = platform.run(JOB, *flags)

    assert (run.code, run.outcome, run.report) == (0, "planned", report(pending=1))
    assert contents(store) == before
    platform.configure(JOB, mode="on")
    assert platform.run(JOB).report == report(migrated=1, rows=2)


@one_layout
def test_a_plan_shows_the_stores_that_would_fail(platform, store):
    store.execute("ALTER TABLE schedule_state RENAME TO schedule_state_new")

    assert platform.run(JOB, "--dry-run").report == report(failed=1)


@pytest.mark.layouts("postgres-shared")
def test_a_plan_needs_only_read_access(platform, store):
    platform.config["fleet"]["directory"] = platform.directory.read_only_url()

    run = platform.run(JOB, "--dry-run")

    assert (run.outcome, run.report) == ("planned", report(pending=1))


def test_it_is_not_a_job_that_destroys(platform):
    platform.add_scope()
    platform.configure(JOB, mode="on")
    assert platform.run(JOB).code == 0
    assert platform.sweeper("pause", "--deletes").code == 0

    assert platform.run(JOB).outcome == "ok"
    assert load_jobs(ConfigFile(platform.write_config()))[JOB].settings.batch == 200
    guard = {"max_rows": 1, "max_share": 0.1, "batch_pause": "1s", "approval": {"always": True}}
    for key, value in guard.items():
        platform.config["jobs"][JOB] = {key: value}
        refused = platform.sweeper("run", JOB)
        assert (refused.code, key in refused.stderr) == (2, True)

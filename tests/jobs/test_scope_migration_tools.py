"""Other tools' folders are applied as they are, and their stores are taken up where they stand."""

import hashlib

import pytest
import sqlalchemy as sa

from sweeper import PassFailed
from sweeper.db import dialects
from sweeper_jobs.scope_migration.files import read_folder
from tests.support.database import open_engine
from tests.support.pgbouncer import PgBouncer

JOB = "scope-migration"
SYNTAX = dialects.named("postgresql").syntax
INDEX = "CREATE INDEX CONCURRENTLY i ON t (a);"
own_stores = pytest.mark.layouts("sqlite-files", "postgres-schemas")
one_layout = pytest.mark.layouts("sqlite-files")

LEFT = sa.text(
    "SELECT name FROM pg_settings WHERE source = 'session' AND setting <> reset_val"
    " UNION SELECT current_setting('role')"
)
DUMP = """
\\restrict 0x1e5AbC

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET transaction_timeout = 0;
SET client_encoding = 'UTF8';
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SELECT 1;

\\unrestrict 0x1e5AbC
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def read(folder, files):
    write(folder, files)
    return read_folder(folder, {SYNTAX}, {"Owner": "app"})


def log(what):
    return f"INSERT INTO log SELECT count(*), '{what}' FROM log;\n"


def ran(scope):
    return [row["what"] for row in sorted(scope.store.rows("log"), key=lambda row: row["id"])]


def add_store(platform, *statements):
    scope = platform.add_scope()
    for statement in ("CREATE TABLE log (id integer PRIMARY KEY, what text)", *statements):
        scope.store.execute(statement)
    return scope


def complaint(run):
    return run.errors[0]["error"] if run.errors else run.reason


@pytest.fixture
def folder(platform):
    platform.configure(JOB, folder="migrations", mode="on")
    return platform.root / "migrations"


@pytest.mark.parametrize(
    ("ordered", "idle"),
    [
        (
            ["V1__a.sql", "V1_2__b.sql", "old/V1.10__c.sql", "V2.sql", "R__a_z.sql", "R__aa.sql"],
            ["U1_2__b.sql", "afterClean.sql", "flyway.conf"],
        ),
        (
            ["10_a/migration.sql", "10_b/migration.sql", "9_c/migration.sql", "z/migration.sql"],
            ["10_a/down.sql", "migration_lock.toml"],
        ),
        (
            ["9_a.up.sql", "10_b.up.sql", "9999999999999999999_c.up.sql"],
            ["9_a.down.sql", "embed.go", "9_a_test.go", "old/V1__a.sql"],
        ),
    ],
)
def test_files_come_in_their_tools_order(tmp_path, ordered, idle):
    files = read(tmp_path, dict.fromkeys(ordered + idle, ""))
    assert [file.name for file in files] == [name.removeprefix("old/") for name in ordered]


@one_layout
def test_the_keys_of_stored_markers_never_change(platform, folder):
    scope = add_store(platform)
    write(folder, dict.fromkeys(["B1__a.sql", "V1.2__a.sql", "V2__a.sql", "R__a.sql"], ""))
    platform.run(JOB)
    keys = [-667315806456292857, -523341553853240928, -416613590330281457, 2]
    assert sorted(scope.store.values("sweeper_migrations", "version")) == keys
    (prisma,) = read(platform.root / "prisma", {"1_a/migration.sql": ""})
    assert prisma.number == -711922185184192588


@pytest.mark.parametrize(
    ("names", "reason"),
    [
        (["V1__a.sql", "V1.0__b.sql"], "same number"),
        (["V1__a.sql", "2_b.sql"], "different tools"),
        (["V1__a.sql", "sub/v2__b.sql"], "v2__b.sql must start with a number"),
        (["V1__a.sql", "U1.1__b.sql"], "has no up file"),
        (["V1__a.sql", "afterMigrate__grants.sql"], "callback"),
        (["1_a/migration.sql", "2_b/other.sql"], "2_b has no migration.sql"),
    ],
)
def test_an_unclear_folder_is_refused(tmp_path, names, reason):
    with pytest.raises(PassFailed, match=reason):
        read(tmp_path, dict.fromkeys(names, ""))


@pytest.mark.parametrize(
    ("text", "conf", "statements", "outside"),
    [
        (DUMP, "", ["SET check_function_bodies = false", "SELECT 1"], False),
        ("SET statement_timeout = 0", "", ["SET statement_timeout = 0"], False),
        ("A; BEGIN; B; COMMIT; START TRANSACTION; C; END", "", ["A", "B", "C"], False),
        ("GRANT a TO ${owner}", "", ["GRANT a TO app"], False),
        ("SELECT '${x}'", "placeholderReplacement=false", ["SELECT '${x}'"], False),
        (INDEX, "", [INDEX[:-1]], True),
        (INDEX, "executeInTransaction=true", [INDEX[:-1]], False),
        (f"A; {INDEX}", "", ["A", INDEX[:-1]], False),
        ("A", "# why\nexecuteInTransaction = false", ["A"], True),
        ("-- +goose NO TRANSACTION\n-- +goose Up\nA", "", ["A"], True),
        ("-- +goose NO TRANSACTION\nBEGIN; A; COMMIT", "", ["A"], False),
        ("-- migrate:up transaction:false\nA", "", ["A"], True),
        ("-- migrate:up\nA\n-- migrate:down transaction:false\nB", "", ["A"], False),
    ],
)
def test_what_of_a_file_runs_and_how(tmp_path, text, conf, statements, outside):
    (file,) = read(tmp_path, {"V1__a.sql": text, "V1__a.sql.conf": conf})
    assert [each.text for each in file.statements[SYNTAX]] == statements
    assert file.outside_transaction == outside


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"V1__a.sql": "BEGIN; A"}, "BEGIN is refused"),
        ({"V1__a.sql": "BEGIN ISOLATION LEVEL SERIALIZABLE; A; COMMIT"}, "no options"),
        ({"V1__a.sql": "BEGIN; A; COMMIT AND CHAIN"}, "COMMIT is refused"),
        ({"V1__a.sql": "A;\n\\i other.sql"}, "line 2: \\i is refused"),
        ({"V1__a.sql": "COPY t (a) FROM stdin;\nit's\n\\."}, "--inserts"),
        ({"V1__a.sql": "A;\n${who}"}, "line 2: ${who} has no value"),
        ({"V1__a.sql": "A", "V1__a.sql.conf": "shouldExecute=${a}==b"}, "sets shouldExecute"),
        ({"1_a.sql": "-- +goose Up\n-- +goose ENVSUB ON\nA"}, "ENVSUB"),
        ({"1_a.sql": "-- +goose NO TRANSACTION\nBEGIN; A; COMMIT; B"}, "a file of its own"),
        ({"1_a.go": ""}, "not a .sql file"),
        ({"V1__a.java": ""}, "not a .sql file"),
    ],
)
def test_what_cannot_run_as_its_tool_would_run_it_is_refused(tmp_path, files, reason):
    assert reason in read(tmp_path, files)[0].refusal


@one_layout
def test_a_baseline_starts_new_stores_and_a_repeatable_file_follows_each_change(platform, folder):
    old = add_store(platform)
    write(folder, {"V1__a.sql": log("1"), "R__r.sql": log("x")})
    platform.run(JOB)
    new = add_store(platform)
    write(folder, {"V1.1__b.sql": log("1.1"), "B1.1__all.sql": log("B"), "V1.2__c.sql": log("1.2")})
    for text in "yxx":
        write(folder, {"R__r.sql": log(text)})
        run = platform.run(JOB, "--until-done")
        assert (run.code, run.report["version"]) == (0, "1.2")
        (folder / "V1__a.sql").unlink(missing_ok=True)
    assert ran(old) == ["1", "x", "1.1", "1.2", "y", "x"]
    assert ran(new) == ["B", "1.2", "y", "x"]

    write(folder, {"V1.1.5__late.sql": ""})
    assert "V1.1.5__late.sql is numbered below V1.2__c.sql" in platform.run(JOB).reason


@one_layout
def test_prisma_rebuilds_a_table_and_its_pragmas_end_with_the_file(platform, folder):
    scope = add_store(platform, log("kept"))
    scope.store.execute("CREATE TABLE child (id integer REFERENCES log ON DELETE CASCADE)")
    scope.store.execute("INSERT INTO child VALUES (0)")
    rebuild = """PRAGMA defer_foreign_keys=ON; PRAGMA foreign_keys=OFF;
        CREATE TABLE new_log (id integer PRIMARY KEY, what text NOT NULL);
        INSERT INTO new_log SELECT * FROM log; DROP TABLE log; ALTER TABLE new_log RENAME TO log;
        PRAGMA foreign_key_check; PRAGMA foreign_keys=ON; PRAGMA defer_foreign_keys=OFF;
        PRAGMA case_sensitive_like = 1; CREATE TEMP TABLE log (id, what); PRAGMA query_only = 1"""
    like = "INSERT INTO log VALUES (1, 'a' LIKE 'A')"
    write(folder, {"1_a/migration.sql": rebuild, "2_b/migration.sql": like})
    write(folder, {"migration_lock.toml": 'provider = "mysql"'})
    assert "the files are for mysql" in platform.run(JOB).reason

    write(folder, {"migration_lock.toml": 'provider = "sqlite"'})
    assert platform.run(JOB, "--until-done").code == 0
    assert (ran(scope), scope.store.values("child", "id")) == (["kept", "1"], [0])


@pytest.mark.layouts("postgres-schemas")
@pytest.mark.slow
def test_no_setting_outlasts_its_file_even_behind_pgbouncer(platform, postgres, folder):
    scope = add_store(platform)
    seen = (
        "INSERT INTO log SELECT count(*), concat_ws(' ', current_user,"
        " current_setting('lock_timeout'), current_setting('TimeZone'),"
        " current_setting('check_function_bodies'), nullif(current_setting('a.b', true), ''))"
        " FROM log;"
    )
    sets = (
        f"{DUMP} SET lock_timeout = '77s'; RESET lock_timeout; SET check_function_bodies = on;"
        f"{seen} {DUMP} SET TIME ZONE 'Asia/Tokyo'; SELECT set_config('a.b', 'c', false);"
        "SET ROLE pg_monitor"
    )
    write(folder, {"1_a.sql": seen, "2_b.sql": sets, "3_c.sql": seen})

    direct = platform.config["fleet"]["directory"]
    with PgBouncer(postgres) as bouncer:
        url = platform.config["fleet"]["directory"] = bouncer.url(platform.directory.url)
        assert platform.run(JOB).errors == []
        engine = open_engine(url, False)
        with engine.connect() as a, engine.connect() as b, engine.connect() as c:
            left = {name for each in (a, b, c) for name in each.scalars(LEFT)}
    assert left <= {"application_name", "client_encoding", "TimeZone", "DateStyle", "none"}
    assert ran(scope) == ran(scope)[:1] * 3

    platform.config["fleet"]["directory"] = direct
    write(folder, {"4_d.sql": "SET SCHEMA 'public'; SELECT 1"})
    assert "changes the search path" in complaint(platform.run(JOB))


GOLANG = "CREATE TABLE schema_migrations (version bigint PRIMARY KEY, dirty boolean)"
DBMATE = "CREATE TABLE schema_migrations (version varchar(128) PRIMARY KEY)"
GOOSE = "CREATE TABLE goose_db_version (id integer, version_id bigint, is_applied boolean)"
FLYWAY = (
    "CREATE TABLE flyway_schema_history (installed_rank integer, version text, description text,"
    " type text, checksum integer, success boolean)"
)
PRISMA = (
    "CREATE TABLE _prisma_migrations (migration_name text, checksum text, finished_at timestamp,"
    " rolled_back_at timestamp)"
)
NAMES = {
    GOLANG: "{}_a.up.sql",
    DBMATE: "00{}_a.sql",
    GOOSE: "{}_a.sql",
    FLYWAY: "V1.{}__a.sql",
    PRISMA: "{}_a/migration.sql",
}
HEADS = {DBMATE: "-- migrate:up\n", GOOSE: "-- +goose Up\n"}
THEN = "'2026-01-01 00:00:00'"
CRLF_SUM = hashlib.sha256(log(1).replace("\n", "\r\n").encode()).hexdigest()


def migrated_by(platform, folder, table, rows):
    write(folder, {NAMES[table].format(n): HEADS.get(table, "") + log(n) for n in (1, 2, 3)})
    return add_store(platform, table, f"INSERT INTO {table.split()[2]} VALUES {rows}")


@own_stores
@pytest.mark.parametrize(
    ("table", "rows"),
    [
        (GOLANG, "(2, false)"),
        (DBMATE, "('001'), ('002')"),
        (GOOSE, "(1, 0, true), (2, 1, true), (3, 2, true), (9, 3, true), (10, 3, false)"),
        (
            FLYWAY,
            "(0, NULL, '', 'SCHEMA', NULL, true), (1, '1.1', '', 'BASELINE', NULL, true),"
            " (2, '1.2', 'a', 'SQL', 724583924, true), (9, '1.3', 'a', 'SQL', 1, true),"
            " (10, '1.3', 'a', 'UNDO_SQL', 1, true)",
        ),
        (
            PRISMA,
            f"('1_a', '{CRLF_SUM}', {THEN}, NULL), ('2_a', '', NULL, {THEN}),"
            f" ('2_a', '', {THEN}, NULL), ('3_a', '', NULL, {THEN})",
        ),
    ],
    ids=["golang-migrate", "dbmate", "goose", "Flyway", "Prisma"],
)
def test_a_store_is_taken_up_where_it_stands(platform, folder, table, rows):
    scope = migrated_by(platform, folder, table, rows)

    taken, applied = platform.run(JOB, "--dry-run").notes[:2]
    assert taken.startswith(f"would take up a store at {NAMES[table].format(2)} (applied by ")
    assert applied == f"would apply {NAMES[table].format(3)}"

    assert platform.run(JOB, "--until-done").code == 0
    assert platform.run(JOB).report["current"] == 1
    assert ran(scope) == ["3"]


@one_layout
@pytest.mark.parametrize(
    ("table", "rows", "reason"),
    [
        (GOLANG, "(2, true)", "migrate force"),
        (GOLANG, "(42, false)", "has 42, which is not in the folder"),
        (DBMATE, "('001'), ('003')", "has 003 but not the earlier 002_a.sql"),
        (DBMATE, "('x')", "is not a table of"),
        (FLYWAY, "(1, '1.1', 'a', 'SQL', 1, false)", "flyway repair"),
        (FLYWAY, "(1, '1.1', 'a', 'SQL', 1, true)", "edited after Flyway applied it"),
        (FLYWAY, "(1, '1.0.5', 'a', 'JDBC', NULL, true)", "has 1.0.5, which is not in the folder"),
        (PRISMA, "('1_a', '', NULL, NULL)", "prisma migrate resolve"),
    ],
)
def test_a_store_in_doubt_gets_nothing(platform, folder, table, rows, reason):
    scope = migrated_by(platform, folder, table, rows)
    assert reason in complaint(platform.run(JOB))
    assert ran(scope) == []


@one_layout
def test_the_tool_may_go_on_but_not_back(platform, folder):
    scope = migrated_by(platform, folder, GOOSE, "(1, 1, true)")
    platform.run(JOB)
    write(folder, {"4_a.go": "", "5_a.sql": log(5)})
    assert "4_a.go is not a .sql file" in platform.run(JOB).reason

    scope.store.execute("INSERT INTO goose_db_version VALUES (2, 4, true)")
    assert platform.run(JOB, "--until-done").code == 0
    scope.store.execute("DELETE FROM goose_db_version WHERE version_id = 4")
    assert "4_a.go is no longer in goose_db_version" in complaint(platform.run(JOB))
    scope.store.execute("DROP TABLE goose_db_version")
    assert platform.run(JOB, "--scope", scope.id).report["current"] == 1
    assert ran(scope) == ["2", "3", "5"]


@one_layout
def test_a_second_job_must_say_whether_the_table_is_its_own(platform, folder):
    scope = migrated_by(platform, folder, GOLANG, "(2, false)")
    platform.configure(JOB, marker_table="second")
    assert "set `history_table`" in platform.run(JOB).reason

    platform.configure(JOB, history_table="")
    platform.run(JOB)
    scope.store.execute("ALTER TABLE schema_migrations RENAME TO own_name")
    platform.configure(JOB, marker_table="third", history_table="own_name")
    platform.run(JOB)
    assert ran(scope) == ["1", "2", "3", "3"]


@pytest.mark.layouts("postgres-schemas")
def test_a_table_in_another_schema_says_nothing_of_the_store(platform, folder):
    write(folder, {"1_a.up.sql": log(1)})
    scope = add_store(platform)
    platform.directory.execute(GOLANG)
    platform.directory.execute("INSERT INTO schema_migrations VALUES (1, false)")
    platform.run(JOB)
    assert ran(scope) == ["1"]

"""With a schema for each scope, a store is marked only if the file really migrated it."""

import pytest

JOB = "scope-migration"
pytestmark = pytest.mark.layouts("postgres-schemas")
USERS = "CREATE TABLE users (id integer PRIMARY KEY, name text); INSERT INTO users VALUES (1, 'a')"


@pytest.fixture
def scopes(platform):
    scopes = platform.add_scopes(3)
    for database in [platform.directory, *(scope.store for scope in scopes)]:
        database.execute(USERS)
    (platform.root / "migrations").mkdir()
    platform.configure(JOB, folder="migrations", mode="on", max_failures=5, concurrency=3)
    return scopes


def write(platform, text, number=1):
    (platform.root / "migrations" / f"{number}_change.sql").write_text(text)


def marked(scopes):
    query = "SELECT to_regclass('sweeper_migrations') IS NOT NULL"
    return [scope.store.execute(query)[0][0] for scope in scopes]


def unless(test, change):
    return f"DO $$ BEGIN IF NOT EXISTS (SELECT FROM {test}) THEN {change}; END IF; END $$"


def test_a_file_that_changes_a_table_elsewhere_is_rolled_back(platform, scopes):
    other = scopes[1].store.schema
    for change in [
        'CREATE INDEX IF NOT EXISTS by_name ON "public"."users" (name)',
        "ALTER TABLE public.users ADD age integer",
        "ALTER TABLE public.users ALTER name SET DEFAULT 'x'",
        "ALTER TABLE public.users RENAME TO people",
        "ALTER TABLE users ADD FOREIGN KEY (id) REFERENCES public.users;"
        " DROP TABLE public.users CASCADE",
        "CREATE TABLE public.notes (id integer)",
        "TRUNCATE public.users",
        "UPDATE public.users SET name = 'b'",
        f'DELETE FROM "{other}".users',
        f"DO $$ BEGIN EXECUTE format('DROP TABLE %I.users', '{other}');"
        " EXCEPTION WHEN undefined_table THEN NULL; END $$",
    ]:
        write(platform, f"CREATE TABLE mine (id integer); {change}")
        assert "outside the store's schema" in platform.run(JOB).errors[0]["error"], change
    assert marked(scopes) == [False] * 3
    for database in (platform.directory, scopes[1].store):
        assert database.rows("users") == [{"id": 1, "name": "a"}]


def test_a_file_that_is_only_aimed_elsewhere_fails(platform, scopes):
    platform.directory.execute("CREATE INDEX by_name ON users (name)")
    for text, complaint in [
        ("CREATE INDEX IF NOT EXISTS by_name ON public.users (name)", "changes nothing"),
        ("CREATE TABLE IF NOT EXISTS Public.users (id integer)", "changes nothing"),
        ("CREATE FUNCTION public.f() RETURNS int LANGUAGE sql AS 'SELECT 1'", "changes nothing"),
        ("""DO $$ BEGIN CREATE TYPE "public"."mood" AS ENUM (); END $$""", "changes nothing"),
        ("CREATE EXTENSION IF NOT EXISTS pgcrypto", "add SCHEMA public"),
        (f'ALTER TABLE "{scopes[0].store.schema}".users ADD age integer', "one store's schema"),
        (
            unless("pg_class WHERE relname = 'by_name'", "CREATE INDEX by_name ON users (name)"),
            "did not create by_name",
        ),
    ]:
        write(platform, text)
        assert complaint in platform.run(JOB).errors[0]["error"], text
    assert marked(scopes) == [False] * 3
    assert platform.directory.execute("SELECT to_regtype('mood'), to_regproc('f')") == [
        (None, None)
    ]


def test_a_local_change_does_not_hide_ddl_aimed_at_a_table_elsewhere(platform, scopes):
    index = "CREATE INDEX IF NOT EXISTS by_name ON public.users (name)"
    platform.directory.execute(index)
    for change in [
        index,
        f"DO $$ BEGIN EXECUTE '{index}'; END $$",
        "CREATE TABLE IF NOT EXISTS public.users (id integer)",
        "ALTER TABLE ONLY public.users DROP IF EXISTS age",
        "DROP TABLE IF EXISTS gone, public.gone",
        "DROP TRIGGER IF EXISTS gone ON public.users",
    ]:
        write(platform, f"ALTER TABLE users ADD age integer; {change}")
        assert "is aimed at public." in platform.run(JOB).errors[0]["error"], change
    assert marked(scopes) == [False] * 3


def test_a_block_whose_test_looks_in_another_schema_must_change_the_store(platform, scopes):
    tables = "EXISTS (SELECT FROM information_schema.tables t WHERE table_name = 'orders' AND {})"
    for scope in scopes:
        scope.store.execute("CREATE TABLE orders (id integer)")

    def run(test):
        block = f"DO $$ BEGIN IF {test} THEN ALTER TABLE orders ADD x integer; END IF; END $$"
        write(platform, f"ALTER TABLE users ADD age integer;\n{block}")
        return platform.run(JOB)

    for test in [
        tables.format("table_schema = 'public'"),
        tables.format("'public' = t.table_schema"),
        "to_regclass('public.orders') IS NOT NULL",
    ]:
        error = run(test).errors[0]["error"]
        assert "line 2: the block's test looks in the schema 'public'" in error, test
    assert marked(scopes) == [False] * 3
    assert run(tables.format("table_schema = current_schema()")).report["migrated"] == 3


@pytest.mark.parametrize(
    ("test", "change", "complaint"),
    [
        (
            "pg_constraint WHERE conname ~ '^sane'",
            "ALTER TABLE users ADD CONSTRAINT sane CHECK (id > 0)",
            "constraint sane on users is missing",
        ),
        (
            "pg_type WHERE typname ~ '^mood'",
            "CREATE TYPE mood AS ENUM ('ok')",
            "type mood is missing",
        ),
        (
            "information_schema.columns WHERE column_name = 'id' AND table_name = 'users'"
            " AND data_type = 'bigint'",
            "ALTER TABLE users ALTER id TYPE bigint",
            "column id on users differs",
        ),
        (
            "pg_class WHERE relname = 'users' AND oid NOT IN"
            " (SELECT attrelid FROM pg_attribute WHERE attname = 'name')",
            "ALTER TABLE users DROP name",
            "column name on users is still there",
        ),
    ],
)
def test_a_store_left_unlike_the_canary_fails_in_any_later_pass(
    platform, scopes, test, change, complaint
):
    write(platform, unless(test, change))
    assert platform.run(JOB, "--scope", scopes[0].id).report["migrated"] == 1
    scopes[2].store.execute(change)

    runs = [platform.run(JOB, "--shard", f"{shard}/2") for shard in range(2)]

    (error,) = [error for run in runs for error in run.errors]
    assert (error["unit"], complaint in error["error"]) == (scopes[1].id, True), error
    assert marked(scopes) == [True, False, True]


def test_a_file_whose_exists_check_found_the_canary_can_be_corrected(platform, scopes):
    test, change = "pg_type WHERE typname = 'mood'", "CREATE TYPE mood AS ENUM ('ok')"
    write(platform, unless(test, change))
    assert platform.run(JOB).report["failed"] == 2

    scopes[0].store.execute("DELETE FROM sweeper_migrations")
    write(platform, unless(f"{test} AND pg_type_is_visible(oid)", change))

    assert platform.run(JOB, "--until-done").code == 0
    assert all(scope.store.execute("SELECT CAST('ok' AS mood)") for scope in scopes)


def test_files_that_only_use_other_schemas_or_meet_drift_pass(platform, scopes):
    scopes[0].store.execute("ALTER TABLE users ADD extra text UNIQUE")
    scopes[1].store.execute("CREATE INDEX by_name ON users (name); CREATE SEQUENCE notes_id_seq")
    scopes[2].store.execute(
        "CREATE INDEX users_lower_idx ON users (id); UPDATE users SET name = 'z'"
    )
    platform.directory.execute("CREATE SEQUENCE numbers")
    files = [
        "CREATE EXTENSION IF NOT EXISTS pg_buffercache SCHEMA public",
        "CREATE INDEX IF NOT EXISTS by_name ON users (name); CREATE INDEX ON users (lower(name))",
        "CREATE TABLE notes (id serial PRIMARY KEY, owner integer REFERENCES public.users,"
        " n bigint DEFAULT nextval('public.numbers'))",
        "INSERT INTO notes (owner) SELECT id FROM public.users FOR SHARE; ANALYZE public.users",
        "CREATE TEMP TABLE t AS SELECT 1; ALTER TABLE notes ALTER id TYPE bigint",
        "ALTER TABLE users RENAME TO people; CREATE VIEW names AS SELECT name FROM people",
        """CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
        CREATE TRIGGER touch BEFORE UPDATE ON people FOR EACH ROW EXECUTE FUNCTION touch();
        CREATE DOMAIN age AS integer CHECK (VALUE > 0); CREATE TYPE pair AS (a age, b age);
        ALTER TABLE people ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON people USING (id > 0);
        CREATE TABLE log (name text) PARTITION BY LIST (name)""",
        """DO $$ DECLARE n text := (SELECT name FROM people); BEGIN
            EXECUTE format('CREATE TABLE %I PARTITION OF log FOR VALUES IN (%L)', 'log_' || n, n);
            EXECUTE format('ALTER TABLE people ADD home text DEFAULT %L', current_schema());
        END $$""",
        unless(
            f"pg_class WHERE relname = '{'x' * 70}' AND pg_table_is_visible(oid)",
            f"CREATE INDEX {'x' * 70} ON notes (n)",
        ),
        "DO $$ BEGIN IF to_regclass('legacy') IS NOT NULL THEN"
        " IF NOT EXISTS (SELECT FROM pg_class WHERE relname = 'old') THEN"
        " CREATE INDEX old ON legacy (id); END IF; END IF; END $$",
        "DO $$ BEGIN IF to_regclass('public.plans') IS NOT NULL THEN"
        " ALTER TABLE notes ADD plan integer REFERENCES public.plans; END IF;"
        " RAISE NOTICE 'no need to alter table public.users'; END $$",
        "DROP TABLE notes",
    ]
    for number, text in enumerate(files, 1):
        write(platform, text, number)

    run = platform.run(JOB, "--until-done")

    assert (run.errors, run.code, run.report["migrated"]) == ([], 0, 3)

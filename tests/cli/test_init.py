import tomllib
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa

from sweeper.db.postgres import Postgres
from tests.support.process import invoke

OLD = datetime(2020, 1, 1, tzinfo=UTC).timestamp()


def init(platform, url):
    path = platform.root / "first.toml"
    result = invoke("init", url, "-c", path)
    assert result.code == 0, result.stderr
    return path, tomllib.loads(path.read_text())["jobs"]


def plan(path):
    result = invoke("-c", path, "run", "--all", "--json")
    assert result.code == 0, result.stdout
    assert {run["outcome"] for run in result.lines} == {"planned"}
    assert invoke("-c", path, "doctor").code == 0
    return {run["job"]: run["report"] for run in result.lines}


def own_database(platform, script):
    database = platform.create_database("app")
    for statement in script.split(";"):
        database.execute(statement)
    return database


def test_tables_with_times_get_retention_that_plans_at_once(platform):
    database = own_database(
        platform,
        f"""
        CREATE TABLE orders (id int PRIMARY KEY, created_at timestamp);
        CREATE TABLE lines (id int PRIMARY KEY, o int REFERENCES orders ON DELETE CASCADE);
        CREATE TABLE taxes (id int PRIMARY KEY, l int REFERENCES lines ON DELETE CASCADE);
        CREATE TABLE swaps (a int REFERENCES orders ON DELETE CASCADE,
            b int REFERENCES orders ON DELETE CASCADE);
        CREATE TABLE reviews (id int PRIMARY KEY, l int REFERENCES lines ON DELETE SET NULL);
        CREATE TABLE sessions (id text UNIQUE, "expiresAt" bigint, created_at bigint);
        CREATE TABLE keyless (created_at timestamp);
        CREATE TABLE timeless (id int PRIMARY KEY, response_time int, phone bigint);
        CREATE TABLE django_migrations (id int PRIMARY KEY, applied timestamp);
        INSERT INTO orders VALUES (1, '2020-01-01'), (2, '2020-01-01'), (3, '2999-01-01');
        INSERT INTO lines VALUES (1, 1), (2, 2);
        INSERT INTO reviews VALUES (1, 2);
        INSERT INTO sessions VALUES ('a', {OLD * 1000:.0f}, {OLD * 1000:.0f});
        INSERT INTO timeless VALUES (1, 250, 4915112345)""",
    )

    path, jobs = init(platform, database.url)

    assert list(jobs) == ["orders", "sessions"]
    assert {job["mode"] for job in jobs.values()} == {"plan"}
    named = [c if isinstance(c, str) else c["table"] for c in jobs["orders"]["children"]]
    assert sorted(named) == ["lines", "swaps", "taxes"]  # a review outlives its line
    assert jobs["sessions"]["expires_column"] == "expiresAt"
    assert jobs["sessions"]["time_format"] == "epoch_ms"
    assert "keyless has no unique key" in path.read_text()
    assert {job: r["eligible"] for job, r in plan(path).items()} == {"orders": 1, "sessions": 1}
    assert database.values("orders", "id") == [1, 2, 3]


def test_outboxes_get_drains_that_fit_them(platform):
    database = own_database(
        platform,
        f"""
        CREATE TABLE outboxevent (id text PRIMARY KEY, type text,
            payload text, "timestamp" timestamp);
        CREATE TABLE messages (seq int PRIMARY KEY, event_type text,
            body text, "publishedAt" bigint);
        INSERT INTO outboxevent VALUES ('b', 'x', '{{}}', '2020-01-01');
        INSERT INTO messages VALUES (1, 'x', '{{}}', {OLD:.0f}), (2, 'x', '[]', NULL)""",
    )

    path, jobs = init(platform, database.url)

    debezium, messages = jobs["outboxevent"], jobs["messages"]
    assert (debezium["after_ship"], debezium["order_by"]) == ("delete", "timestamp")
    assert (messages["after_ship"], messages["time_format"]) == ("stamp", "epoch_s")
    assert [report["eligible"] for report in plan(path).values()] == [1, 1]
    path.write_text(path.read_text().replace('mode = "plan"', 'mode = "on"'))
    assert invoke("-c", path, "run", "--all").code == 0
    assert database.rows("outboxevent") == []
    assert all(database.values("messages", "publishedAt"))


@pytest.mark.parametrize("flag", ["status", "is_sent"])
def test_an_outbox_that_flags_its_sent_rows_is_not_offered_for_deletion(platform, flag):
    database = own_database(
        platform,
        f"""
        CREATE TABLE outbox (id int PRIMARY KEY, payload text, {flag} int);
        CREATE TABLE orders (id int PRIMARY KEY, created_at timestamp)""",
    )

    path, jobs = init(platform, database.url)

    assert list(jobs) == ["orders"]
    assert f"whose {flag} says what was sent" in path.read_text()


@pytest.mark.layouts("sqlite-shared", "postgres-shared")
def test_the_platforms_outbox_gets_its_envelope(platform):
    platform.add_scope().add_events(2)

    path, jobs = init(platform, platform.directory.url)

    assert jobs["outbox"]["envelope"] == "platform"
    assert "columns" not in jobs["outbox"]
    assert plan(path)["outbox"]["eligible"] == 2


@pytest.mark.layouts("postgres-shared")
def test_one_tenants_schema_stands_for_the_others(platform):
    log = "CREATE SCHEMA {0}; CREATE TABLE {0}.{1} (id int PRIMARY KEY, at timestamptz)"
    tables = [("acme", "log"), ("billing", "calls"), ("globex", "log"), ("initech", "log")]
    database = own_database(platform, ";".join(log.format(*table) for table in tables))

    path, jobs = init(platform, database.url)

    assert [job["table"] for job in jobs.values()] == ["acme.log", "billing.calls"]
    assert "schemas with the same tables as acme: 2" in path.read_text()


def test_any_name_of_a_table_gives_a_job_on_that_table(platform):
    names = ["order", "Order Lines", "order_lines", "a.b", "q\"uo'te", "${HOME}", "日本", "語"]
    names += ["new\nline]", "back\\slash\x7f", "main.x", "100%", "é" * 30]
    database = platform.create_database("app")
    for count, name in enumerate(names, start=1):
        columns = sa.Column("id", sa.Integer, primary_key=True), sa.Column("Made At_at", sa.Date)
        table = sa.Table(name, sa.MetaData(), *columns)
        with database.engine.begin() as connection:
            table.create(connection)
            day = datetime.fromtimestamp(OLD, UTC).date()
            connection.execute(table.insert().values([(n, day) for n in range(count)]))

    path, _ = init(platform, database.url)

    assert sorted(r["eligible"] for r in plan(path).values()) == list(range(1, len(names) + 1))


@pytest.mark.layouts("postgres-shared")
def test_the_password_stays_out_of_the_file(platform, monkeypatch):
    database = own_database(platform, "CREATE TABLE log (id int PRIMARY KEY, at timestamptz)")
    url = database.read_only_url().replace("@", ":s3cr@t/#x@") + "?sslpassword=0th3r"
    path = platform.root / "first.toml"

    result = invoke("init", url, "-c", path)

    assert not any(s in path.read_text() + result.stdout for s in ("s3cr", "0th3r"))
    for name, value in {"DATABASE_PASSWORD": "s3cr@t/#x", "DATABASE_SSLPASSWORD": "0th3r"}.items():
        assert f"export {name}=" in result.stdout
        monkeypatch.setenv(name, value)
    assert list(plan(path)) == ["log"]


@pytest.mark.layouts("sqlite-shared")
def test_it_writes_nothing_over_a_file_or_with_nothing_to_suggest(platform):
    taken, new, absent = (platform.root / name for name in ("taken", "new", "absent.db"))
    taken.write_text("mine")
    bare = own_database(platform, "CREATE TABLE t (id int)")

    for url, path, code, words in [
        (platform.directory.url, taken, 2, "exists and was left alone"),
        (platform.directory.url, new / "deeper", 2, "cannot be written"),
        ("mysql://x", new, 2, "starts with sqlite"),
        (f"sqlite:///{absent}", new, 1, "does not exist"),
        (bare.url, new, 1, "nothing was written"),
    ]:
        result = invoke("init", url, "-c", path)
        assert (result.code, words in result.stderr) == (code, True), result.stderr

    assert (taken.read_text(), new.exists(), absent.exists()) == ("mine", False, False)


@pytest.mark.layouts("postgres-shared")
@pytest.mark.parametrize("login", ["@", ":${DATABASE_PASSWORD}@"])
def test_the_password_may_come_from_the_environment(platform, monkeypatch, login):
    database = own_database(platform, "CREATE TABLE log (id int PRIMARY KEY, at timestamptz)")
    monkeypatch.setenv("DATABASE_PASSWORD", "s3cr@t/#x")
    sent, connect = set(), Postgres._connect
    monkeypatch.setattr(Postgres, "_connect", lambda db: sent.add(db.url.password) or connect(db))
    path = platform.root / "first.toml"

    assert invoke("init", database.url.replace("@", login), "-c", path).code == 0

    assert sent == {"s3cr@t/#x"}
    assert ":${DATABASE_PASSWORD}@" in path.read_text()

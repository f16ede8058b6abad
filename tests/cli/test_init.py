from datetime import UTC, datetime

import pytest
import sqlalchemy as sa

from sweeper.db.database import Database
from tests.support.first_config import init, own_database, plan, uncomment
from tests.support.process import invoke

OLD = datetime(2020, 1, 1, tzinfo=UTC).timestamp()


def test_a_log_gets_retention_with_the_tables_that_it_cascades_into(platform):
    database = own_database(
        platform,
        """
        CREATE TABLE log (id int PRIMARY KEY, created_at timestamptz);
        CREATE TABLE lines (id int PRIMARY KEY, o int REFERENCES log ON DELETE CASCADE);
        CREATE TABLE tags (id int PRIMARY KEY, l int REFERENCES lines ON DELETE CASCADE);
        CREATE TABLE swaps (a int REFERENCES log ON DELETE CASCADE,
            b int REFERENCES log ON DELETE CASCADE);
        CREATE TABLE reviews (id int PRIMARY KEY, l int REFERENCES lines ON DELETE SET NULL);
        CREATE TABLE refunds (id int PRIMARY KEY, o int REFERENCES log ON DELETE CASCADE);
        CREATE TABLE keyless (created_at timestamp);
        CREATE TABLE timeless (id int PRIMARY KEY, response_time int, phone bigint);
        CREATE TABLE django_migrations (id int PRIMARY KEY, applied timestamp);
        INSERT INTO log VALUES (1, '{old}'), (2, '{old}'), (3, '{old}'), (4, '{new}');
        INSERT INTO lines VALUES (1, 1), (2, 2);
        INSERT INTO reviews VALUES (1, 2);
        INSERT INTO refunds VALUES (1, 3);
        INSERT INTO timeless VALUES (1, 250, 1515112345)""",
    )

    path, jobs = init(platform, database.url)

    assert list(jobs) == ["log"]
    named = [c if isinstance(c, str) else c["table"] for c in jobs["log"]["children"]]
    assert sorted(named) == ["lines", "swaps", "tags"]  # refunds stay
    assert (jobs["log"]["unlink"], "cascade" in jobs["log"]) == (["reviews"], False)
    assert "keyless has no unique key" in path.read_text()
    assert "timeless" not in path.read_text()
    assert plan(path)["log"]["eligible"] == 2
    assert database.values("log", "id") == [1, 2, 3, 4]


@pytest.mark.layouts("postgres-shared")
@pytest.mark.parametrize(("zone", "live"), [("UTC", ["log"]), ("Asia/Tokyo", [])])
def test_it_asks_for_the_zone_where_a_pass_would_refuse_to_guess(platform, zone, live):
    script = "CREATE TABLE log (id int PRIMARY KEY, at timestamp)"
    database = own_database(platform, script)
    [(name,)] = database.execute("SELECT current_database()")
    database.execute(f"ALTER DATABASE {name} SET timezone = '{zone}'")

    path, jobs = init(platform, database.url)

    assert list(jobs) == live
    assert "time_zone" not in uncomment(path)["log"]


def test_the_evidence_of_a_large_table_comes_from_a_spread_sample_and_says_so(platform):
    database = own_database(
        platform,
        """
        CREATE TABLE log (id int PRIMARY KEY, at timestamptz);
        INSERT INTO log WITH RECURSIVE n (i) AS (SELECT 1 UNION SELECT i + 1 FROM n WHERE i < 3000)
            SELECT i, '2020-01-01 00:00:00+00' FROM n;
        UPDATE log SET at = '2999-01-01 00:00:00+00' WHERE id > 900""",
    )

    path, _ = init(platform, database.url)

    assert (
        "In a sample of 1000 rows, at runs from 2020-01-01 00:00 to"
        " 2999-01-01 00:00 UTC, and up to 300 (30%) would go."
    ) in path.read_text().replace("\n# ", " ")


@pytest.mark.layouts("sqlite-shared", "postgres-shared")
def test_the_platforms_outbox_gets_its_envelope(platform):
    platform.add_scope().add_events(2)

    path, jobs = init(platform, platform.directory.url)

    assert jobs["outbox"]["envelope"] == "platform"
    assert "columns" not in jobs["outbox"]
    assert plan(path)["outbox"]["eligible"] == 2


def test_any_name_of_a_table_gives_a_job_on_that_table(platform):
    names = ["select", "Text Lines", "text_lines", "a.b", "q\"uo'te", "${HOME}", "日本", "語"]
    names += ["new\nline]", "back\\slash\x7f", "main.x", "100%", "é" * 30]
    database = platform.create_database("app")
    for count, name in enumerate(names, start=1):
        made = sa.Column("Made At_at", sa.DateTime(timezone=True))
        columns = sa.Column("id", sa.Integer, primary_key=True), made
        table = sa.Table(name, sa.MetaData(), *columns)
        with database.engine.begin() as connection:
            table.create(connection)
            day = datetime.fromtimestamp(OLD, UTC)
            connection.execute(table.insert().values([(n, day) for n in range(count)]))

    path, _ = init(platform, database.url)
    uncomment(path)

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
def test_it_overwrites_no_file_and_writes_no_empty_config(platform):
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
    sent, connect = set(), Database._connect
    monkeypatch.setattr(Database, "_connect", lambda db: sent.add(db.url.password) or connect(db))
    path = platform.root / "first.toml"

    assert invoke("init", database.url.replace("@", login), "-c", path).code == 0

    assert sent == {"s3cr@t/#x"}
    assert ":${DATABASE_PASSWORD}@" in path.read_text()

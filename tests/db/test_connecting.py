"""What a connection is called, which server it reaches, and when it is replaced."""

import sqlite3
import ssl
from contextlib import closing
from types import SimpleNamespace

import pytest
import sqlalchemy as sa

from sweeper.config.urls import DatabaseUrl
from sweeper.db import dialects
from sweeper.db.database import ConnectionOptions, Database
from sweeper.db.dialects.postgresql.addresses import Address
from sweeper.errors import Mistake, Rejected
from sweeper.retry import Retry
from tests.support.pgbouncer import PgBouncer
from tests.support.process import wait_until

NAME = sa.text("SELECT application_name FROM pg_stat_activity WHERE pid = pg_backend_pid()")
BACKEND = sa.text("SELECT pg_backend_pid()")


def open_database(address, **options):
    url = DatabaseUrl("postgresql", address)
    return closing(Database(url, ConnectionOptions(retry=Retry(deadline=0), **options)))


@pytest.mark.parametrize(
    ("job", "query", "name"),
    [
        ("old-events", "", "sweeper old-events"),
        (None, "", "sweeper"),
        ("x" * 62 + "1", "", "x" * 62 + "1"),
        ("old-events", "?application_name=mine", "mine"),
        ("old-events", "?fallback_application_name=mine", "mine"),
    ],
)
def test_a_connection_is_named_after_its_job_unless_the_url_names_it(postgres, job, query, name):
    with open_database(postgres.url() + query, job=job) as database:
        assert database.value(NAME) == name


def test_the_name_follows_each_transaction_through_pgbouncer(postgres):
    with PgBouncer(postgres) as bouncer:
        url = bouncer.url(postgres.url())
        with open_database(url, job="a") as a, open_database(url, job="b") as b:
            assert [each.value(NAME)[-1] for each in (a, b, a)] == ["a", "b", "a"]


@pytest.mark.parametrize("own", [True, False])
def test_a_pooled_connection_that_takes_no_writes_is_replaced(postgres, own):
    with open_database(postgres.create_database(), own=own) as database:
        old = database.write(lambda db: db.scalar(BACKEND))
        database.write(lambda db: db.exec_driver_sql("SET default_transaction_read_only = on"))

        database.write(lambda db: db.exec_driver_sql("CREATE TABLE t (id int)"))

        assert database.value(BACKEND) != old


def test_the_state_replaces_a_connection_that_was_dropped_while_idle(postgres):
    with open_database(postgres.url(), own=True) as database:
        old = database.value(BACKEND)
        postgres.execute(f"SELECT pg_terminate_backend({old}, 5000)")

        assert database.value(BACKEND) != old


def test_a_commit_that_fails_leaves_nothing_for_the_next_transaction(database):
    for statement in (
        "CREATE TABLE parent (id int PRIMARY KEY)",
        "CREATE TABLE child (id int REFERENCES parent DEFERRABLE INITIALLY DEFERRED)",
    ):
        database.change(sa.text(statement))

    with pytest.raises(Rejected):
        database.change(sa.text("INSERT INTO child VALUES (1)"))

    assert database.change(sa.text("INSERT INTO parent VALUES (1)")) == 1
    assert database.value(sa.text("SELECT count(*) FROM child")) == 0


def test_a_dialect_names_its_server_and_tells_when_a_connection_idles(database, url):
    dialect = database.dialect
    with database.transaction(write=False) as db:
        driver = db.connection.dbapi_connection
        wait_until(lambda: dialect.is_file or dialect.idle_for(driver) > 0)

    assert len(dialect.servers(url)) == (0 if dialect.is_file else 1)


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("me@DB/shop", ["db:5432"]),
        ("you@db:5432/other?sslmode=require", ["db:5432"]),
        ("a,b:6432/shop", ["a:5432", "b:6432"]),
        ("/shop?host=a,b&port=6432", ["a:6432", "b:6432"]),
        ("localhost/shop", [":5432"]),
        ("/shop?host=/run/postgresql", [":5432"]),
    ],
)
def test_one_server_is_the_same_for_every_role_and_database(address, expected):
    url = DatabaseUrl("postgresql", f"postgresql://{address}")

    assert dialects.named("postgresql").servers(url) == expected


def test_the_systems_certificates_are_found_and_a_weak_mode_is_left_to_be_refused(
    tmp_path, monkeypatch
):
    (bundle := tmp_path / "bundle.pem").touch()
    paths = SimpleNamespace(cafile=str(bundle))
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: paths)
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)

    def options(query):
        return Address(f"postgresql://db/shop?{query}").trust_options()

    assert options("sslrootcert=system") == {"sslrootcert": str(bundle), "sslmode": "verify-full"}
    assert options("sslrootcert=system&sslmode=verify-ca") == options("sslrootcert=own.pem") == {}


def test_an_old_sqlite_is_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    url = DatabaseUrl.parse("sqlite:///state.db", tmp_path)

    with pytest.raises(Mistake, match=r"needs SQLite 3\.35"):
        Database(url, ConnectionOptions(own=True)).value(sa.text("SELECT 1"))

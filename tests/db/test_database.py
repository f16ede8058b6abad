import os
import signal
from contextlib import closing

import pytest
import sqlalchemy as sa

from sweeper.config.fleet import TableSettings
from sweeper.config.urls import DatabaseUrl
from sweeper.db import sql
from sweeper.db.database import ConnectionOptions, Database
from sweeper.db.table import Table
from sweeper.errors import Rejected, SweeperError, TimedOut, Transient

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"
only_postgres = pytest.mark.parametrize("url", ["postgresql"], indirect=True)


def execute(database, *statements):
    for statement in statements:
        database.write(lambda connection, statement=statement: sql.execute(connection, statement))


def test_a_connection_that_is_kept_open_outlives_errors_but_not_its_block(url):
    database, mark = (
        Database(url, ConnectionOptions(), pooled=False),
        sa.text("SELECT count(*) FROM mark"),
    )
    with database.kept_open():
        execute(database, "CREATE TEMPORARY TABLE mark (n int)")  # one connection's alone
        with pytest.raises(SweeperError):
            execute(database, "INSERT INTO nowhere VALUES (1)")
        assert database.value(mark) == 0
        with database.transaction(write=False), pytest.raises(SweeperError, match="mark"):
            database.value(mark)  # a transaction within another has a connection of its own
    with pytest.raises(SweeperError, match="mark"):
        database.value(mark)


def test_any_text_serves_as_a_key(database):
    keys = ["", "NULL", 'a"b', "a\\", '\\"', "a,b", "{a}", " a ", "a\nb", "é", "%s"]
    execute(database, "CREATE TABLE t (id text PRIMARY KEY)")
    table = Table(database.table_info("t", None), TableSettings())
    database.change(sa.insert(table.sql), [{"id": key} for key in [*keys, "a", "b"]])

    chosen = sa.select(table["id"]).where(table.among(table.key, [(key,) for key in keys]))

    assert sorted(key for (key,) in database.rows(chosen)) == sorted(keys)


def test_a_statement_that_overruns_is_stopped(url):
    with closing(Database(url, ConnectionOptions(statement_timeout=0.1))) as database:
        with pytest.raises(TimedOut):
            database.value(sa.text(ENDLESS))
        assert database.value(sa.text("SELECT 1")) == 1


@only_postgres
def test_a_frozen_server_times_out(url):
    with closing(Database(url, ConnectionOptions(statement_timeout=0.1))) as database:
        backend = database.value(sa.text("SELECT pg_backend_pid()"))
        os.kill(backend, signal.SIGSTOP)
        try:
            with (
                pytest.raises(Transient, match="stopped answering"),
                database.transaction(write=False),
            ):
                pass
        finally:
            os.kill(backend, signal.SIGCONT)


@only_postgres
def test_a_dropped_connection_is_retried(database, url):
    backend = database.value(sa.text("SELECT pg_backend_pid()"))
    other = Database(url, ConnectionOptions(), pooled=False)
    other.value(sa.text(f"SELECT pg_terminate_backend({backend}, 5000)"))

    assert database.value(sa.text("SELECT pg_backend_pid()")) != backend


def test_a_permanent_error_is_not_transient_and_shows_no_value(database):
    execute(database, "CREATE TABLE t (id text PRIMARY KEY)", "INSERT INTO t VALUES ('private')")

    with pytest.raises(SweeperError) as raised:
        database.change(sa.text("INSERT INTO t VALUES (:id)"), {"id": "private"})

    assert type(raised.value) is Rejected
    assert "private" not in str(raised.value)


def test_a_read_only_database_takes_no_write_by_any_route(database, url):
    execute(database, "CREATE TABLE t (id integer)", "INSERT INTO t VALUES (1)")
    planning = Database(url, ConnectionOptions(read_only=True), pooled=False)

    with pytest.raises(SweeperError, match="a plan tried to write"):
        planning.change(sa.text("DELETE FROM t"))
    with pytest.raises(SweeperError, match=r"read-?only"):
        planning.rows(sa.text("DELETE FROM t RETURNING id"))

    assert database.value(sa.text("SELECT count(*) FROM t")) == 1


def test_a_missing_file_is_not_created(tmp_path):
    database = Database(DatabaseUrl.parse("sqlite:///typo.db", tmp_path), ConnectionOptions())

    with pytest.raises(SweeperError, match="does not exist"):
        database.value(sa.text("SELECT 1"))

    assert not list(tmp_path.iterdir())


def test_a_schema_change_is_rolled_back_with_its_transaction(database):
    with pytest.raises(ZeroDivisionError):
        database.write(lambda c: (sql.execute(c, "CREATE TABLE t (id integer)"), 1 / 0), ddl=True)

    assert database.table_info("t", None) is None


def test_awkward_names_and_composite_keys_select_exactly_their_rows(database):
    execute(
        database,
        'CREATE TABLE "Order" ("a%s" text, "b:c" integer, PRIMARY KEY ("a%s", "b:c"))',
        """INSERT INTO "Order" VALUES ('x', 1), ('x', 2), ('{"y",}', 1), ('{"y",}', 2)""",
    )
    table = Table(database.table_info("Order", None), TableSettings())
    keys = [("x", 2), ('{"y",}', 1)]

    found = database.rows(sa.select(*table.of(table.key)).where(table.among(table.key, keys)))

    assert sorted(map(tuple, found)) == keys


def test_a_column_has_its_default_unless_that_is_null(database):
    columns = "a int DEFAULT 7, b varchar(9) DEFAULT NULL, c int, d text DEFAULT 'NULL'"
    execute(database, f"CREATE TABLE t ({columns}, e int GENERATED ALWAYS AS (a + 1) STORED)")

    defaults = [column.default for column in database.table_info("t", None).columns]

    assert [sql and sql.removesuffix("::text") for sql in defaults] == [
        *("7", None, None, "'NULL'", None)
    ]


@only_postgres
def test_a_column_has_the_default_of_its_domain(database):
    execute(database, "CREATE DOMAIN stamp AS timestamp(3) DEFAULT now()")
    execute(database, "CREATE TABLE t (a stamp, b stamp DEFAULT NULL)")

    assert [column.default for column in database.table_info("t", None).columns] == ["now()", None]

"""The lag of real replicas."""

import os
import signal

import psycopg
import pytest
import sqlalchemy as sa

from sweeper.config.urls import DatabaseUrl
from sweeper.db.database import ConnectionOptions, Database
from sweeper.errors import SweeperError
from tests.support.postgres import Postgres, find_binaries
from tests.support.process import wait_until
from tests.support.standby import standby_of

REPLAYED = sa.text("SELECT replay_lsn FROM pg_stat_replication")
pytestmark = [pytest.mark.slow, pytest.mark.parametrize("url", ["postgresql"], indirect=True)]


def test_a_standby_that_stops_replying_falls_further_behind(database, postgres):
    def lag():
        return database.dialect.replica_lag(database)

    with standby_of(postgres) as standby:
        wait_until(lambda: database.value(REPLAYED))
        with psycopg.connect(standby.url()) as connection:
            (receiver,) = connection.execute("SELECT pid FROM pg_stat_wal_receiver").fetchone()
        os.kill(receiver, signal.SIGSTOP)
        try:
            database.change(sa.text("CREATE TABLE t (id int)"))
            wait_until(lambda: lag() > 1)
        finally:
            os.kill(receiver, signal.SIGCONT)
        wait_until(lambda: lag() < 0.5)


def test_a_logical_consumer_is_no_replica(url):
    with Postgres.started(find_binaries(), wal_level="logical") as server:
        server.execute("CREATE PUBLICATION feed")
        server.execute("SELECT pg_create_logical_replication_slot('feed', 'pgoutput')")
        with psycopg.connect(server.create_database(), autocommit=True) as consumer:
            consumer.execute(
                f"CREATE SUBSCRIPTION feed CONNECTION '{server.url()}' PUBLICATION feed"
                " WITH (create_slot = false)"
            )
        database = Database(
            DatabaseUrl(url.dialect, server.url()), ConnectionOptions(), pooled=False
        )
        wait_until(lambda: database.value(REPLAYED))

        with pytest.raises(SweeperError, match="no replica"):
            database.dialect.replica_lag(database)

"""Run a command in a real process that dies just before one chosen SQL statement."""

import itertools
import multiprocessing
import os
import signal
from pathlib import Path

import sqlalchemy as sa

from tests.support.process import PATIENCE, invoke

# Children fork from one warm server, so that a kill at each of many statements stays quick.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(
    [
        "alembic.command",
        "sqlalchemy.dialects.postgresql",
        "sqlalchemy.dialects.sqlite",
        "sweeper.cli.running",
        "sweeper.db.postgres",
        "sweeper.engine.runner",
        "tests.support.crash",
    ]
)


def kill_at(step, argv, state_name, clock_offset):
    child = processes.Process(target=_run, args=[step, argv, state_name, clock_offset])
    child.start()
    try:
        child.join(PATIENCE)
        assert child.exitcode in (0, -signal.SIGKILL), f"the command ended with {child.exitcode}"
        return child.exitcode != 0
    finally:
        child.kill()


def _run(step, argv, state_name, clock_offset):
    from sweeper.state import clock

    read, steps = clock.read, itertools.count(1)
    clock.read = lambda connection: read(connection) + clock_offset

    def count(connection, *details):
        if _database_name(connection) != state_name and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sa.event.listen(sa.Engine, "before_cursor_execute", count)
    sa.event.listen(sa.Engine, "commit", count)
    invoke(*argv)


def _database_name(connection):
    driver = connection.connection.dbapi_connection
    if connection.dialect.name == "postgresql":
        return driver.info.dbname
    return Path(driver.execute("PRAGMA database_list").fetchone()[2]).name

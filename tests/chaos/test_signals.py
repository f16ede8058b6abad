"""Moments at which a signal or a death is easily mishandled, and which chance seldom hits."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import sqlalchemy as sa

from tests.support import wait_until
from tests.support.process import PATIENCE, need

pytestmark = pytest.mark.layouts("sqlite-shared")

WHILE_A_THREAD_IS_JOINED = """
import signal, threading
from sweeper.worker.signals import shutdown_on_signal

with shutdown_on_signal() as shutdown:
    with threading._shutdown_locks_lock:  # `join` holds this, and a thread needs it to start
        signal.raise_signal(signal.SIGTERM)
    shutdown.wait()
"""


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="threads no longer share that lock")
def test_a_signal_that_comes_while_a_thread_is_joined_does_not_deadlock():
    subprocess.run([sys.executable, "-c", WHILE_A_THREAD_IS_JOINED], check=True, timeout=PATIENCE)


def test_a_containers_first_process_heeds_sigterm_during_start_up(tmp_path):
    unshare = [need("unshare"), "--pid", "--kill-child"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot make a PID namespace")
    # It stands in for the first library that is slow to load.
    (tmp_path / "typer.py").write_text("import time; open('importing', 'w'); time.sleep(600)")

    parent = subprocess.Popen([*unshare, sys.executable, "-m", "sweeper", "worker"], cwd=tmp_path)
    try:
        wait_until((tmp_path / "importing").exists)
        first = int(Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text())
        os.kill(first, signal.SIGTERM)
        assert parent.wait(PATIENCE) == 128 + signal.SIGTERM
    finally:
        parent.kill()


@contextmanager
def dying_once_the_state_is_made():
    @sa.event.listens_for(sa.Engine, "before_cursor_execute")
    def die(connection, cursor, statement, *details):
        if "journal_mode = WAL" in statement:
            os.kill(os.getpid(), signal.SIGKILL)

    yield


def test_a_state_gets_wal_mode_even_if_the_process_that_made_it_was_killed(platform):
    platform.configure("event-drain", sink="lake")
    maker = platform.fork("run", "event-drain", fault=dying_once_the_state_is_made)
    assert maker.wait() == -signal.SIGKILL

    platform.run("event-drain")

    assert platform.state.execute("PRAGMA journal_mode") == [("wal",)]

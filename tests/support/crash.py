"""Run a command in a real process that signals itself at one chosen point.

A point is the moment before anything that could outlive the process: a statement that changes the
user's data, a commit there or in the state, a file's arrival or removal, a call to a hook. So to
die at each point in turn is to die both before and after each of them.
"""

import faulthandler
import itertools
import os
import re
import signal
import sys
import threading
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import sqlalchemy as sa

from tests.support.forking import processes
from tests.support.process import PATIENCE

READING = re.compile(r"\s*(SELECT|PRAGMA|SET|SHOW)\b", re.I)
EFFECTS = {"os.link", "os.rename", "os.remove", "os.rmdir", "socket.connect"}  # audit events


@dataclass(frozen=True)
class Blow:
    """A signal that comes `delay` seconds after a point, which is counted from 1."""

    point: int
    delay: float = 0
    signum: int = signal.SIGKILL

    def strike(self):
        if self.delay:
            threading.Timer(self.delay, os.kill, [os.getpid(), self.signum]).start()
        else:
            os.kill(os.getpid(), self.signum)


class Child:
    """`fault` is a context manager that the command runs in."""

    def __init__(self, argv, log, offset=timedelta(), blow=None, fault=nullcontext):
        self._log = Path(log)
        self._log.touch()
        arguments = [list(map(str, argv)), log, offset, blow, fault]
        self._process = processes.Process(target=_run, args=arguments)
        self._process.start()
        self.pid = self._process.pid

    @property
    def log(self):
        return self._log.read_text()

    @property
    def code(self):
        return self._process.exitcode

    def send_signal(self, signum):
        if self.code is None:
            os.kill(self.pid, signum)

    def wait(self):
        """The exit code. A process that hangs fails the test with the stack of each thread."""
        self._process.join(PATIENCE)
        if self.code is None:
            self.send_signal(signal.SIGABRT)
            self._process.join(PATIENCE)
            raise AssertionError(f"the process did not end:\n{self.log[-20_000:]}")
        return self.code

    def kill(self):
        self._process.kill()
        self._process.join()


def _run(argv, log, offset, blow, fault):
    from sweeper.cli import main
    from sweeper.state import clock

    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    faulthandler.enable()
    read = clock.read
    clock.read = lambda connection: read(connection) + offset
    if blow:
        _arm(blow)
    with fault():
        sys.exit(main(argv))


def _arm(blow):
    points, dirty = itertools.count(1), set()

    def point():
        if next(points) == blow.point:
            blow.strike()

    def before_statement(connection, cursor, statement, *details):
        if not READING.match(statement):
            dirty.add(connection)
            if not _is_of_state(statement):
                point()

    def before_commit(connection):
        if connection in dirty:
            dirty.discard(connection)
            point()

    sa.event.listen(sa.Engine, "before_cursor_execute", before_statement)
    sa.event.listen(sa.Engine, "commit", before_commit)
    sys.addaudithook(lambda event, details: event in EFFECTS and point())


def _is_of_state(statement):
    """The state's statements are many, and only its commits count. Stores hold the markers."""
    return re.search(r"\bsweeper_(?!migrations)", statement)

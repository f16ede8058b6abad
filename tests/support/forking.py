"""Real processes that fork from a server which has imported the sweeper already.

Imports take over a second, which is most of the life of a process in a test.
"""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["tests.support.warm"])


class Fork:
    """`python -m sweeper ...`, with as much of `subprocess.Popen` as tests use."""

    def __init__(self, argv, stdout, stderr, cwd, env):
        self._process = processes.Process(target=_run, args=[argv, stdout, stderr, cwd, env])
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("sweeper", timeout)
        return self.poll()

    def send_signal(self, signum):
        if self.poll() is None:
            with suppress(ProcessLookupError):  # it has ended, and the server is about to say so
                os.kill(self.pid, signum)


def _run(argv, stdout, stderr, cwd, env):
    from sweeper.cli import main

    for descriptor, path in ((1, stdout), (2, stderr)):
        with path.open("a") as file:
            os.dup2(file.fileno(), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.path[:0] = [str(cwd), *filter(None, env.get("PYTHONPATH", "").split(os.pathsep))]
    sys.argv = ["sweeper", *argv]
    sys.exit(main())

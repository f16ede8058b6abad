"""The command line, in this process or as a real one."""

import io
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

from tests.support.forking import Fork

PATIENCE = 30  # seconds; only a failing test waits this long


def wait_until(condition, timeout=PATIENCE):
    """Return the first true value of `condition()`, or fail the test."""
    deadline = time.monotonic() + timeout
    while True:
        began = time.thread_time()
        if value := condition():
            return value
        assert time.monotonic() < deadline, f"still false after {timeout}s: {condition}"
        # A costly condition is asked less often, to leave the processor to what is awaited.
        time.sleep(min(0.02 + 4 * (time.thread_time() - began), 0.25))


def need(program):
    """The path of a program, on PATH or where `.ci/run` installs it. Skips if there is none."""
    places = [
        os.environ["PATH"],
        "/usr/sbin",
        str(Path(__file__).parents[2] / ".tools/servers/bin"),
    ]
    return shutil.which(program, path=os.pathsep.join(places)) or pytest.skip(
        f"{program} is not installed"
    )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@dataclass(frozen=True)
class Result:
    """What a finished command left behind."""

    code: int
    stdout: str
    stderr: str

    @property
    def lines(self):
        """Standard output as one JSON value a line."""
        return [json.loads(line) for line in self.stdout.splitlines()]

    @property
    def json(self):
        """Standard output as a single JSON value."""
        return json.loads(self.stdout)


def invoke(*argv):
    """Run the real command line in this process."""
    from sweeper.cli import main

    with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
        code = main([str(argument) for argument in argv])
    return Result(code, stdout.getvalue(), stderr.getvalue())


class Process:
    """`python -m sweeper ...`, with its output in files so that it can be read at any time.

    It is a `Fork` unless `cold` is set, as it must be to test start-up or imports.
    """

    def __init__(self, argv, folder, env=None, cold=False):
        self._output = Path(tempfile.mkdtemp(prefix="process-", dir=folder))
        argv, env = [str(argument) for argument in argv], os.environ | (env or {})
        out, err = self._output / "out", self._output / "err"
        with out.open("w") as stdout, err.open("w") as stderr:
            if cold or "LD_PRELOAD" in env:  # only a new program loads that library
                command = [sys.executable, "-m", "sweeper", *argv]
                streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
                child = subprocess.Popen(command, cwd=folder, env=env, **streams)
            else:
                child = Fork(argv, out, err, folder, env)
        self.pid, self.poll, self.wait = child.pid, child.poll, child.wait
        self.send_signal = child.send_signal

    @property
    def returncode(self):
        return self.poll()

    @property
    def output(self):
        """Standard output so far."""
        return (self._output / "out").read_text()

    @property
    def log(self):
        """Standard error so far."""
        return (self._output / "err").read_text()

    def result(self, timeout=PATIENCE):
        """Wait for the process to end by itself."""
        return Result(self.wait(timeout), self.output, self.log)

    def stop(self, signum=signal.SIGTERM):
        self.send_signal(signum)
        return self.result()

    def kill(self):
        self.send_signal(signal.SIGKILL)


class Worker(Process):
    """A `sweeper worker` that listens at `url`."""

    def __init__(self, argv, folder, env=None, cold=False):
        address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}"
        super().__init__([*argv, "--listen", address], folder, env, cold)

    def get(self, path):
        # It is plain HTTP, and loading certificates would cost more than the request.
        return httpx.get(self.url + path, trust_env=False, timeout=PATIENCE, verify=False)

    def is_healthy(self):
        assert self.poll() is None, f"the worker exited with {self.returncode}:\n{self.log}"
        try:
            return self.get("/healthz").is_success
        except httpx.TransportError:
            return False

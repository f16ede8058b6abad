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

PATIENCE = 30  # seconds; only a failing test waits this long


def wait_until(condition, timeout=PATIENCE):
    """Return the first true value of `condition()`, or fail the test."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout}s: {condition}"
        time.sleep(0.02)
    return value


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


class Process(subprocess.Popen):
    """`python -m sweeper ...`, with its output in files so that it can be read at any time."""

    def __init__(self, argv, folder, env=None):
        self._output = Path(tempfile.mkdtemp(prefix="process-", dir=folder))
        with (self._output / "out").open("w") as out, (self._output / "err").open("w") as err:
            super().__init__(
                [sys.executable, "-m", "sweeper", *map(str, argv)],
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                cwd=folder,
                env=os.environ | (env or {}),
            )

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


class Worker(Process):
    """A `sweeper worker` that listens at `url`."""

    def __init__(self, argv, folder, env=None):
        address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}"
        super().__init__([*argv, "--listen", address], folder, env)

    def get(self, path):
        return httpx.get(self.url + path, trust_env=False, timeout=PATIENCE)

    def is_healthy(self):
        assert self.poll() is None, f"the worker exited with {self.returncode}:\n{self.log}"
        try:
            return self.get("/healthz").is_success
        except httpx.TransportError:
            return False

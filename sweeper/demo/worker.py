"""The real worker as a child process, followed through its log as an operator would."""

import json
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from sweeper.errors import SweeperError

_SECONDS_TO_STOP = 30


class ChildWorker:
    """A running `sweeper worker`."""

    def __init__(self, process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
        self._process = process
        self._log = log
        self._unfinished_line = b""
        self._finishing = False

    @property
    def has_exited(self) -> bool:
        return self._process.poll() is not None

    def finish(self) -> None:
        """Have it start no more passes, and exit once those under way have ended."""
        self._finishing = True
        self._process.send_signal(signal.SIGUSR1)

    def new_passes(self) -> list[dict[str, Any]]:
        """The passes that it has logged since the last call. Raises if it has died."""
        code = self._process.poll()
        if code is not None and (code or not self._finishing):
            last_line = Path(self._log.name).read_text().strip().rpartition("\n")[2]
            raise SweeperError(f"the worker exited with {code}: {last_line}")
        *lines, self._unfinished_line = (self._unfinished_line + self._log.read()).split(b"\n")
        events = [json.loads(line) for line in lines if line.startswith(b"{")]
        return [event for event in events if event["event"] == "pass.finished"]


@contextmanager
def start(config: Path, address: str) -> Iterator[ChildWorker]:
    path = config.with_name("worker.log")
    with path.open("wb") as output, path.open("rb") as log:
        # In a session of its own, Ctrl-C reaches only the demo, which then stops it in order.
        process = subprocess.Popen(
            command(config, "worker", "--listen", address),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            yield ChildWorker(process, log)
        finally:
            _stop(process)


def command(config: Path, *arguments: str) -> list[str]:
    return [sys.executable, "-m", "sweeper", "-c", str(config), *arguments]


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(_SECONDS_TO_STOP)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
        raise SweeperError("the worker did not stop when asked, and was killed") from None

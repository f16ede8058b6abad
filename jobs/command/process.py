"""The worker's side of a running command: it instructs the supervisor and collects the output."""

import json
import os
import selectors
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from sweeper import Tail

_POLL = 0.1
_KEPT = 4000  # characters of output
_CHUNK = 1 << 20  # all that a pipe can hold


class Process:
    """A command under its supervisor. `facts` holds what the supervisor has said."""

    def __init__(
        self,
        command: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        grace: float,
        lease_ends: Callable[[], float],
    ) -> None:
        self.output = Tail(_KEPT)
        self.facts: dict[str, Any] = {}
        self._lease_ends = lease_ends
        self._stop = False
        self._orders = {"command": command, "cwd": str(cwd), "env": dict(env), "grace": grace}
        self._supervisor = subprocess.Popen(
            [sys.executable, "-I", "-S", Path(__file__).with_name("supervisor.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,  # so that Ctrl-C, or a kill of our group, leaves it to its job
        )
        # On its own thread, so that a slow read of the state does not look like a lost lease.
        self._thread = threading.Thread(target=self._attend, daemon=True)
        self._thread.start()

    def wait(self, timeout: float | None = _POLL) -> bool:
        """Return whether all of the command's processes have ended."""
        self._thread.join(timeout)
        return not self._thread.is_alive()

    def stop(self) -> None:
        """Send SIGTERM, and after the grace SIGKILL. Return once all have ended."""
        self._stop = True
        self.wait(None)

    def _attend(self) -> None:
        with suppress(BrokenPipeError), self._supervisor as supervisor:
            assert supervisor.stdout and supervisor.stderr
            os.set_blocking(supervisor.stderr.fileno(), False)
            self._tell({**self._orders, **self._news()})
            said = self._listen(supervisor.stdout.fileno(), supervisor.stderr.fileno())
            for line in said.splitlines():
                self.facts |= json.loads(line)
            if "pid" in self.facts and "exit_code" not in self.facts:  # the supervisor was killed
                with suppress(OSError):
                    os.killpg(self.facts["pid"], signal.SIGKILL)

    def _listen(self, supervisor: int, command: int) -> bytes:
        """Read the output until the supervisor ends, and return what the supervisor said."""
        said, told = b"", dict[str, Any]()
        with selectors.DefaultSelector() as selector:
            selector.register(supervisor, selectors.EVENT_READ)
            selector.register(command, selectors.EVENT_READ)
            while supervisor in selector.get_map():
                if (news := self._news()) != told:
                    self._tell(told := news)
                for key, _ in selector.select(_POLL):
                    if not (chunk := os.read(key.fd, _CHUNK)):
                        selector.unregister(key.fd)
                    elif key.fd == command:
                        self.output.add(chunk)
                    else:
                        said += chunk
        with suppress(BlockingIOError):
            self.output.add(os.read(command, _CHUNK))
        return said

    def _news(self) -> dict[str, Any]:
        return {"lease_ends": self._lease_ends(), "stop": self._stop}

    def _tell(self, orders: Mapping[str, object]) -> None:
        assert self._supervisor.stdin
        with suppress(BrokenPipeError):  # it has just ended
            self._supervisor.stdin.write(json.dumps(orders).encode() + b"\n")
            self._supervisor.stdin.flush()

"""A program that runs one command, and ends all of its processes when the worker no longer can.

It is a process of its own so that it outlives a worker that is killed or frozen. It imports only
the standard library. Each line of its input and output is a JSON object:

- first in: `command`, `cwd`, `env`, `grace` and `lease_ends`, by the monotonic clock;
- then in, as they change: `lease_ends`, and `stop` to begin the grace;
- out: `pid` or `error`, and at the end `exit_code`, `lapsed` and `left_running`.

The command's own output goes to this program's standard error.
"""

import json
import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

_POLL = 0.05
# Seconds for which what a command leaves behind may finish, such as the end of a pipeline.
_LINGER = 2
_PR_SET_CHILD_SUBREAPER = 36


class Family:
    """A command's process group, and on Linux all of its descendants too."""

    def __init__(self, orders: dict[str, Any]) -> None:
        if sys.platform == "linux":  # orphans become our children, so that none gets away
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self.exit_code: int | None = None
        self._leader = subprocess.Popen(
            orders["command"],
            cwd=orders["cwd"],
            env=orders["env"],
            stdin=subprocess.DEVNULL,
            stdout=sys.stderr,
            process_group=0,
        )
        self.pid = self._leader.pid

    def lives(self) -> bool:
        """Reap those that have ended, and say whether any is left."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.pid:
                    self.exit_code = self._leader.returncode = os.waitstatus_to_exitcode(ended[1])
            return True
        with suppress(OSError):
            os.killpg(self.pid, 0)
            return True
        return False

    def send(self, number: int) -> None:
        strays = self._outside_the_group()
        with suppress(OSError):
            os.killpg(self.pid, number)
        for pid in strays:
            with suppress(OSError):
                os.kill(pid, number)

    def _outside_the_group(self) -> list[int]:
        children, groups = defaultdict(list), {}
        for path in Path("/proc").glob("[0-9]*"):
            with suppress(OSError, ValueError):
                _, parent, group, *_ = (path / "stat").read_bytes().rpartition(b")")[2].split()
                children[int(parent)].append(int(path.name))
                groups[int(path.name)] = int(group)
        descendants = children.pop(os.getpid(), [])
        for pid in descendants:
            descendants += children.pop(pid, [])
        return [pid for pid in descendants if groups[pid] != self.pid]


def main() -> None:
    # A service manager may signal every process at once. The worker then says when to stop.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    orders = json.loads(sys.stdin.readline())
    if time.monotonic() >= orders["lease_ends"]:
        _say(lapsed=True)
        return
    try:
        family = Family(orders)
    except OSError as error:
        _say(error=f"{error.filename or orders['command'][0]}: {error.strerror}")
        return
    _say(pid=family.pid)
    threading.Thread(target=_listen, args=[orders], daemon=True).start()
    _supervise(family, orders)


def _listen(orders: dict[str, Any]) -> None:
    for line in sys.stdin:
        orders.update(json.loads(line))
    orders["lease_ends"] = -math.inf  # the worker is gone


def _supervise(family: Family, orders: dict[str, Any]) -> None:
    def wait(seconds: float, until: Callable[[], object] = lambda: False) -> None:
        end = time.monotonic() + seconds
        while family.lives() and not until() and time.monotonic() < min(end, orders["lease_ends"]):
            time.sleep(_POLL)

    wait(math.inf, until=lambda: orders.get("stop") or family.exit_code is not None)
    lapsed = family.exit_code is None and not orders.get("stop")
    wait(_LINGER, until=lambda: orders.get("stop"))
    left_running = family.exit_code is not None and family.lives()
    if family.lives() and time.monotonic() < orders["lease_ends"]:
        family.send(signal.SIGTERM)
        wait(orders["grace"])
    while family.lives():
        family.send(signal.SIGKILL)
        time.sleep(_POLL)
    _say(exit_code=family.exit_code, lapsed=lapsed, left_running=left_running)


def _say(**facts: object) -> None:
    with suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), json.dumps(facts).encode() + b"\n")


if __name__ == "__main__":
    main()
    os._exit(0)  # a normal exit would wait for the lock of the thread that reads the input

"""For testing a kind: real passes on a temporary state, with a clock to move and no waiting."""

import threading
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from sweeper.config.file import ConfigFile
from sweeper.config.state import StateSettings
from sweeper.config.urls import DatabaseUrl
from sweeper.engine.requests import Request
from sweeper.engine.runner import Runner
from sweeper.loader import choose, load_jobs
from sweeper.state import clock
from sweeper.state.database import State
from sweeper.state.runs import Run

__all__ = ["Bench", "Run"]


class Bench(ExitStack):
    """Runs the jobs of a config file, on the databases that it names. Use it in a `with`.

    The file's own `[state]` is left alone, and no notification is sent.
    """

    def __init__(self, config: Path) -> None:
        super().__init__()
        self._jobs = load_jobs(ConfigFile(config))
        self._offset = timedelta()
        folder = Path(self.enter_context(TemporaryDirectory(prefix="sweeper-")))
        state = State(StateSettings(DatabaseUrl.parse("sqlite:///state.db", folder)))
        self._runner = Runner(self.enter_context(closing(state)), _NoWaiting())

    def now(self) -> datetime:
        """The time as passes see it."""
        return datetime.now(UTC) + self._offset

    def advance(self, duration: timedelta) -> None:
        """Move the clock forward."""
        self._offset += duration

    def run(
        self, job: str, *, plan: bool = False, scope: str | None = None, tenant: str | None = None
    ) -> Run:
        """One pass, as by `sweeper run`."""
        (chosen,) = choose(self._jobs, [job], scope, tenant)
        request = Request(trigger="manual", actor="test", plan=plan, scope=scope, tenant=tenant)
        with patch.object(clock, "read", lambda connection: self.now()):
            (finished,) = self._runner.run_by_hand(chosen, request, wait=False, until_done=False)
        return finished.run


class _NoWaiting(threading.Event):
    """A shutdown event that never blocks. Passes sleep by waiting on it, so they do not sleep."""

    def wait(self, timeout: float | None = None) -> bool:
        return self.is_set()

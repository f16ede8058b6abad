"""The session that every operation takes."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

from sweeper.config.file import ConfigFile
from sweeper.errors import NotFound, suggest
from sweeper.state import jobs
from sweeper.state.database import State, Tx


@dataclass(frozen=True)
class Session:
    """Who is acting, through which interface, and on which config and state."""

    file: ConfigFile
    state: State
    actor: str
    interface: Literal["command", "api"]
    warn: Callable[[str], None]  # reports a problem that does not fail the operation

    @classmethod
    @contextmanager
    def open(cls, config: Path, actor: str, warn: Callable[[str], None]) -> Iterator["Session"]:
        """A command's session. It does not connect yet, so the state need not exist."""
        file = ConfigFile(config)
        with closing(State(file.state())) as state:
            yield cls(file, state, actor, "command", warn)

    def require_state(self) -> None:
        """Raise unless the state exists, and bring its tables up to date."""
        self.state.prepare(create=False)

    def now(self) -> datetime:
        """The time by the state's clock."""
        with self.state.read() as tx:
            return tx.now

    def require_job(self, job: str | None) -> None:
        """Raise if `job` is given and unknown."""
        with self.state.read() as tx:
            self._check_job(tx, job)

    @contextmanager
    def read(self, job: str | None = None) -> Iterator[Tx]:
        """A read transaction. It raises if `job` is given and unknown."""
        with self.state.read() as tx:
            self._check_job(tx, job)
            yield tx

    @contextmanager
    def write(self, job: str | None = None) -> Iterator[Tx]:
        """A write transaction. It raises if `job` is given and unknown."""
        with self.state.write() as tx:
            self._check_job(tx, job)
            yield tx

    def _check_job(self, tx: Tx, name: str | None) -> None:
        """A misspelt name must not look like a job with nothing to show, or a pause that worked."""
        if name is None:
            return
        known = {*jobs.names(tx), *self.file.names("jobs")}
        if name not in known:
            raise NotFound(f"there is no job {name!r}{suggest(name, known)}")

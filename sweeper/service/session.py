"""The session that every operation takes."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from sweeper.config.api import ROLES, Role
from sweeper.config.file import ConfigFile
from sweeper.errors import Conflict, NotFound, SweeperError, abridged, suggest
from sweeper.ids import ulid
from sweeper.redaction import redact
from sweeper.state import actions, jobs
from sweeper.state.database import State, Tx

if TYPE_CHECKING:
    from sweeper.engine.job import Job

_LONGEST_ACTION = 1500


class Forbidden(SweeperError):
    """The session's role does not allow this."""


class Repeated(Conflict):
    """An action with the session's `key` has been done already."""


@dataclass(frozen=True)
class Session:
    """Who is acting, through which interface, and on which config and state."""

    file: ConfigFile
    state: State
    actor: str
    interface: Literal["command", "api", "console"]
    warn: Callable[[str], None]  # reports a problem that does not fail the operation
    role: Role = "operator"  # a command's, since whoever can run one can write to the state
    key: str | None = None  # an action is done once for each key
    loaded: Mapping[str, "Job"] | None = None  # the file's jobs, where a worker has them already

    @classmethod
    @contextmanager
    def open(cls, config: Path, actor: str, warn: Callable[[str], None]) -> Iterator["Session"]:
        """A command's session. It does not connect yet, so the state need not exist."""
        file = ConfigFile(config)
        with closing(State(file.state())) as state:
            yield cls(file, state, actor, "command", warn)

    @property
    def trigger(self) -> str:
        """What a run that it queues records as its trigger."""
        return "trigger" if self.interface == "command" else self.interface

    def jobs(self) -> Mapping[str, "Job"]:
        """The config's jobs."""
        from sweeper.loader import load_jobs  # slow to load, and most commands do without

        return load_jobs(self.file) if self.loaded is None else self.loaded

    def may(self, role: Role) -> bool:
        """Whether it has this role, or one that allows more."""
        return ROLES.index(self.role) >= ROLES.index(role)

    def require(self, role: Role) -> None:
        if not self.may(role):
            raise Forbidden(f"{self.actor} has the role {self.role}, and this needs {role}")

    def record(self, tx: Tx, what: str, job: str | None = None, run_id: str | None = None) -> None:
        """Record the action that `tx` does. A repeat raises, and so undoes the transaction."""
        action = actions.Action(
            id=ulid(tx.now),
            at=tx.now,
            actor=self.actor,
            interface=self.interface,
            what=abridged(redact(what), _LONGEST_ACTION),
            job=job,
            run_id=run_id,
        )
        if not actions.add(tx, action, self.key):
            raise Repeated("this has been done already")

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
    def write(self, job: str | None = None, role: Role = "operator") -> Iterator[Tx]:
        """A write transaction. It raises without the `role`, or if `job` is given and unknown."""
        self.require(role)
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

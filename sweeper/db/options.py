"""The options of a database's connections."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from zoneinfo import ZoneInfo

from sweeper.retry import Retry


class Rank(IntEnum):
    """A transaction's claim on a server's connections. Each has one that no lower rank can take."""

    WORK = 0
    NESTED = 1  # inside another transaction, or a hold's probe
    STATE = 2
    LEASE = 3


@dataclass(frozen=True)
class ConnectionOptions:
    """The timeouts and restrictions of a database's connections."""

    statement_timeout: float = 30
    # Short, because the application's own statements queue up behind one that waits for a lock.
    lock_timeout: float = 2
    # How long a frozen process may sit on the locks of an open transaction.
    idle_timeout: float = 60
    read_only: bool = False
    row_security: bool = False  # whether policies may hide rows; if not, they cause an error
    time_zone: ZoneInfo | None = None  # of the tables whose mapping gives none
    own: bool = False  # the state: it may be created, and its values are typed
    retry: Retry = field(default_factory=Retry)
    job: str | None = None  # whose connections they are
    # Called each second of a wait for a connection. It ends the wait by raising.
    while_waiting: Callable[[], None] = lambda: None
    before_writing: Callable[[], None] = lambda: None  # it refuses the write by raising

"""The options of a database's connections."""

from dataclasses import dataclass, field
from zoneinfo import ZoneInfo

from sweeper.retry import Retry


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

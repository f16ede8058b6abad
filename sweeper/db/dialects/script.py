"""The interface through which the user's own statements run, each committing alone."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import sqlalchemy as sa

from sweeper.db.protocols import DatabaseLike


class Script(ABC):
    """Runs statements in one session, outside any transaction. Its connection is discarded after.

    `check` is called often while a statement runs. If it raises, the statement is stopped.
    """

    def __init__(
        self,
        database: DatabaseLike,
        db: sa.Connection,
        lock_timeout: float,
        check: Callable[[], None],
    ) -> None:
        self.database = database
        self.db = db
        self.lock_timeout = lock_timeout
        self.check = check

    @abstractmethod
    def start(self) -> None:
        """Give the session the database's timeouts and schema."""

    @abstractmethod
    def run(self, statement: str) -> int:
        """Run one statement as it is written, commit, and count the rows that it changed.

        It is never repeated. After an error, the script is of no more use.
        """

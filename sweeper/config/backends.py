"""The sorts of database that a URL may name. Each has a dialect in `sweeper.db.dialects`."""

from collections.abc import Callable
from typing import NamedTuple

from sweeper.config import libpq


class Backend(NamedTuple):
    """What reading a config needs to know of a sort of database."""

    name: str  # in URLs, in stored data such as an archive's header, and to SQLAlchemy
    title: str  # in messages
    has_schemas: bool
    # For a server, it gives the address and the password in what follows a URL's `://`.
    parse: Callable[[str], tuple[str, str | None]] | None = None

    @property
    def is_file(self) -> bool:
        """Whether a database is a file on this host, and not on a server."""
        return self.parse is None


SQLITE = Backend("sqlite", "SQLite", has_schemas=False)
POSTGRESQL = Backend("postgresql", "PostgreSQL", has_schemas=True, parse=libpq.parse)

BY_SCHEME = {"sqlite": SQLITE} | dict.fromkeys(["postgresql", "postgres", "postgis"], POSTGRESQL)

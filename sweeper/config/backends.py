"""The sorts of database that a URL may name. Each has a dialect in `sweeper.db.dialects`."""

from typing import NamedTuple


class Backend(NamedTuple):
    """What reading a config needs to know of a sort of database."""

    name: str  # in URLs, in stored data such as an archive's header, and to SQLAlchemy
    title: str  # in messages
    is_file: bool  # whether a database is a file on this host, and not on a server
    has_schemas: bool


SQLITE = Backend("sqlite", "SQLite", is_file=True, has_schemas=False)
POSTGRESQL = Backend("postgresql", "PostgreSQL", is_file=False, has_schemas=True)

BY_SCHEME = {"sqlite": SQLITE} | dict.fromkeys(["postgresql", "postgres", "postgis"], POSTGRESQL)

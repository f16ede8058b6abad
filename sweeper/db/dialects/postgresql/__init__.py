"""PostgreSQL."""

from sweeper.db.dialects.postgresql.catalog import PostgresCatalog
from sweeper.db.dialects.postgresql.connections import PostgresConnections


class Postgres(PostgresConnections, PostgresCatalog):
    """A PostgreSQL server, reached directly or through PgBouncer."""

    schemes = ("postgresql", "postgres")


DIALECT = Postgres()

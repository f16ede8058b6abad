"""PostgreSQL."""

from sweeper.config.backends import POSTGRESQL
from sweeper.db.dialects.postgresql.catalog import PostgresCatalog
from sweeper.db.dialects.postgresql.connections import PostgresConnections
from sweeper.db.dialects.postgresql.maintenance import PostgresMaintenance
from sweeper.db.dialects.postgresql.partitions import PostgresPartitions
from sweeper.db.dialects.postgresql.relations import PostgresRelations
from sweeper.db.dialects.postgresql.rights import PostgresRights
from sweeper.db.dialects.postgresql.rows import PostgresRows
from sweeper.db.dialects.postgresql.schema_editor import PostgresSchemaEditor
from sweeper.db.dialects.postgresql.server import PostgresServer
from sweeper.db.dialects.postgresql.side_effects import PostgresSideEffects
from sweeper.db.dialects.postgresql.space import PostgresStorage
from sweeper.db.dialects.postgresql.syntax import SYNTAX
from sweeper.db.dialects.postgresql.traces import PostgresTraces
from sweeper.db.dialects.postgresql.values import PostgresValues
from sweeper.db.dialects.script import Script


class Postgres(
    PostgresConnections,
    PostgresCatalog,
    PostgresRelations,
    PostgresMaintenance,
    PostgresPartitions,
    PostgresRights,
    PostgresValues,
    PostgresRows,
    PostgresSideEffects,
    PostgresServer,
):
    """A PostgreSQL server, reached directly or through PgBouncer."""

    backend = POSTGRESQL
    file_suffixes = ()
    syntax = SYNTAX
    storage = PostgresStorage()
    traces = PostgresTraces()
    schema_editor = PostgresSchemaEditor

    @property
    def script(self) -> type[Script]:
        from sweeper.db.dialects.postgresql.script import PostgresScript  # it imports the driver

        return PostgresScript


DIALECT = Postgres()

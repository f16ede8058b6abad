"""A database as tests see it: logical names and Python values, whatever the layout."""

import json
import re
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from tests.support.layouts import TABLES, Layout

PLACEHOLDER = re.compile(rf"\{{({'|'.join(TABLES)})(?:\.(\w+))?\}}")


@dataclass(frozen=True)
class Raw:
    """A value to store exactly as given, such as JSON text that does not parse."""

    value: Any


def open_engine(url, pooled=True):
    if url.startswith("postgresql:"):
        url = url.replace("postgresql:", "postgresql+psycopg:", 1)
        pool = sa.QueuePool if pooled else sa.NullPool
        return sa.create_engine(url, poolclass=pool, use_native_hstore=False)
    # No pool: a test that copies or removes a file must find it closed.
    engine = sa.create_engine(url, poolclass=sa.NullPool, connect_args={"timeout": 30})
    sa.event.listen(engine, "connect", lambda raw, _: raw.execute("PRAGMA synchronous = OFF"))
    return engine


@dataclass(frozen=True)
class Database:
    """The directory, a store or the state.

    Datetimes and JSON values are stored as the layout holds them; `Raw` stores anything else.
    Both are read back as Python values. A scope's view of a shared store fills in and filters
    by `scope_id` in every table that has one.
    """

    url: str
    engine: sa.Engine = field(repr=False)
    layout: Layout = field(repr=False)
    scope_id: str | None = None
    schema: str | None = None

    @property
    def path(self):
        """A SQLite database's file."""
        return Path(self.engine.url.database)

    def exists(self):
        """Whether the file, the schema or the server's database is there."""
        if self.engine.name == "sqlite":
            return self.path.exists()
        try:
            return self.execute("SELECT current_schema()") != [(None,)]
        except sa.exc.OperationalError as error:
            assert "does not exist" in str(error)
            return False

    def corrupt(self):
        """Make a scope's own store unusable, though it is still there."""
        if self.engine.name == "sqlite":
            self.path.write_bytes(b"not a database" * 100)
            return
        for table in ("outbox", "schedule_state", "machine_snapshots"):
            self.execute(f"DROP TABLE {{{table}}}; CREATE TABLE {{{table}}} (junk text)")

    def in_schema(self, schema):
        """This database with one schema alone in sight, so that tests need not qualify names."""
        engine = self.engine.execution_options()
        enter = f'SET LOCAL search_path = "{schema}"'
        sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql(enter))
        return replace(self, engine=engine, schema=schema)

    def read_only_url(self):
        """The URL of a PostgreSQL database for a new role that may only read."""
        role = f"reader_{uuid.uuid4().hex}"
        self.execute(f"CREATE ROLE {role} LOGIN IN ROLE pg_read_all_data")
        return str(sa.make_url(self.url).set(username=role))

    def seen_by(self, scope_id):
        return replace(self, scope_id=scope_id)

    def insert(self, table, *rows, **row):
        """Insert dicts, or one row given as keywords."""
        rows = [self._own(table) | each for each in (rows or ([row] if row else []))]
        names = list({name: None for each in rows for name in each})
        values = [self._encode(table, {name: each.get(name) for name in names}) for each in rows]
        if values:
            with self.engine.begin() as connection:
                connection.execute(self._table(table, names).insert(), values)

    def rows(self, table, **where):
        """Matching rows as dicts, ordered by their first column."""
        query = sa.select(sa.text("*")).select_from(self._table(table)).order_by(sa.text("1"))
        with self.engine.connect() as connection:
            found = connection.execute(query.where(*self._match(table, where))).mappings()
            return [self._decode(table, row) for row in found]

    def values(self, table, column, **where):
        """One column of the matching rows."""
        return [row[column] for row in self.rows(table, **where)]

    def update(self, table, values, **where):
        statement = self._table(table, values).update().values(self._encode(table, values))
        with self.engine.begin() as connection:
            connection.execute(statement.where(*self._match(table, where)))

    def delete(self, table, **where):
        with self.engine.begin() as connection:
            connection.execute(self._table(table).delete().where(*self._match(table, where)))

    def execute(self, statement, **parameters):
        """Run SQL with `{outbox}`, `{outbox.id}` and `:parameters`; return its rows as tuples."""
        with self.transaction() as execute:
            return execute(statement, **parameters)

    @contextmanager
    def transaction(self):
        """Yield an `execute` whose statements share one connection and commit together."""

        def execute(statement, **parameters):
            result = connection.execute(sa.text(self.sql(statement)), parameters)
            return [tuple(row) for row in result] if result.returns_rows else []

        with self.engine.begin() as connection:
            yield execute

    def sql(self, statement):
        """Put quoted, real names in the place of `{table}` and `{table.column}`."""

        def real_name(match):
            table, column = match.groups()
            return f'"{self.layout.column(table, column) if column else self.layout.table(table)}"'

        return PLACEHOLDER.sub(real_name, statement)

    def create(self, tables):
        with self.transaction() as execute:
            for table in tables:
                execute(self.layout.create_table(table))

    def primary_key(self, table):
        key = sa.inspect(self.engine).get_pk_constraint(self.layout.table(table))
        return [self._logical(table, name) for name in key["constrained_columns"]]

    def _table(self, table, columns=()):
        real_columns = (sa.column(self.layout.column(table, name)) for name in columns)
        return sa.table(self.layout.table(table), *real_columns)

    def _own(self, table):
        scoped = self.scope_id is not None and "scope_id" in self.layout.columns(table)
        return {"scope_id": self.scope_id} if scoped and self.layout.shared else {}

    def _match(self, table, where):
        values = self._encode(table, self._own(table) | where)
        return [sa.column(name) == value for name, value in values.items()]

    def _logical(self, table, name):
        return name.removeprefix(self.layout.column(table, ""))

    def _encode(self, table, row):
        def encode(kind, value):
            if isinstance(value, Raw):
                return value.value
            if value is not None and kind == "json":
                return json.dumps(value)
            if isinstance(value, datetime) and self.layout.dialect == "sqlite":
                return value.astimezone(UTC).isoformat(timespec="milliseconds")[:-6] + "Z"
            return value

        kinds = self.layout.columns(table)
        return {self.layout.column(table, k): encode(kinds.get(k), v) for k, v in row.items()}

    def _decode(self, table, row):
        def decode(kind, value):
            if self.layout.dialect == "sqlite" and kind in ("time", "json"):
                with suppress(TypeError, ValueError, RecursionError):  # unreadable: as stored
                    return datetime.fromisoformat(value) if kind == "time" else json.loads(value)
            return value

        kinds = self.layout.columns(table)
        logical = {self._logical(table, name): value for name, value in row.items()}
        return {name: decode(kinds.get(name), value) for name, value in logical.items()}

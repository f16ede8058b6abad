"""The platform's tables by their logical names, and the ways of laying them out."""

from dataclasses import dataclass
from typing import Literal


def _columns(spec):
    """'a b:time' -> {'a': 'text', 'b': 'time'}"""
    return {name: kind or "text" for name, _, kind in (c.partition(":") for c in spec.split())}


DIRECTORY_TABLES = {
    "scopes": _columns(
        "scope_id status tenant_id kind vertical vertical_version_id provisioned_version_id"
        " serving_ref forked_from expires_at:time archived_at:time migration_failed_version"
    ),
    "verticals": _columns("slug serving_ref serving_version_id"),
    "tenants": _columns("tenant_id status deleting_at:time"),
}
STORE_TABLES = {
    "outbox": _columns(
        "id type schema_version:integer occurred_at:time tenant_id scope_id actor:json entity_type"
        " entity_id pii_class payload:json drained_at:time subject_id authorization:json"
        " impersonation:json operation version caused_by invocation_id"
    ),
    "schedule_state": _columns("schedule_op last_run_at:time last_status"),  # the old shape
    "machine_snapshots": _columns("run_id status updated_at:time machine_key scope_id"),
    "standing": _columns("run"),
    "run_machines": _columns("key"),
    "hook_log": _columns("id:integer at:time"),
}
TABLES = DIRECTORY_TABLES | STORE_TABLES

TYPES = {
    "sqlite": {"text": "TEXT", "integer": "INTEGER", "time": "TEXT", "json": "TEXT"},
    "postgresql": {"text": "text", "integer": "bigint", "time": "timestamptz", "json": "jsonb"},
}


@dataclass(frozen=True)
class Layout:
    name: str
    dialect: Literal["sqlite", "postgresql"]
    shared: bool  # one store for all scopes, in the directory's database
    renamed: bool = False
    schemas: bool = False  # each scope's store is a schema of the directory's database

    def table(self, table):
        """The real name of a table. Those that a test makes itself keep theirs."""
        return f"app_{table}" if self.renamed and table in TABLES else table

    def column(self, table, column):
        return f"its_{column}" if self.renamed and table in TABLES else column

    def columns(self, table):
        """Each logical column with its kind of value."""
        if table == "schedule_state" and self.shared:
            return {"scope_id": "text"} | TABLES[table]
        return TABLES.get(table, {})

    def create_table(self, table):
        """DDL in logical names, for `Database.execute`. A table's first column is its key."""
        columns, types = self.columns(table), TYPES[self.dialect]
        key = list(columns)[: 2 if table == "schedule_state" and self.shared else 1]
        definitions = [f"{{{table}.{name}}} {types[kind]}" for name, kind in columns.items()]
        primary_key = ", ".join(f"{{{table}.{name}}}" for name in key)
        return f"CREATE TABLE {{{table}}} ({', '.join(definitions)}, PRIMARY KEY ({primary_key}))"

    def mapping(self, table):
        """The config's `[fleet.tables.<table>]`."""
        columns = [*self.columns(table), *(["kind"] if table == "schedule_state" else [])]
        return {"name": self.table(table), "columns": {c: self.column(table, c) for c in columns}}


LAYOUTS = {
    layout.name: layout
    for layout in [
        Layout("sqlite-files", "sqlite", shared=False),
        Layout("sqlite-shared", "sqlite", shared=True),
        Layout("sqlite-renamed", "sqlite", shared=False, renamed=True),
        Layout("postgres-shared", "postgresql", shared=True),
        Layout("postgres-renamed", "postgresql", shared=True, renamed=True),
        Layout("postgres-schemas", "postgresql", shared=False, schemas=True),
        Layout("postgres-databases", "postgresql", shared=False),
    ]
}


def choose_layouts(*names, **traits):
    chosen = [
        layout
        for layout in (LAYOUTS[name] for name in names or LAYOUTS)
        if all(getattr(layout, trait) == value for trait, value in traits.items())
    ]
    assert chosen, f"no layout matches {names} {traits}"
    return chosen

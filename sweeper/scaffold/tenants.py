"""Notices that each tenant has a schema, and works out the `[fleet]` that covers them all."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from sweeper.db.database import Database
from sweeper.db.dialects.base import SchemaCatalog
from sweeper.db.samples import Sample, snake_case
from sweeper.db.table import Table
from sweeper.db.table_info import quoted
from sweeper.errors import SweeperError
from sweeper.fleet.tables import Tables
from sweeper.toolkit.suggestion import Suggestion

Schemas = dict[str | None, list[str]]  # each with the names of its tables

_MOST_DIRECTORIES = 500
_TENANT_TABLE = re.compile(
    r"(tenant|client|customer|account|org|organi[sz]ation|compan(y|ie)|shop|site|workspace)s?$"
)


@dataclass(frozen=True)
class Tenants:
    """The tenants' schemas, and the `[fleet]` section for them."""

    schemas: list[str]
    fleet: Suggestion


@dataclass(frozen=True)
class _Directory:
    """A column whose values, after `prefix`, are the names of schemas."""

    table: Table
    column: str
    prefix: str
    names: set[str]
    whole: bool  # `names` is all of them, and not a sample


def find(database: Database, schemas: Schemas) -> Tenants | None:
    """The tenants' schemas: those that a table lists, or that have the same tables."""
    catalog = database.dialect.schemas
    if catalog is None:
        return None
    own = {s: set(tables) for s, tables in schemas.items() if s and s != catalog.default}
    if not own:
        return None
    groups: dict[frozenset[str], list[str]] = {}
    for name, tables in own.items():
        groups.setdefault(frozenset(tables), []).append(name)
    largest = max(groups.values(), key=len)
    alike = largest if len(largest) > 1 else []
    others = [quoted(s, table) for s in schemas if s not in alike for table in schemas[s]]
    anywhere = Tables(database, None, None)
    found: list[_Directory] = []
    for name in others[:_MOST_DIRECTORIES]:
        with suppress(SweeperError):  # a table that cannot be read cannot be the directory
            found += _directories(database, anywhere.named(name), set(own), alike, catalog.default)
    if not found and not alike:
        return None
    if not found:
        return Tenants(alike, _from_catalog(database.dialect.title, catalog, schemas, alike))
    best = max(found, key=lambda d: (len(d.names & own.keys()), _is_named_for_tenants(d.table)))
    members = sorted({*alike, *(best.names & own.keys())})
    return Tenants(members, _from_directory(catalog, anywhere, best, members))


def _directories(
    database: Database, table: Table, schemas: set[str], alike: list[str], shared: str
) -> Iterator[_Directory]:
    """The unique columns of which at least half the values name a schema."""
    prefixes = {""}
    if _is_named_for_tenants(table):  # after a prefix, any table's ids would pass for tenants'
        prefixes |= {name[:length] for name in alike[:1] for length in range(len(name))}
        prefixes = {p for p in prefixes if all(name.startswith(p) for name in alike)}
    schema_columns = [c.name for c in table.info.columns if "schema" in c.name.lower()]
    unique = [key[0] for key in table.info.unique_keys if len(key) == 1]
    candidates = dict.fromkeys([*schema_columns, *unique])
    if not candidates:
        return
    sample = Sample(database, table)
    for column in candidates:
        values = [value for value in sample[column] if value is not None]
        if len(set(values)) < len(values):
            continue
        for prefix in sorted(prefixes):
            names = {f"{prefix}{value}" for value in values}
            listed = names & schemas
            of_tenants = listed & set(alike) or (
                column in schema_columns and _is_named_for_tenants(table)
            )
            if listed and of_tenants and len(listed) * 2 >= len(names - {shared}):
                yield _Directory(table, column, prefix, names, sample.whole)


def _is_named_for_tenants(table: Table) -> bool:
    return bool(_TENANT_TABLE.search(snake_case(table.info.name)))


def _from_directory(
    catalog: SchemaCatalog, tables: Tables, directory: _Directory, members: list[str]
) -> Suggestion:
    """A fleet whose directory is the application's table of tenants."""
    table, column = directory.table, directory.column
    fleet = Suggestion("Each tenant has a schema. A job with no `database` covers them all.")
    fleet.note(f"{table}.{column} names the schemas {_abridged(directory.names & set(members))}.")
    unlisted = set(members) - directory.names
    if unlisted and directory.whole:
        fleet.note(f"It does not name {_abridged(unlisted)}, which no job covers.")
    fleet.set("schema", directory.prefix + "{scope_id}")
    schema = quoted(column)
    if directory.prefix:
        schema = f"{_literal(directory.prefix)} || {schema}"
    where, why = f"{schema} <> {_literal(catalog.default)}", "The shared schema is no tenant's."
    if missing := directory.names - {*members, catalog.default}:
        where += f" AND {schema} IN ({catalog.with_tables})"
        why += " A tenant is covered once its schema has tables;"
        why += f" these have none: {_abridged(missing)}."
    fleet.set("where", where, why)
    fleet.set("tables.scopes", {"name": tables.spelling(table), "columns": {"scope_id": column}})
    return fleet


def _from_catalog(
    title: str, catalog: SchemaCatalog, schemas: Schemas, alike: list[str]
) -> Suggestion:
    """A fleet whose directory is the database's own list of schemas."""
    fleet = Suggestion("Each tenant may have a schema. A job with no `database` covers them all.")
    fleet.note(f"The schemas {_abridged(set(alike))} have the same tables.")
    fleet.ask(
        "Is each of these schemas a tenant's? No table seems to list them, so this reads"
        f" {title}'s own list. If one of yours does, name it under `tables.scopes`."
    )
    fleet.set("schema", "{scope_id}")
    own_table = schemas[alike[0]][0]
    others = {s for s in schemas if s and s not in alike and own_table in schemas[s]}
    others.add(catalog.default)
    fleet.set(
        "where",
        f"{catalog.has_table.format(_literal(own_table))}"
        f" AND {catalog.name_column} NOT IN ({', '.join(map(_literal, sorted(others)))})",
    )
    fleet.set(
        "tables.scopes", {"name": catalog.table, "columns": {"scope_id": catalog.name_column}}
    )
    return fleet


def _abridged(names: set[str]) -> str:
    shown = ", ".join(sorted(names)[:3])
    return f"{shown} and {len(names) - 3} more" if len(names) > 3 else shown


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"

"""Finds the platform's tables in a database, under whatever names the config gives them."""

from collections.abc import Mapping
from functools import lru_cache
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from sweeper.config.fleet import FleetSettings, TableSettings, TableSpec
from sweeper.db.database import Database
from sweeper.db.table import Table
from sweeper.db.table_info import TableInfo, quoted, split_name
from sweeper.errors import SweeperError

_UNMAPPED = TableSettings()
_ANY_TABLE = TableSpec("")


class Tables:
    """The tables of one database, or of one schema in it."""

    def __init__(
        self,
        database: Database,
        schema: str | None,
        fleet: FleetSettings | None,
        specs: Mapping[str, TableSpec] | None = None,
    ) -> None:
        self.database = database
        self.schema = schema
        self._mappings = fleet.tables if fleet else {}
        self._specs = specs or {}

    def __getitem__(self, name: str) -> Table:
        return self.get(name)

    def get(self, name: str, mapping: TableSettings | None = None) -> Table:
        """A table that must exist. `mapping` overrides the fleet's."""
        if table := self.find(name, mapping):
            return table
        real = (mapping or self._mapping(name)).name or name
        place = f"the schema {self.schema!r}" if self.schema else self.database.url
        raise SweeperError(f"{place} has no table {real!r}")

    def named(self, name: str, mapping: TableSettings | None = None) -> Table:
        """Any table, by its real name. It need have none of the platform's columns."""
        mapping = mapping or self._mapping(name)
        if mapping.name is None:
            mapping = replace(mapping, name=name, columns={}, values={})
        return self.get("", mapping)

    def optional(self, name: str) -> Table | None:
        """A table that the platform need not have, unless the config names it."""
        return self.get(name) if self._mapping(name).name else self.find(name)

    def find(self, name: str, mapping: TableSettings | None = None) -> Table | None:
        """The table, or None if there is none."""
        mapping = mapping or self._mapping(name)
        if mapping.time_zone is None and (zone := self.database.options.time_zone):
            # A kind may declare that key itself, as text.
            mapping = replace(mapping, time_zone=ZoneInfo(str(zone)))
        info = self.database.table_info(mapping.name or name, self.schema)
        return _table(self._specs.get(name, _ANY_TABLE), info, mapping) if info else None

    def shown(self, table: Table) -> str:
        """A table as reports name it: with its schema only if that is not the default one."""
        return table.info.name if table.info.schema == self.schema else str(table)

    def spelling(self, table: Table) -> str:
        """The plainest name under which `named` finds the table."""
        if self.schema and table.info.schema == self.schema:
            name = table.info.name
            return name if split_name(name) == (None, name) else quoted(name)
        plain = self.database.table_info(str(table), self.schema) == table.info
        return str(table) if plain else table.qualified

    def _mapping(self, name: str) -> TableSettings:
        return self._mappings.get(name, _UNMAPPED)


@lru_cache(maxsize=256)
def _table(spec: TableSpec, info: TableInfo, mapping: TableSettings) -> Table:
    """Stores with equal tables share one `Table`, and so the statements compiled from it."""
    table = Table(info, mapping)
    mapped = [column for column in mapping.columns if column not in spec.added_later]
    table.require(*spec.required, *mapped)
    return table

"""Reads what another migration tool has applied to a store, from that tool's own table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import sqlalchemy as sa

from sweeper import Store, SweeperError

from .names import Version, by_name, dotted

Rows = Sequence[Sequence[Any]]


class Applied(NamedTuple):
    """A migration as the tool recorded it."""

    label: str
    checksum: str | None = None


@dataclass
class Record:
    """What a tool's table says."""

    tool: str
    table: str
    applied: dict[Version, Applied] = field(default_factory=dict)
    floor: Version = ()  # every version up to this one counts as applied
    repeated: dict[str, str | None] = field(default_factory=dict)  # checksums, by description

    def has(self, version: Version) -> bool:
        return version in self.applied or version <= self.floor

    def unfinished(self, label: object, repair: str) -> SweeperError:
        return SweeperError(
            f"{self.table} says that {self.tool} did not finish {label}, so the store may have a"
            f" part of it; finish or undo it by hand, then run `{repair}`"
        )


def _golang_migrate(record: Record, rows: Rows) -> None:
    """It keeps only the latest version, which is -1 once all are undone."""
    for version, dirty in rows:
        if _is_true(dirty):
            raise record.unfinished(version, "migrate force")
        if int(version) >= 0:
            record.floor = (int(version),)
            record.applied[record.floor] = Applied(str(version))


def _dbmate(record: Record, rows: Rows) -> None:
    record.applied = {(int(version),): Applied(str(version)) for (version,) in rows}


def _goose(record: Record, rows: Rows) -> None:
    """A version's latest row counts, as older releases add one to undo it. 0 is no migration."""
    latest = {int(version): _is_true(applied) for _, version, applied in rows}
    record.applied = {(n,): Applied(str(n)) for n, applied in latest.items() if applied and n}


def _flyway(record: Record, rows: Rows) -> None:
    for _, version, description, sort, checksum, success in rows:
        if not _is_true(success):
            raise record.unfinished(version or description, "flyway repair")
        if sort == "SCHEMA":
            continue
        if not version:
            record.repeated[description] = None if sort == "DELETE" else checksum
        elif sort.endswith("BASELINE"):
            record.floor = dotted(version)
        elif sort.startswith(("UNDO", "DELETE")):  # the latter when `repair` found its file gone
            record.applied.pop(dotted(version), None)
        else:
            record.applied[dotted(version)] = Applied(version, checksum)


def _prisma(record: Record, rows: Rows) -> None:
    for name, checksum, finished, rolled_back in rows:
        if rolled_back is not None:
            continue
        if finished is None:
            raise record.unfinished(name, "prisma migrate resolve")
        whole = len(checksum or "") == 64  # early releases dropped zeros from it
        record.applied[by_name(name)] = Applied(name, checksum if whole else None)


class _Tool(NamedTuple):
    table: str
    columns: str  # rows are read in the order of the first
    read: Callable[[Record, Rows], None]


# A table is the first tool's whose columns it has.
TOOLS = {
    "Flyway": _Tool(
        "flyway_schema_history", "installed_rank version description type checksum success", _flyway
    ),
    "Prisma": _Tool(
        "_prisma_migrations", "migration_name checksum finished_at rolled_back_at", _prisma
    ),
    "goose": _Tool("goose_db_version", "id version_id is_applied", _goose),
    "golang-migrate": _Tool("schema_migrations", "version dirty", _golang_migrate),
    "dbmate": _Tool("schema_migrations", "version", _dbmate),
}


def read_record(store: Store, name: str) -> Record | None:
    """What the table of that name says, if the store's own schema has one."""
    found = store.database.table_info(name, store.tables.schema)
    if found is None:
        return None
    on_path = found.schema not in (None, store.tables.schema) and "." not in name
    if on_path and found.schema != store.database.value(sa.select(sa.func.current_schema())):
        return None
    unknown = SweeperError(
        f"{name} is not a table of {', '.join(TOOLS)} as they write it; set `history_table` to the"
        ' right one, or to ""'
    )
    for tool, (_, columns, read) in TOOLS.items():
        if all(map(found.column, columns.split())):
            table = sa.table(found.name, *map(sa.column, columns.split()), schema=found.schema)
            query = sa.select(*(sa.cast(c, sa.Text).label(f"{c.name}_") for c in table.c))
            rows = store.database.rows(query.select_from(table).order_by(*table.c))
            record = Record(tool, name)
            try:
                read(record, rows)
            except (ValueError, TypeError):
                raise unknown from None
            return record
    raise unknown


def _is_true(value: str | None) -> bool:
    return str(value).lower() in ("1", "t", "true")

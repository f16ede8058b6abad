"""The old key and the new, in the table's own names."""

from sweeper import SweeperError, Table, sql

FRESHNESS = "freshness:"


def is_rekeyed(table: Table) -> bool:
    """Told by the real primary key. A table that has neither key is not ours to guess at."""
    key = set(table.info.primary_key) - {table.column("scope_id").name}
    operation = table.column("schedule_op").name
    if key not in ({operation}, {operation, table.column("kind").name}):
        found = ", ".join(table.info.primary_key) or "none"
        raise SweeperError(
            f"the primary key of {table} ({found}) is neither the old nor the new one"
        )
    return len(key) == 2


class Rekeying:
    """The pieces of SQL that both databases need."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.kind_name = table.column("kind").name if "kind" in table else _mapped_kind(table)
        self.kind = sql.quoted(self.kind_name)
        operation = table.column("schedule_op").name
        leading = [name for name in table.info.primary_key if name != operation]
        self.old_key = ", ".join(map(sql.quoted, table.info.primary_key))
        self.new_key = ", ".join(map(sql.quoted, [*leading, self.kind_name, operation]))
        # Not LIKE, which ignores case in SQLite.
        prefix = f"substr(CAST({sql.quoted(operation)} AS text), 1, {len(FRESHNESS)})"
        self.kind_of_row = (
            f"CASE WHEN {prefix} = '{FRESHNESS}' THEN 'freshness' ELSE 'schedule' END"
        )


def _mapped_kind(table: Table) -> str:
    return table.settings.columns.get("kind", "kind")

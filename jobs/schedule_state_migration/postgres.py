"""PostgreSQL changes the table in place, under the connection's lock timeout."""

import sqlalchemy as sa

from sweeper import Table, sql

from .rekeying import Rekeying

_CONSTRAINTS = sa.text("""
SELECT contype, conrelid::regclass::text, conname, pg_get_constraintdef(oid) FROM pg_constraint
WHERE conparentid = 0 AND contype IN ('p', 'f') AND conindid =
    (SELECT indexrelid FROM pg_index WHERE indrelid = to_regclass(:table) AND indisprimary)
""")
_KEY_WIDTH = sa.text(
    "SELECT indnkeyatts FROM pg_index WHERE indrelid = to_regclass(:table) AND indisprimary"
)


def lock(connection: sa.Connection, table: Table) -> None:
    sql.execute(connection, f"LOCK TABLE {table.qualified} IN ACCESS EXCLUSIVE MODE")


def key_width(connection: sa.Connection, table: Table) -> int | None:
    width: int | None = connection.scalar(_KEY_WIDTH, {"table": table.qualified})
    return width


def rekey(connection: sa.Connection, change: Rekeying) -> None:
    table, kind = change.table.qualified, change.kind
    constraints = connection.execute(_CONSTRAINTS, {"table": table}).all()
    key = next(sql.quoted(name) for sort, _, name, _ in constraints if sort == "p")
    inbound = [
        (child, sql.quoted(name), rule) for sort, child, name, rule in constraints if sort == "f"
    ]
    statements = [
        *(f"ALTER TABLE {child} DROP CONSTRAINT {name}" for child, name, _ in inbound),
        f"ALTER TABLE {table} ADD COLUMN IF NOT EXISTS {kind} text",
        # Unlike an UPDATE, this fills the column without firing the table's triggers.
        f"ALTER TABLE {table} ALTER COLUMN {kind} TYPE text USING {change.kind_of_row}",
        f"ALTER TABLE {table} DROP CONSTRAINT {key},"
        f" ADD CONSTRAINT {key} PRIMARY KEY ({change.new_key})",
        # Tables that refer to the old key need it to stay unique.
        *([f"ALTER TABLE {table} ADD UNIQUE ({change.old_key})"] if inbound else []),
        *(f"ALTER TABLE {child} ADD CONSTRAINT {name} {rule}" for child, name, rule in inbound),
    ]
    for statement in statements:
        sql.execute(connection, statement)

"""The statements that a pass really sends use the indexes that the manual recommends."""

import re
from contextlib import contextmanager

import pytest
import sqlalchemy as sa

from tests.support import ulid


@contextmanager
def plans_on_the_outbox():
    """Each statement's plan, asked for on its own connection and with its own values."""
    plans = []

    def explain(connection, cursor, statement, values, context, many):
        if re.match(r'(SELECT|UPDATE)\b.*"outbox"', statement, re.S):
            prefix = "EXPLAIN QUERY PLAN" if connection.dialect.name == "sqlite" else "EXPLAIN"
            steps = cursor.execute(f"{prefix} {statement}", values).fetchall()
            plans.append((statement, "\n".join(step[-1] for step in steps)))

    sa.event.listen(sa.Engine, "before_cursor_execute", explain)
    try:
        yield plans
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", explain)


def purpose(statement):
    if "UNION ALL" in statement:
        return "look for any"
    if re.match(r'SELECT \S*"drained_at"', statement):
        return "sample"
    marks = {"UPDATE": "stamp", "substr(": "read", "ORDER BY": "page"}
    return next((name for mark, name in marks.items() if mark in statement), "look for strays")


@pytest.mark.every_layout
@pytest.mark.layouts("sqlite-shared", "sqlite-files", "postgres-shared", "postgres-databases")
def test_a_pass_finds_rows_by_the_pending_index_and_touches_them_by_key(platform, drain):
    scope = platform.add_scope()
    store, columns = scope.store, "scope_id, id" if platform.layout.shared else "id"
    stamped = scope.event(drained_at=platform.now())
    store.insert("outbox", *(stamped | {"id": ulid()} for _ in range(3000)))
    scope.add_events(5)
    store.execute(f"CREATE INDEX outbox_pending ON outbox ({columns}) WHERE drained_at IS NULL")
    store.execute("ANALYZE outbox")
    drain.configure(batch=2)

    with plans_on_the_outbox() as plans:
        assert drain.run().report["shipped"] == 5

    by_key = r"SEARCH outbox USING .*INDEX sqlite_autoindex_outbox_1 \(id=\?|Scan .*outbox_pkey"
    expected = {
        "page": "outbox_pending",
        "look for strays": "outbox_pending",
        "look for any": "outbox_pending",
        "read": by_key,
        "stamp": by_key,
        "sample": "",  # the table's first or last few rows
    }
    assert {purpose(statement) for statement, _ in plans} >= {"page", "read", "stamp"}
    for statement, plan in plans:
        assert re.search(expected[purpose(statement)], plan), f"{statement}\n{plan}"
        assert "TEMP B-TREE" not in plan, f"{statement}\n{plan}"

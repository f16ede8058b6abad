"""The hot statements use their indexes. Each is caught as a real pass sends it, then explained."""

import re
from contextlib import contextmanager
from datetime import timedelta

import pytest
import sqlalchemy as sa

from tests.support.app import App, Reply

# What reads a whole table, or a whole index, whose name follows.
FULL_SCAN = re.compile(r"^SCAN (?:\w+\.)?(\w+)|Seq Scan on (\w+)", re.M)


@contextmanager
def explained():
    """Yields a dict that gains the plan of each statement, taken just before it runs."""
    plans = {}

    def explain(connection, cursor, statement, values, context, many):
        if not re.match(r"\s*(SELECT|UPDATE|DELETE)\b", statement) or "set_config" in statement:
            return
        driver = connection.connection.dbapi_connection
        values = values[0] if many else values
        if connection.dialect.name == "sqlite":
            plan = driver.execute(f"EXPLAIN QUERY PLAN {statement}", values)
        else:
            driver.execute("SET LOCAL enable_seqscan = off")  # the tables are small
            plan = driver.execute(f"EXPLAIN {statement}", values)
        plans[" ".join(statement.split())] = "\n".join(row[-1] for row in plan)

    sa.event.listen(sa.Engine, "before_cursor_execute", explain)
    try:
        yield plans
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", explain)


def plans_of(plans, pattern):
    found = {text: plan for text, plan in plans.items() if re.search(pattern, text)}
    assert found, f"no statement matches {pattern}"
    return found.items()


def seeks(plan):
    """Whether it finds its rows through an index, rather than by reading all of one."""
    return bool(re.search("^SEARCH|Index Cond", plan, re.M))


def scanned(plan):
    return {name for names in FULL_SCAN.findall(plan) for name in names if name}


@pytest.fixture
def reconciled(platform):
    """The plans of two passes in which one scope succeeds and one fails, and of `status`."""
    failing, _ = platform.add_scopes(2, storage=False, vertical_version_id="v2")
    app = platform.enter_context(App())
    app.respond = lambda request: Reply(500) if request.scope_id == failing.id else None
    platform.configure("provision-reconcile", hook={"url": app.url})
    platform.run("provision-reconcile")
    platform.add_scope(storage=False, vertical_version_id="v2")
    with explained() as plans:
        report = platform.run("provision-reconcile").report
        assert platform.sweeper("status").code == 0
    assert (report["reconciled"], report["failed"]) == (1, 1)
    return plans


def test_a_pass_and_status_seek_in_the_tables_of_the_state_that_grow(reconciled):
    for table in ("sweeper_runs", "sweeper_setbacks"):
        for statement, plan in plans_of(
            reconciled, rf"^(SELECT .*?FROM|DELETE FROM|UPDATE) {table}\b"
        ):
            assert seeks(plan) and table not in scanned(plan), f"{statement}\n{plan}"


def test_reconcile_writes_receipts_by_key(reconciled):
    for statement, plan in plans_of(reconciled, r'^UPDATE \S*scopes"'):
        assert seeks(plan) and not scanned(plan), f"{statement}\n{plan}"


def test_retention_pages_and_deletes_through_an_index(platform):
    database = platform.create_database("app")
    sqlite = database.url.startswith("sqlite")
    declared = "text" if sqlite else "timestamptz"
    database.execute(f"CREATE TABLE log (id integer PRIMARY KEY, at {declared}, note text)")
    database.execute("CREATE INDEX by_time ON log (at)")
    times = [platform.now() - timedelta(hours=n) for n in range(1000)]
    database.insert("log", *({"id": n, "at": at.isoformat()} for n, at in enumerate(times)))
    if not sqlite:
        database.execute("ANALYZE log")
    table = {"database": database.url, "table": "log", "age_column": "at"}
    platform.configure("retention", **table, retain="30d", mode="on", batch=10, batch_pause="0s")

    with explained() as plans:
        assert platform.run("retention").report["deleted"] == 280

    for _, plan in plans_of(plans, r'FROM \S*log" WHERE .* ORDER BY'):
        assert "by_time" in plan and seeks(plan), plan
        assert not re.search(r"TEMP B-TREE FOR ORDER BY|(?<!Incremental )Sort  \(", plan), plan
    for _, plan in plans_of(plans, r'^DELETE FROM \S*log"'):
        assert re.search("INTEGER PRIMARY KEY|log_pkey|by_time", plan) and seeks(plan), plan

"""Retention with a period for each tenant, beside one period for all."""

from datetime import UTC, datetime, timedelta
from functools import partial

from tests.benchmarks.frame import Comparison, run_sweeper

PERIODS = range(30, 330, 30)  # days
OLD, YOUNG = 5, 5  # rows for each tenant
TIME = {"sqlite": "text", "postgresql": "timestamptz"}


def ten_periods(bench):
    tenants = bench.scaled(100_000)
    for database in bench.databases():
        fill(database, tenants)
        own = {"tenant_retain": {"query": "SELECT id, days FROM orgs"}}
        seconds = bench.medians(
            partial(trial, bench, database, tenants, own),
            partial(trial, bench, database, tenants, {}),
        )
        work = f"retention of {tenants:,} tenants, ten periods, {database.dialect}, beside one"
        yield Comparison(work, *seconds, at_most=2)


def trial(bench, database, tenants, keys):
    """A first pass, which also stores the periods. Both ways delete the same rows."""
    for path in bench.folder.glob("sweeper.db*"):
        path.unlink()
    job = {"database": database.fresh_copy(), "table": "log", "age_column": "at", "mode": "on"}
    job |= {"retain": f"{max(PERIODS)}d", "tenant_column": "org", "max_share": 0.9}
    job |= {"batch": 5000, "batch_pause": "0s", "budget": "1h"}
    usage = run_sweeper(bench.folder, {"jobs": {"retention": job | keys}}, "run", "retention")
    assert database.ask_copy("SELECT count(*) FROM log") == tenants * YOUNG
    return usage.seconds


def fill(database, tenants):
    """A tenant's old rows are past every period, and its young ones are spread over its own."""
    now, periods = datetime.now(UTC), [PERIODS[n % len(PERIODS)] for n in range(tenants)]
    ages = [(max(PERIODS) + 1 + n, org) for n in range(OLD) for org in range(tenants)]
    ages += [(days * n // YOUNG + 3, org) for n in range(YOUNG) for org, days in enumerate(periods)]
    ages.sort(reverse=True)
    rows = (
        (id, f"{now - timedelta(days=age):%Y-%m-%dT%H:%M:%SZ}", f"org-{org}")
        for id, (age, org) in enumerate(ages)
    )
    with database.filling() as connection:
        time = TIME[database.dialect]
        connection.execute(f"CREATE TABLE log (id integer PRIMARY KEY, at {time}, org text)")
        connection.execute("CREATE TABLE orgs (id text PRIMARY KEY, days integer)")
        database.insert(connection, "log", ("id", "at", "org"), rows)
        database.insert(
            connection,
            "orgs",
            ("id", "days"),
            ((f"org-{n}", days) for n, days in enumerate(periods)),
        )
        connection.execute("CREATE INDEX log_by_time ON log (at)")

"""Whether the console's pages stay quick as the history grows."""

import json
import statistics
import sys
import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import tomli_w

from sweeper.ids import ulid
from sweeper.state import tables
from tests.benchmarks.frame import Comparison
from tests.console.site import Client
from tests.support import wait_until
from tests.support.database import open_engine
from tests.support.process import Worker, invoke

TOKEN = "bench-0123456789abcdef"
JOBS = [f"job-{number}" for number in range(10)]
REQUESTS = 15  # of each page, in each trial


def many_runs(bench):
    for dialect in ["sqlite", "postgresql"][: 1 + bool(bench.postgres)]:
        with ExitStack() as stack:
            sizes = bench.scaled(200_000), bench.scaled(2000)
            sites = [serve(bench, dialect, runs, stack) for runs in sizes]
            times = {name: medians(bench, sites, name) for name in sites[0][1]}
        print_times(dialect, times)
        worst = max(times, key=lambda name: times[name][0] / times[name][1])
        work = f"console, {sizes[0]:,} runs beside {sizes[1]:,}, {dialect}"
        totals = map(sum, zip(*times.values(), strict=True))
        yield Comparison(f"{work}: all {len(times)} pages", *totals, at_most=1.5)
        yield Comparison(f"{work}: the page that slows most ({worst})", *times[worst], at_most=1.5)


def print_times(dialect, times):
    for name, (large, small) in times.items():
        print(f"{dialect} {name}: {1000 * large:.0f} ms, {1000 * small:.0f} ms", file=sys.stderr)


def medians(bench, sites, name):
    rounds = [
        [seconds(client, pages[name]) for client, pages in sites]
        for _ in range(REQUESTS * bench.repeats)
    ]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def seconds(client, place):
    started = time.perf_counter()
    client.get(place).raise_for_status()
    return time.perf_counter() - started


def serve(bench, dialect, runs, stack):
    """A worker with this many runs in its state, a client of it, and its pages by name."""
    folder = bench.folder / f"{dialect}-{runs}"
    folder.mkdir()
    state = (
        bench.postgres.create_database()
        if dialect == "postgresql"
        else f"sqlite:///{folder}/state.db"
    )
    config = configure(folder, state)
    blocked = invoke("-c", config, "run", JOBS[0], "--json").json
    approval = invoke("-c", config, "approvals", "--json").json["id"]
    add_history(state, runs)
    worker = Worker(["-c", config, "worker"], folder, cold=True)
    stack.callback(worker.stop)
    wait_until(lambda: worker.is_healthy() and worker.get("/readyz").is_success)
    client = stack.enter_context(Client(f"{worker.url}/ui/"))
    client.press("sign-in", "Sign in", token=TOKEN)
    listed = (
        "runs approvals incidents activity quarantine archives tenants legal-holds erasures audit"
    )
    return client, {name: name for name in listed.split()} | {
        "overview": "",
        "job": f"jobs/{JOBS[1]}",
        "run": f"runs/{blocked['id']}",
        "approval": f"approvals/{approval}",
        "archive": f"jobs/{JOBS[1]}/archive",
        "tenant": "tenants?id=t1",
        "ok runs": "runs?outcome=ok",
        "lost runs": "runs?outcome=lost",
        "a job's audit": f"audit?job={JOBS[1]}",
        "a tenant's audit": "audit?tenant=t1",
    }


def configure(folder, state):
    shop = f"sqlite:///{folder}/shop.db"
    with open_engine(shop, pooled=False).begin() as connection:
        connection.exec_driver_sql("CREATE TABLE t (id integer PRIMARY KEY, org text, at text)")
        connection.exec_driver_sql("INSERT INTO t VALUES (1, 't1', '2001-01-01T00:00:00Z')")
    job = {"kind": "retention", "mode": "on", "database": shop, "table": "t", "age_column": "at"}
    job |= {"retain": "1d", "tenant_column": "org", "archive": "cold", "approval": {"always": True}}
    settings = {
        "state": {"url": state},
        "sinks": {"cold": {"url": "cold"}},
        "api": {"tokens": {"bench": {"token": TOKEN, "role": "operator"}}},
        "jobs": dict.fromkeys(JOBS, job),
    }
    (folder / "sweeper.toml").write_text(tomli_w.dumps(settings))
    return folder / "sweeper.toml"


def add_history(state, count):
    """Each run has a line in the audit. One in three has an object, and one in 23 an action.

    Each tenant has 200 of the runs, since its page adds up all that is its own.
    """
    first = datetime.now(UTC) - timedelta(seconds=count + 60)
    rows = {table: [] for table in (tables.runs, tables.audit, tables.archives, tables.actions)}
    tenants = max(2, count // 200)
    for number in range(count):
        at, job = first + timedelta(seconds=number), JOBS[number % len(JOBS)]
        id, tenant = ulid(at), f"t{number % tenants}"
        rows[tables.runs].append(run(id, job, at))
        line = {"day": f"{at:%F}", "table": "t", "action": "deleted", "exact": True, "rows": 5}
        rows[tables.audit].append(
            line | {"run_id": id, "job": job, "tenant_id": tenant, "scope_id": ""}
        )
        if number % 3 == 0:
            rows[tables.archives].append(archived(id, job, at, tenant))
        if number % 23 == 0:
            action = {"actor": "ci", "interface": "api", "what": f"asked for a pass of {job}"}
            rows[tables.actions].append(action | {"id": id, "at": at, "job": job, "run_id": id})
    with open_engine(state, pooled=False).begin() as connection:
        for table, some in rows.items():
            connection.execute(table.insert(), some)
        if connection.dialect.name == "postgresql":  # as autovacuum would have
            connection.exec_driver_sql("ANALYZE")


def run(id, job, at):
    times = dict.fromkeys(["requested_at", "started_at", "finished_at"], at)
    lists = {name: [] for name in ("errors", "warnings", "notes")}
    facts = {"kind": "retention", "trigger": "schedule", "actor": "worker", "outcome": "ok"}
    facts |= {"more": False, "plan": False, "shard": 0, "shards": 1, "error_count": 0}
    report = {"eligible": 5, "deleted": 5, "backlog": 0}
    return times | lists | facts | {"id": id, "root_request_key": id, "job": job, "report": report}


def archived(id, job, at, tenant):
    name, labels = f"{job}/dt={at:%F}/{id}.ndjson.gz", {"@owners": json.dumps([[tenant, None]])}
    facts = {"store": "", "items": 5, "deleted": 5, "size": 200, "sha256": "0" * 64, "kept": []}
    facts |= {"verified": True, "checked": True, "labels": labels, "month": f"{at:%Y-%m}"}
    return facts | {"job": job, "name": name, "archived_at": at, "run_id": id}

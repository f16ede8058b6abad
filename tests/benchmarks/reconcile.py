"""Reconciling: a large directory, a slow hook, and a hook that fails for most scopes."""

import json
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.benchmarks.frame import BARE, Comparison, Figure, run_sweeper, time_python

JOB = "provision-reconcile"
CONCURRENCY = 8
LATENCY = 0.1
SCOPES = """
    CREATE TABLE scopes (
        scope_id text PRIMARY KEY, tenant_id text, status text DEFAULT 'active',
        kind text DEFAULT 'app', forked_from text, migration_failed_version text,
        vertical_version_id text DEFAULT 'v2', provisioned_version_id text
    )
"""
COLUMNS = ("scope_id", "tenant_id", "provisioned_version_id")
STILL_BEHIND = "SELECT count(*) FROM scopes WHERE provisioned_version_id <> 'v2'"


def few_behind(bench):
    scopes, behind = bench.scaled(1_000_000), bench.scaled(1000)
    peaks = []

    def sweeper(url, hook):
        usage = reconcile(bench, url, hook, behind)
        peaks.append(usage.megabytes)
        return usage.seconds

    def bare(url, hook):
        return time_python(BARE, "reconcile", url, hook, CONCURRENCY)

    for database in bench.databases():
        fill(database, scopes, behind)
        with serving() as hook:
            reconcile(bench, database.fresh_copy(), hook, batch=1)
            peaks.clear()
            seconds = bench.medians(
                *(partial(trial, database, way, hook) for way in (sweeper, bare))
            )
        work = f"reconcile {behind:,} of {scopes:,} scopes, {database.dialect}"
        yield Comparison(f"{work}, beside the bare query and calls", *seconds, at_most=2)
        yield Figure(f"{work}: memory", max(peaks), "MB", under=150)


def slow_hook(bench):
    behind = bench.scaled(2000)

    def one_shard(url, hook):
        return reconcile(bench, url, hook, behind).seconds

    def two_shards(url, hook):
        started = time.perf_counter()
        with ThreadPoolExecutor() as pool:
            list(pool.map(partial(reconcile, bench, url, hook, behind, "--shard"), ["0/2", "1/2"]))
        return time.perf_counter() - started

    for database in bench.databases():
        fill(database, behind, behind)
        with serving(LATENCY) as hook:
            reconcile(bench, database.fresh_copy(), hook, batch=1)
            one, two = bench.medians(
                *(partial(trial, database, way, hook) for way in (one_shard, two_shards))
            )
        work = f"reconcile {behind:,} scopes at 100 ms a call, {database.dialect}"
        ideal = behind * LATENCY / CONCURRENCY
        yield Comparison(f"{work}, beside latency alone", one, ideal, at_least=0.85)
        yield Comparison(f"{work}, two shards beside one", two, one, at_least=1.5)


def mostly_failing(bench):
    """Passes are counted, not timed, so one trial on one database will do."""
    batch, database = 50, next(bench.databases())
    behind = batch * bench.scaled(100)
    fill(database, behind, behind)
    url, healthy = database.fresh_copy(), {scope_id(n) for n in range(9, behind, 10)}

    def passes_until_done(*flags):
        passes, waiting = 0, len(healthy - served)
        while waiting and passes < 2 * behind / batch:
            usage = reconcile(bench, url, hook, batch, *flags, codes=(0, 1))
            assert usage.stdout, "no pass ran"
            for line in usage.stdout.splitlines():
                passes += waiting > 0
                waiting -= json.loads(line)["report"]["reconciled"]
        return passes

    def answer(scope):
        if scope not in healthy:
            return 500
        served.add(scope)
        return 200

    served = set()
    with serving(answer=answer) as hook:
        passes = passes_until_done("--until-done")
        work = f"{behind:,} behind, 90% failing"
        yield Figure(f"{work}: until every healthy one is done", passes, "passes", at_most=100)

        newcomers = [scope_id(behind + n) for n in range(batch)]
        healthy.update(newcomers)
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection, connection:
            rows = [(scope, "tenant", "v1") for scope in newcomers]
            database.insert(connection, "scopes", COLUMNS, rows)
        yield Figure(f"{work}: until 50 more are done", passes_until_done(), "passes", at_most=1)


def trial(database, way, hook):
    seconds = way(database.fresh_copy(), hook)
    assert database.ask_copy(STILL_BEHIND) == 0
    return seconds


def reconcile(bench, url, hook, batch, *flags, codes=(0,)):
    job = {"hook": {"url": hook}, "batch": batch, "concurrency": CONCURRENCY}
    settings = {"fleet": {"directory": url}, "jobs": {JOB: job}}
    return run_sweeper(bench.folder, settings, "run", JOB, "--json", *flags, codes=codes)


def scope_id(number):
    return f"S{number:025}"


def fill(database, scopes, behind):
    """Those that are behind are spread evenly over the table."""
    stale = {n * scopes // behind for n in range(behind)}
    rows = ((scope_id(n), f"T{n // 4:025}", "v1" if n in stale else "v2") for n in range(scopes))
    with database.filling() as connection:
        connection.execute(SCOPES)
        database.insert(connection, "scopes", COLUMNS, rows)


@contextmanager
def serving(latency=0, answer=lambda scope: 200):
    """The URL of a hook that keeps its connections open and adds no delay but `latency`."""

    class Hook(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        wbufsize = -1  # an answer leaves as one packet

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            time.sleep(latency)
            self.send_response_only(answer(body["scopeId"]))
            self.send_header("content-length", "2")
            self.end_headers()
            self.wfile.write(b"{}")

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/provision"
        finally:
            server.shutdown()

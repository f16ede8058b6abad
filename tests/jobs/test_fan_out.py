import re
import tomllib
from datetime import timedelta

import httpx
import pytest

from tests.support import Reply, wait_until
from tests.support.docs import DOCS

JOB = "fan-out"
one_layout = pytest.mark.layouts("sqlite-shared")


@pytest.fixture(autouse=True)
def configured(platform, app):
    platform.configure(JOB, hook={"url": app.url})


def fan_out(platform, *flags, job=JOB):
    run = platform.run(job, *flags)
    parts = ("answered", "unreachable", "failed", "unsupported", "deferred")
    assert run.report["units"] == sum(run.report[name] for name in parts), run
    return run


def add(platform, count=1, **columns):
    return [scope.id for scope in platform.add_scopes(count, storage=False, **columns)]


@pytest.fixture
def examples(platform, app, monkeypatch):
    """Configures the jobs of the docs' page, and gives the database of its queue."""
    queue = platform.create_database("queue")
    monkeypatch.setenv("APPS_URL", app.url)
    monkeypatch.setenv("QUEUE_URL", queue.url)
    blocks = re.findall(r"```toml\n(.*?)```", (DOCS / "jobs/fan-out.md").read_text(), re.S)
    platform.config["jobs"] = tomllib.loads("".join(blocks))["jobs"]
    return queue


@pytest.mark.every_layout
def test_the_retry_drain_sums_what_callable_scopes_answer(platform, app, examples):
    called = add(platform, 2)
    for columns in (
        {"status": "archived"},
        {"forked_from": "x"},
        {"migration_failed_version": "2"},
    ):
        add(platform, **columns)
    app.respond = lambda request: Reply(200, {"retried": 3, "dead": 0, "took_ms": 9})

    plan = fan_out(platform, "--dry-run", job="retry-drain")
    assert (plan.outcome, plan.report["deferred"], app.requests) == ("planned", 2, [])
    runs = [fan_out(platform, job="retry-drain") for _ in range(2)]

    assert [run.report["counts"] for run in runs] == [{"retried": 6, "dead": 0}] * 2
    assert sorted(app.scope_ids) == sorted(called * 2)
    assert {(r.path, r.json["input"]["limit"]) for r in app.requests} == {
        ("/shop/retries/drain", 100)
    }
    assert len({request.headers["idempotency-key"] for request in app.requests}) == 4


def test_a_query_on_its_own_database_needs_no_fleet(platform, app, examples):
    del platform.config["fleet"]
    platform.config["jobs"] = {"requests": platform.config["jobs"]["platform-requests"]}
    examples.execute("CREATE TABLE platform_requests (id integer, action text, status text)")
    examples.execute(
        "INSERT INTO platform_requests VALUES"
        " (1, 'a', 'pending'), (2, 'b', 'done'), (3, 'c', 'pending')"
    )

    def carry_out(request):
        examples.update(
            "platform_requests", {"status": "done"}, action=request.json["row"]["action"]
        )

    app.respond = carry_out

    assert [fan_out(platform, job="requests").report["answered"] for _ in range(2)] == [2, 0]
    assert {r.path: r.json["row"] for r in app.requests} == {
        "/requests/1": {"id": 1, "action": "a"},
        "/requests/3": {"id": 3, "action": "c"},
    }


@pytest.mark.every_layout
def test_connectors_sync_and_back_off_by_provider(platform, app, examples):
    [scope], [fork] = add(platform), add(platform, forked_from="x")
    platform.directory.execute(
        "CREATE TABLE connections (scope_id text, provider text, enabled bool)"
    )
    for owner, provider in [(scope, "a/b?"), (scope, "down"), (fork, "mail")]:
        platform.directory.insert("connections", scope_id=owner, provider=provider, enabled=True)
    app.respond = lambda request: Reply(400) if "down" in request.path else Reply(200, {"n": 2})

    for _ in range(3):
        app.requests.clear()
        run = fan_out(platform, job="connector-sync")

    assert (run.outcome, run.report["backing_off"], run.report["skipped"]) == ("partial", 1, 1)
    [request] = app.requests
    assert request.path == "/shop/connectors/a%2Fb%3F/sync"
    assert (request.scope_id, request.json["tenantId"]) == (scope, platform.tenant_id)


def test_an_unreachable_unit_is_counted_as_such_and_never_as_zero(platform, app):
    replies = dict(zip(add(platform, 3), [Reply(503), Reply(500), Reply(501)], strict=True))
    app.respond = lambda request: replies[request.scope_id]

    run = fan_out(platform)

    counts = [run.report[name] for name in ("unreachable", "failed", "unsupported", "counts")]
    assert (run.outcome, counts) == ("failed", [1, 1, 1, {}])
    app.respond = lambda request: None
    platform.advance(timedelta(hours=2))
    assert fan_out(platform).outcome == "ok"


def test_each_unit_is_called_once_a_round_even_if_passes_stop_early(platform, app):
    scopes = add(platform, 5)
    platform.configure(JOB, batch=2, concurrency=1)

    assert [run.report["answered"] for run in platform.passes(JOB, "--until-done")] == [2, 2, 1]
    assert fan_out(platform).more
    platform.configure(JOB, batch=None, budget="1ms")
    for _ in range(4):
        fan_out(platform)

    assert app.scope_ids == scopes * 2 + scopes[:1]
    platform.configure(JOB, batch=2, budget=None)
    assert fan_out(platform, "--tenant", platform.tenant_id).report["answered"] == 5


@one_layout
def test_only_valid_counts_are_summed_under_a_bounded_set_of_names(platform, app):
    add(platform)
    odd = {"flag": True, "text": "1", "minus": -1, "huge": 10**18, "a b": 1, "part": 0.5}
    app.respond = lambda request: Reply(200, odd)
    report = fan_out(platform).report
    assert (report["counts"], report["uncounted"]) == ({"part": 0.5}, 3)

    app.respond = lambda request: Reply(200, {f"n{len(app.requests)}_{n}": 1 for n in range(30)})
    assert [len(fan_out(platform).report["counts"]) for _ in range(2)] == [19, 0]


@one_layout
def test_the_sums_reach_the_metrics(platform, app):
    add(platform, 2)
    platform.configure(JOB, every="1s")
    app.respond = lambda request: Reply(200, {"retried": 3} if len(app.requests) < 3 else {})
    worker = platform.worker()

    line = f'sweeper_items_total{{result="counts.retried",sweep="{JOB}"}} 6.0'
    wait_until(lambda: line in httpx.get(f"{worker.url}/metrics", trust_env=False).text)


def test_a_query_is_run_as_written_and_can_only_read(platform, app):
    add(platform)
    platform.configure(JOB, query="SELECT ':a 5% ::b;' AS id -- so\n;")
    assert fan_out(platform).outcome == "ok"
    assert app.requests.pop().json["row"] == {"id": ":a 5% ::b;"}

    endless = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n"
    delete = platform.directory.sql("DELETE FROM {scopes} RETURNING 1")
    for query, key, outcome, cause in [
        (delete, None, "failed", "syntax error"),
        (f"WITH gone AS ({delete}) SELECT * FROM gone", None, "failed", ""),
        (endless, None, "failed", "more than 100000 rows"),
        ("SELECT 1 AS id", ["name"], "failed", "no column 'name'"),
        ("SELECT 1 AS id UNION ALL SELECT 1", None, "failed", "2 rows have this key"),
    ]:
        platform.configure(JOB, query=query, key=key)
        run = platform.run(JOB)
        assert (run.outcome, cause in str(run)) == (outcome, True), run
    assert (len(platform.directory.rows("scopes")), app.requests) == (1, [])
    platform.configure(JOB, query=f"SELECT 1; {delete}")
    assert "one SELECT" in platform.sweeper("run", JOB).stderr


def test_a_pause_of_a_scope_is_not_ignored_by_a_query_that_names_none(platform, app):
    scope = platform.add_scope()
    platform.configure(JOB, query="SELECT 1 AS id")
    fan_out(platform, "--dry-run")
    platform.sweeper("pause", JOB, "--scope", scope.id)

    assert (platform.run(JOB).outcome, app.requests) == ("failed", [])

"""Probes and metrics."""

import socket

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.engine import toy
from tests.support import Reply, wait_until

pytestmark = toy.ONE_STATE


def scrape(worker):
    """Each sample by its name and then its labels' values, in the order of their names."""
    families = text_string_to_metric_families(worker.get("/metrics").text)
    return {
        (sample.name.removeprefix("sweeper_"), *dict(sorted(sample.labels.items())).values()): (
            sample.value
        )
        for family in families
        for sample in family.samples
    }


@toy.BOTH_STATES
def test_metrics_count_passes_and_show_the_state(platform, app):
    toy.add(platform, app, every="1000d")
    toy.add(platform, app, "manual", units="m")
    app.respond = lambda request: Reply(400) if request.scope_id == "a" else None
    worker = platform.worker(env=toy.ENV)
    wait_until(lambda: scrape(worker)["items_total", "done", "toy"] == 2)

    samples = scrape(worker)

    expected = {
        ("runs_total", "partial", "toy"): 1,
        ("runs_total", "failed", "toy"): 0,
        ("items_total", "done", "manual"): 0,
        ("run_duration_seconds_count", "toy"): 1,
        ("backlog_items", "toy"): 1,
        ("failing_units", "toy"): 1,
        ("quarantined_events", "toy"): 0,
        ("held", "paused", "toy"): 0,
        ("state_up",): 1,
        ("last_success_timestamp_seconds", "toy"): None,
        ("backlog_items", "manual"): None,
    }
    assert {key: samples.get(key) for key in expected} == expected
    completed = samples["last_completed_timestamp_seconds", "toy"]
    assert completed < samples["next_due_timestamp_seconds", "toy"]

    platform.run("manual")
    platform.sweeper("pause", "toy")
    samples = scrape(worker)
    assert samples["last_success_timestamp_seconds", "manual"] > completed
    assert samples["held", "paused", "toy"] == 1
    assert worker.get("/nowhere").status_code == 404


@pytest.mark.layouts("postgres-shared")
@pytest.mark.slow
def test_without_its_state_a_worker_is_alive_and_unready_until_it_returns(platform, app, postgres):
    toy.add(platform, app, every="1000d")
    name = platform.state.url.rpartition("/")[2]
    postgres.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    worker = platform.worker(env=toy.ENV)
    wait_until(lambda: "state.down" in worker.log)

    assert [worker.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
    samples = scrape(worker)
    assert (samples["state_up",], samples["runs_total", "ok", "toy"]) == (0, 0)

    postgres.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    wait_until(lambda: scrape(worker)["runs_total", "ok", "toy"] == 1)
    assert worker.get("/readyz").status_code == 200


def test_a_malformed_or_taken_listen_address_exits_2(platform, app):
    toy.add(platform, app)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        addresses = ["9464", "127.0.0.1:99999", f"127.0.0.1:{taken.getsockname()[1]}"]
        for address in addresses:
            result = platform.sweeper("worker", "--listen", address)

            assert (result.code, address in result.stderr) == (2, True)

"""What a scrape holds, and what it costs."""

import re
import threading
from datetime import datetime

import pytest
from prometheus_client import generate_latest

from sweeper.state.tables import jobs
from sweeper.telemetry import metrics
from tests.engine import toy
from tests.grafana.watching import ALERTS, BOARDS, promtool, registry, samples
from tests.support import Reply, ulid, wait_until


@toy.ONE_STATE
def test_the_metrics_are_well_formed_and_cover_the_dashboards_and_alerts(platform, app):
    toy.add(platform, app)
    with registry(platform) as scraped:
        text = generate_latest(scraped).decode()
    watched = re.findall(r"sweeper_\w+", ALERTS.read_text() + "".join(BOARDS.values()))

    promtool("check", "metrics", stdin=text)
    assert set(watched) - set(re.findall(r"sweeper_\w+", text)) == set()


@toy.ONE_STATE
def test_a_failed_pass_shows_until_the_next_one(platform):
    platform.add_scope()
    platform.configure("event-drain", sink="lake")
    with registry(platform) as scraped:

        def failed():
            return scraped.get_sample_value("sweeper_last_pass_failed", {"sweep": "event-drain"})

        assert failed() is None
        platform.directory.execute("ALTER TABLE {scopes} RENAME TO elsewhere")
        assert (platform.run("event-drain").outcome, failed()) == ("failed", 1)
        platform.directory.execute("ALTER TABLE elsewhere RENAME TO {scopes}")
        assert (platform.run("event-drain").outcome, failed()) == ("ok", 0)


@toy.ONE_STATE
def test_a_pass_shows_since_when_it_has_run_until_it_ends(platform, app):
    toy.add(platform, app)
    with registry(platform) as scraped:

        def since():
            name = "sweeper_running_since_timestamp_seconds"
            return scraped.get_sample_value(name, {"sweep": "toy"})

        during = []
        app.respond = lambda request: during.append(since())
        run = platform.run("toy")

        began = datetime.fromisoformat(run.started_at).timestamp()
        assert during[0] == pytest.approx(began, abs=0.001)
        assert since() is None


@pytest.mark.layouts("postgres-shared")
@pytest.mark.slow
def test_10_and_10_000_tenants_have_the_same_series(platform, app):
    platform.configure("provision-reconcile", hook={"url": app.url}, batch=5)
    app.respond = lambda request: Reply(400)
    model = platform.add_scope(provisioned_version_id="v0").row
    model = {column: value for column, value in model.items() if value is not None}

    def series_after_adding(count):
        tenants = [{"tenant_id": ulid()} for _ in range(count)]
        platform.directory.insert("tenants", *(t | {"status": "active"} for t in tenants))
        platform.directory.insert("scopes", *(model | t | {"scope_id": ulid()} for t in tenants))
        behind = platform.run("provision-reconcile").report["behind"]
        with registry(platform) as scraped:
            return behind, [(sample.name, sample.labels) for sample in samples(scraped)]

    (few, before), (many, after) = series_after_adding(9), series_after_adding(9_990)

    assert (few, many) == (10, 10_000)
    assert before == after


@pytest.mark.layouts("postgres-shared")
def test_scrapes_report_a_hung_state_and_share_one_query(platform, app, monkeypatch):
    toy.add(platform, app)
    monkeypatch.setattr(metrics, "_STATE_TIMEOUT", 0.1)
    with registry(platform) as scraped:
        with platform.state.transaction() as execute:
            execute(f"LOCK TABLE {jobs.name}")
            before = set(threading.enumerate())

            assert [scraped.get_sample_value("sweeper_state_up") for _ in range(3)] == [0, 0, 0]
            assert len(set(threading.enumerate()) - before) == 1

        wait_until(lambda: scraped.get_sample_value("sweeper_state_up") == 1)

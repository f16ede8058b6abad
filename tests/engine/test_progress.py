"""A pass under way shows its report so far and its progress, and a killed one keeps them."""

from contextlib import closing, contextmanager

import pytest
from prometheus_client import generate_latest

from sweeper import JobSettings, Kind
from sweeper.config.file import ConfigFile
from sweeper.state.database import State
from sweeper.telemetry.metrics import Metrics
from tests.engine import toy
from tests.support import wait_until

pytestmark = toy.BOTH_STATES


def count_only(sweep, settings, report):
    report.add("done", 7)


COUNTING = Kind(JobSettings, toy.Tally, count_only)


@contextmanager
def running(platform, job):
    """Start a process, and give it with its run once that has a finishing time."""

    def under_way():
        result = platform.sweeper("status", "--json")
        jobs = result.json["jobs"] if result.code == 0 else []
        runs = [run for each in jobs for run in each["under_way"]]
        return next((run for run in runs if run["progress"]["finish_at"]), None)

    process = platform.spawn("run", job, env=toy.ENV)
    yield process, wait_until(under_way)
    process.kill()
    process.wait()


def scrape(platform):
    with closing(State(ConfigFile(platform.write_config()).state())) as state:
        return generate_latest(Metrics(state).registry).decode()


@pytest.mark.slow
def test_a_user_s_kind_shows_its_units_to_other_processes_and_keeps_them_if_killed(platform, app):
    toy.add(platform, app)
    app.respond = lambda request: app.hang(request) if request.scope_id == "c" else None

    with running(platform, "toy") as (_, run):
        wait_until(lambda: toy.status(platform)["progress"]["done"] == 2)
        assert "2 of 3, " in platform.sweeper("show", run["id"]).stdout
        assert "finishing at" in platform.sweeper("status").stdout
        metrics = scrape(platform)

    assert 'sweeper_progress_expected{sweep="toy"} 3.0' in metrics
    assert 'sweeper_progress_report{field="done",sweep="toy"} 2.0' in metrics
    platform.state.execute("UPDATE sweeper_leases SET expires_at = '2000-01-01 00:00:00.000000'")
    toy.look(platform)
    [lost] = toy.history(platform)
    assert (lost["outcome"], lost["report"]["done"], lost["progress"]["done"]) == ("lost", 2, 2)
    assert toy.status(platform)["progress"] is None


@pytest.mark.slow
@toy.ONE_STATE
def test_a_deletion_counts_rows_out_of_the_guard_s_count(platform):
    db = platform.create_database("shop")
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, at text)")
    for id in range(9):
        db.insert("t", id=id, at="2001-01-01T00:00:00Z")
    settings = {"table": "t", "age_column": "at", "retain": "1d", "batch": 2, "batch_pause": "1m"}
    platform.configure("old", kind="retention", database=db.url, mode="on", **settings)

    with running(platform, "old") as (_, run):
        found = run["progress"]
        assert (found["done"], found["total"], run["report"]["deleted"]) == (2, 9, 2)
        assert found["per_second"] > 0 and found["finish_at"] > run["started_at"]


@toy.ONE_STATE
def test_a_kind_with_no_units_counts_what_its_report_calls_done(platform):
    platform.configure("toy", kind=f"{__name__}:COUNTING")

    found = platform.run("toy").progress

    assert (found["done"], found["total"], found["finish_at"]) == (7, None, None)

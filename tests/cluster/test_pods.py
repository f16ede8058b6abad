"""A worker's Pod from its start to its end, and one-off passes."""

import json
import re
import signal

import httpx
import pytest

from tests.cluster.release import CONFIG, PATIENCE, POSTGRES, TOKEN
from tests.support import read_lake, wait_until

RETENTION = """
[jobs.old-exports]
kind = "retention"
mode = "on"
every = "2s"
database = "${SHOP_URL}"
table = "exports"
age_column = "finished_at"
retain = "30d"
archive = "lake"
max_share = 1
batch = 100
batch_pause = "300ms"
"""
BY_HAND = """
[jobs.tidy]
kind = "sql"
database = "${SHOP_URL}"
sql = ["DELETE FROM drafts"]
mode = "on"
"""


def test_a_worker_runs_its_schedule_without_root_on_a_read_only_root(release):
    pod = release.install()

    process = release.inside(pod, "cat", "/proc/1/status")
    assert re.search(r"Uid:(\t10001){4}\n", process)
    assert re.search(r"CapBnd:\t0+\n.*NoNewPrivs:\t1\nSeccomp:\t2", process, re.DOTALL)
    assert re.search(r"^\S+ / \S+ ro,", release.inside(pod, "cat", "/proc/1/mounts"), re.MULTILINE)

    event = release.emit()
    release.await_shipped(event)
    assert [str(line["id"]) for line in read_lake(release.lake)] == [str(event)]
    assert release.container(pod)["restartCount"] == 0

    with httpx.Client(base_url=release.url(pod), follow_redirects=True) as browser:
        form = re.search(r'name="form" value="([^"]+)"', browser.get("/").text)[1]
        overview = browser.post("/ui/sign-in", data={"form": form, "token": TOKEN}).text
        assert "event-drain" in overview
        assets = re.findall(r'"(/ui/[^"]+\.(?:css|js)\b[^"]*)"', overview)
        assert {browser.get(path).status_code for path in assets} == {200}


def test_a_job_from_the_cronjob_exits_with_the_code_of_its_pass(release):
    pod = release.install(config=BY_HAND)
    assert release.run_job("no-table") == ("Failed", [1])

    release.sql("CREATE TABLE drafts AS SELECT 1 AS id")
    release.sweeper(pod, "pause", "tidy")
    assert release.run_job("paused") == ("Failed", [3])

    release.sweeper(pod, "resume", "tidy")
    assert release.run_job("resumed") == ("Complete", [0])
    assert release.sql("SELECT * FROM drafts") == []
    # The Jobs and the worker share one SQLite state.
    assert {"failed", "ok"} <= {run["outcome"] for run in release.sweeper(pod, "runs")}


def test_a_worker_takes_up_an_edited_configmap_without_a_restart(release):
    release.sql("CREATE TABLE drafts AS SELECT 1 AS id")
    pod = release.install()
    [volume] = [it for it in release.get("pod", pod)["spec"]["volumes"] if it["name"] == "config"]
    edited = release.get("configmap", volume["configMap"]["name"])

    edited["data"]["sweeper.toml"] += f'{BY_HAND}every = "2s"\n'
    release.kubectl("replace", "--filename=-", stdin=json.dumps(edited))

    wait_until(lambda: release.sql("SELECT * FROM drafts") == [], PATIENCE)
    assert (release.serving(), release.container(pod)["restartCount"]) == ([pod], 0)


@pytest.mark.parametrize("state", [{}, POSTGRES], ids=["sqlite", "postgresql"])
def test_a_pod_that_is_deleted_in_mid_pass_stops_by_itself_and_loses_nothing(release, state):
    release.sql("""
        CREATE TABLE exports (id int PRIMARY KEY, body text, finished_at timestamptz);
        INSERT INTO exports SELECT n, md5(n::text), '2020-01-01' FROM generate_series(1, 8000) n
    """)
    rows = release.sql("SELECT * FROM exports ORDER BY id")

    def left():
        return release.sql("SELECT count(*) FROM exports")[0][0]

    config = CONFIG + RETENTION
    pod = release.install(config=config, **state)
    wait_until(lambda: left() < len(rows), PATIENCE)

    assert release.delete(pod) == 0
    [successor] = wait_until(lambda: set(release.serving()) - {pod}, PATIENCE)
    wait_until(lambda: left() == 0, PATIENCE)

    outcomes = [run["outcome"] for run in release.sweeper(successor, "runs", "--job=old-exports")]
    assert outcomes[-1] == "interrupted" and "lost" not in outcomes
    release.sweeper(successor, "pause", "old-exports")
    release.sweeper(successor, "archive", "restore", "old-exports", "--all")
    assert release.sql("SELECT * FROM exports ORDER BY id") == rows


def test_a_pod_that_is_deleted_while_it_loads_ends_too(release):
    # This stands in for a library that is slow to load, as all are on a busy node.
    (release.lake / "typer.py").write_text("import time; print('loading'); time.sleep(600)")
    assert release.upgrade(env=[{"name": "PYTHONPATH", "value": "/lake"}]).returncode == 0
    [pod] = wait_until(release.workers, PATIENCE)
    wait_until(lambda: release.container(pod).get("state", {}).get("running"), PATIENCE)
    wait_until(lambda: release.kubectl("logs", pod) == "loading", PATIENCE)

    assert release.delete(pod) == 128 + signal.SIGTERM

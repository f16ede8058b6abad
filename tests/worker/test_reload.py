"""Changing the config under a running worker."""

import json
import signal
import threading
from types import SimpleNamespace

import httpx
import pytest

from sweeper.worker import watching
from sweeper.worker.watching import FileWatch
from tests.engine import toy
from tests.support import Reply, wait_until
from tests.worker.replicas import is_ready, metric, runs

pytestmark = toy.ONE_STATE
OLD, NEW = "old-token-0123456789", "new-token-0123456789"


def start(platform):
    worker = platform.worker(env=toy.ENV, reloads=True)
    wait_until(lambda: is_ready(worker))
    return worker


def reloads(worker):
    lines = map(json.loads, worker.log.split("\n")[:-1])
    return [line for line in lines if line["event"].startswith("config.")]


def hang_up(worker):
    """Send SIGHUP, and return the log line that answers it."""
    before = len(reloads(worker))
    worker.send_signal(signal.SIGHUP)
    return wait_until(lambda: reloads(worker)[before:])[0]


def listed(platform):
    return [job["job"] for job in platform.sweeper("status", "--json").json["jobs"]]


@pytest.mark.slow
def test_jobs_come_go_and_change_while_passes_end_on_their_old_settings(platform, app):
    released = threading.Event()
    platform.callback(released.set)
    app.respond = lambda request: Reply(200, {"": request.scope_id in "ag" and released.wait(30)})
    toy.add(platform, app, "changed", every="1000d", units="ab")
    toy.add(platform, app, "gone", every="100ms", units="gh")
    worker = start(platform)
    wait_until(lambda: len(app.requests) == 2)

    del platform.config["jobs"]["gone"]
    toy.add(platform, app, "changed", every="100ms", units="c")
    toy.add(platform, app, "new", every="1000d", units="n")
    platform.write_config()
    line = hang_up(worker)

    assert (line["added"], line["removed"], line["changed"]) == (["new"], ["gone"], ["changed"])
    wait_until(lambda: metric(worker, "runs_total", sweep="new", outcome="ok") == 1)
    assert metric(worker, "runs_total", sweep="new", outcome="failed") == 0
    assert "gone" in listed(platform)
    released.set()
    wait_until(lambda: app.scope_ids.count("c") >= 2 and "gone" not in listed(platform))
    assert sorted(unit for unit in app.scope_ids if unit != "c") == list("abghn")
    assert [run.outcome for run in runs(platform, "job = 'gone'")] == ["ok"]
    assert 'sweep="gone"' not in worker.get("/metrics").text
    assert worker.stop().code == 0


@pytest.mark.slow
def test_a_changed_file_reloads_tokens_channels_sinks_and_holds(platform, app):
    def answer(token):
        headers = {"authorization": f"Bearer {token}"}
        url = f"{worker.url}/api/runs"
        return httpx.get(url, headers=headers, trust_env=False, verify=False).status_code

    platform.config["api"] = {"tokens": {"ci": {"token": OLD, "role": "operator"}}}
    toy.add(platform, app, every="100ms", holds={"sql": "select 1"})
    worker = start(platform)
    wait_until(lambda: metric(worker, "held", sweep="toy", reason="sql"))
    assert (answer(OLD), answer(NEW)) == (200, 401)

    platform.config["api"]["tokens"]["ci"]["token"] = NEW
    platform.config["channels"] = {"ops": {"url": f"{app.url}/ops-channel", "format": "slack"}}
    platform.configure("toy", holds=None)
    platform.config["sinks"]["cold"] = {"url": "cold"}
    platform.configure("event-drain", sink="cold", headroom="1000000GB")  # which opens an incident
    platform.write_config()

    wait_until(lambda: any(request.path == "/ops-channel" for request in app.requests))
    assert (answer(OLD), answer(NEW)) == (401, 200)
    wait_until(lambda: runs(platform, "job = 'toy' AND outcome = 'ok'"))


@pytest.mark.slow
def test_a_refused_config_changes_nothing_until_it_is_put_right(platform, app):
    toy.add(platform, app, every="200ms", units="a")
    worker = start(platform)
    toy.add(platform, app, "new", every="1000d", units="n")
    path = platform.write_config()
    good = path.read_text()
    bad = {
        "not valid TOML": good + "[jobs",
        "is empty": "",
        "webhooks.push.job": good + f'[webhooks.push]\njob = "none"\nsecret = "{OLD}"',
        "state.lease: cannot be reloaded; restart": good.replace("[state]", '[state]\nlease="9s"'),
        "state.url: cannot": good.replace("state.db", "other.db"),
        "worker.max_connections: cannot": good + "[worker]\nmax_connections = 5",
        "worker.max_passes": good + "[worker]\nmax_passes = 0",
    }

    for problem, text in bad.items():
        path.write_text(text)
        assert problem in hang_up(worker)["error"]
    path.unlink()
    assert "is missing" in hang_up(worker)["error"]

    calls = len(app.requests)
    wait_until(lambda: len(app.requests) > calls)
    assert (metric(worker, "config_refused"), set(app.scope_ids)) == (1, {"a"})
    path.write_text(good)
    assert hang_up(worker)["added"] == ["new"]
    assert metric(worker, "config_refused") == 0


@pytest.fixture
def changes(monkeypatch):
    """How many changes a watch reports in so many seconds."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(watching, "time", clock)

    def changes(watch, seconds):
        found = 0
        for _ in range(seconds * 4):
            clock.now += 0.25
            found += watch.poll()
        return found

    return changes


def test_a_file_is_not_taken_while_it_is_being_written(tmp_path, changes):
    (path := tmp_path / "sweeper.toml").write_text("old")
    watch = FileWatch(path, "old")

    for part in ("", "[jobs.a]\n", "[jobs.a]\nmode = 'on'\n"):
        path.write_text(part)
        assert changes(watch, 2) == 0

    assert changes(watch, 10) == 1


def test_a_file_that_has_only_lost_its_end_is_given_longer(tmp_path, changes):
    (path := tmp_path / "sweeper.toml").write_text("mode = 'on'\n")
    watch = FileWatch(path, "mode = 'on'\narchive = 'cold'\n")

    assert (changes(watch, 9), changes(watch, 9)) == (0, 1)


def test_a_config_maps_swapped_symlink_is_a_change(tmp_path, changes):
    for version in ("old", "new"):
        (tmp_path / version).mkdir()
        (tmp_path / version / "sweeper.toml").write_text(version)
    (tmp_path / "..data").symlink_to("old")
    (path := tmp_path / "sweeper.toml").symlink_to("..data/sweeper.toml")
    watch = FileWatch(path, "old")
    assert changes(watch, 10) == 0

    (tmp_path / "..data_tmp").symlink_to("new")
    (tmp_path / "..data_tmp").replace(tmp_path / "..data")

    assert changes(watch, 10) == 1

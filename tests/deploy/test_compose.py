"""The compose file: the demo with a PostgreSQL state, watched by Prometheus."""

import re
import signal
import subprocess
from contextlib import contextmanager

import httpx
import pytest
import yaml

from grafana.overview import VERDICTS
from tests.console.site import Client
from tests.deploy.chart import ROOT
from tests.grafana.prometheus import prometheus
from tests.grafana.watching import PANELS
from tests.support import free_port, need, read_lake, wait_until
from tests.support.process import PATIENCE, Process, invoke

COMPOSE = ROOT / "deploy/compose"


def test_the_compose_file_mounts_what_prometheus_and_grafana_read(tmp_path):
    services = yaml.safe_load((COMPOSE / "compose.yaml").read_text())["services"]
    for name in ("prometheus", "grafana"):
        for volume in services[name]["volumes"]:
            source, target, _ = volume.split(":")
            link = tmp_path / target.lstrip("/")
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to((COMPOSE / source).resolve(strict=True))
    config = tmp_path / "etc/prometheus/prometheus.yml"

    subprocess.run([need("promtool"), "check", "config", config], check=True)
    [scrape] = yaml.safe_load(config.read_text())["scrape_configs"]
    port = services["sweeper"]["command"][-1].rpartition(":")[2]
    assert scrape["static_configs"] == [{"targets": [f"sweeper:{port}"]}]


class Demo:
    """The service `sweeper`, with its folder, its address and its state moved to this machine."""

    def __init__(self, root, state):
        service = yaml.safe_load((COMPOSE / "compose.yaml").read_text())["services"]["sweeper"]
        self.folder, self.address = root / "my 100% demo?", f"127.0.0.1:{free_port()}"
        here = {"/tmp/demo": self.folder, "0.0.0.0:9464": self.address}
        self._command = [here.get(word, word) for word in service["command"]]
        self._env = {
            name: state
            if value.startswith("postgresql:")
            else value.replace("/tmp/demo", str(self.folder))
            for name, value in service["environment"].items()
        }

    def sweeper(self, *argv):
        return Process(argv, self.folder.parent, self._env).result()

    @contextmanager
    def running(self, until):
        """Enter once the demo has done its first work. Leave by sending it the signal `until`."""
        demo = Process(self._command, self.folder.parent, self._env, cold=True)
        try:
            wait_until(lambda: "Ctrl-C" in demo.output or demo.poll() is not None, timeout=280)
            assert demo.poll() is None, demo.output + demo.log
            yield
        finally:
            result = demo.stop(until)
        assert (result.code, result.stderr) == (0, ""), result.stdout


# The demo has no such jobs, no console URL, and no pass that is sure to last until a scrape.
NOT_IN_THE_DEMO = re.compile(r'kind="(backfill|sql|http|command)"|sweeper_(console|progress)_')


def check_that_every_panel_has_data(demo, ask):
    paused = demo.sweeper("pause", "snapshot-sweep")
    assert paused.code == 0, paused.stderr

    for panel in PANELS:
        for target in panel["targets"]:
            print(panel["title"])  # the last one printed is the one with no data
            if not NOT_IN_THE_DEMO.search(target["expr"]):
                wait_until(lambda query=target["expr"]: ask(query))

    [jobs] = [panel for panel in PANELS if panel["title"] == "Jobs"]
    expected = {
        "event-drain": "New quarantine",
        "provision-reconcile": "Units failing",
        "schedule-state-migration": "OK",
        "snapshot-sweep": "Paused",
    }

    def verdicts():
        rows = ask(jobs["targets"][0]["expr"])
        return {row["metric"]["sweep"]: VERDICTS[int(row["value"][1])][0] for row in rows}

    wait_until(lambda: expected.items() <= verdicts().items())
    assert demo.sweeper("resume", "snapshot-sweep").code == 0


def check_that_it_keeps_producing_work(demo):
    shipped = len(read_lake(demo.folder / "lake"))
    wait_until(lambda: len(read_lake(demo.folder / "lake")) > shipped)
    metrics = httpx.get(f"http://{demo.address}/metrics", trust_env=False, timeout=PATIENCE)
    assert "sweeper_runs_total" in metrics.text


def check_that_its_console_has_work_for_a_person(demo):
    with Client(f"http://{demo.address}/ui/") as client:
        client.press("sign-in", "Sign in", token=(demo.folder / "token").read_text())
        needs = "old-tickets waits for an answer", "failing units", "events in quarantine"
        wait_until(lambda: all(need in client.read("") for need in needs))
        assert ".ndjson.gz" in client.read("jobs/old-exports/archive")


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_demo_fills_every_panel_and_starts_afresh_after_a_restart(tmp_path, postgres):
    """One test, since each start of the demo costs as much as a hundred other tests."""
    state = postgres.create_database()
    demo = Demo(tmp_path, state)

    with prometheus(tmp_path, demo.address) as ask, demo.running(until=signal.SIGTERM):
        check_that_every_panel_has_data(demo, ask)

    earlier = ["scopes/earlier.sqlite", "vault/earlier", "sweeper.db"]
    for name in (*earlier, "notes.txt"):
        (demo.folder / name).parent.mkdir(exist_ok=True)
        (demo.folder / name).write_text("from before")

    with demo.running(until=signal.SIGINT):
        check_that_it_keeps_producing_work(demo)
        check_that_its_console_has_work_for_a_person(demo)
        rival = invoke("demo", demo.folder)

    assert (rival.code, "is running" in rival.stderr) == (2, True)
    assert (demo.folder / "notes.txt").read_text() == "from before"
    assert not any((demo.folder / name).exists() for name in earlier)
    assert demo.sweeper("runs", "--json").lines
    assert state not in (demo.folder / "sweeper.toml").read_text()
    with pytest.raises(httpx.ConnectError):
        httpx.get(f"http://{demo.address}/healthz", trust_env=False)

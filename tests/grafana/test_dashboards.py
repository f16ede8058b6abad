"""The dashboards: as files, and against a real Prometheus."""

import json
import re
import subprocess
from contextlib import contextmanager
from string import Template

import httpx
import pytest

from grafana import build
from grafana.overview import VERDICTS
from tests.grafana.watching import ALERTS, BOARDS, PANELS
from tests.support import free_port, need, wait_until
from tests.support.process import Process, invoke

VARIABLES = {"job": "any", "instance": ".+", "sweep": ".+", "__rate_interval": "1m"}


def test_the_committed_json_is_current():
    assert build.files() == BOARDS, "run `python -m grafana.build`"


def test_every_panel_explains_itself_and_obeys_the_variables():
    for text in BOARDS.values():
        names = [variable["name"] for variable in json.loads(text)["templating"]["list"]]
        assert names == ["datasource", "job", "instance", "sweep"]
    for panel in PANELS:
        assert panel["title"] and panel["description"] and panel["fieldConfig"]["defaults"]["unit"]
        assert panel["gridPos"]["x"] + panel["gridPos"]["w"] <= 24
        for target in panel["targets"]:
            for before, metric, labels in re.findall(
                r"(\S*)(sweeper_\w+)(\{.*?\})?", target["expr"]
            ):
                assert 'job=~"$job", instance=~"$instance"' in labels
                counter = metric.endswith(("_total", "_sum", "_count"))
                assert counter == before.endswith(("rate(", "increase(")), panel["title"]


@contextmanager
def prometheus(folder, target):
    """A Prometheus that scrapes the target, as a function from a dashboard's query to its rows."""
    address, config = f"127.0.0.1:{free_port()}", folder / "prometheus.yml"
    scrape = {"job_name": "any", "scrape_interval": "1s", "static_configs": [{"targets": [target]}]}
    config.write_text(json.dumps({"rule_files": [str(ALERTS)], "scrape_configs": [scrape]}))
    flags = {"config.file": config, "web.listen-address": address, "storage.tsdb.path": "tsdb"}
    command = [need("prometheus"), *(f"--{flag}={value}" for flag, value in flags.items())]

    def ask(query):
        params = {"query": Template(query).substitute(VARIABLES)}
        try:
            answer = httpx.get(f"http://{address}/api/v1/query", params=params, trust_env=False)
        except httpx.TransportError:
            return []
        if answer.status_code == 503:  # still starting
            return []
        assert answer.is_success, answer.text
        return [row for row in answer.json()["data"]["result"] if row["value"][1] != "NaN"]

    with subprocess.Popen(command, cwd=folder) as process:
        try:
            yield ask
        finally:
            process.kill()


@pytest.mark.slow
@pytest.mark.timeout(240)
def test_every_panel_has_data_while_the_demo_runs(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    with prometheus(tmp_path, address) as ask:
        demo = Process(["demo", "demo", "--keep-running", "--listen", address], tmp_path)
        try:
            wait_until(lambda: "Producing more work" in demo.output or demo.poll(), timeout=120)
            paused = invoke("-c", tmp_path / "demo/sweeper.toml", "pause", "snapshot-sweep")
            assert paused.code == 0, paused.stderr + demo.log

            for panel in PANELS:
                for target in panel["targets"]:
                    print(panel["title"])  # the last one printed is the one with no data
                    wait_until(lambda query=target["expr"]: ask(query))
            rows = ask(next(p for p in PANELS if p["title"] == "Jobs")["targets"][0]["expr"])
        finally:
            demo.stop()

    verdicts = {row["metric"]["sweep"]: VERDICTS[int(row["value"][1])][0] for row in rows}
    expected = {
        "event-drain": "New quarantine",
        "provision-reconcile": "Units failing",
        "schedule-state-migration": "OK",
        "snapshot-sweep": "Paused",
    }
    assert {job: verdicts[job] for job in expected} == expected

"""A real Prometheus on loopback."""

import json
import subprocess
from contextlib import contextmanager
from string import Template

import httpx

from tests.grafana.watching import ALERTS
from tests.support import free_port, need
from tests.support.process import PATIENCE

VARIABLES = {
    "namespace": "",
    "job": "any",
    "instance": ".+",
    "sweep": ".+",
    "__rate_interval": "1m",
}


def filled(query, **chosen):
    """The query as Grafana sends it."""
    return Template(query).substitute(VARIABLES | chosen)


@contextmanager
def prometheus(folder, target):
    """A Prometheus that scrapes the target, as a function from a dashboard's query to its rows."""
    address, config = f"127.0.0.1:{free_port()}", folder / "prometheus.yml"
    scrape = {"job_name": "any", "scrape_interval": "1s", "static_configs": [{"targets": [target]}]}
    config.write_text(json.dumps({"rule_files": [str(ALERTS)], "scrape_configs": [scrape]}))
    flags = {"config.file": config, "web.listen-address": address, "storage.tsdb.path": "tsdb"}
    command = [need("prometheus"), *(f"--{flag}={value}" for flag, value in flags.items())]

    def ask(query):
        params = {"query": filled(query)}
        try:
            answer = client.get("/api/v1/query", params=params)
        except httpx.TransportError:
            return []
        if answer.status_code == 503:  # still starting
            return []
        assert answer.is_success, answer.text
        return [row for row in answer.json()["data"]["result"] if row["value"][1] != "NaN"]

    client = httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=PATIENCE)
    with client, subprocess.Popen(command, cwd=folder) as process:
        try:
            yield ask
        finally:
            process.kill()

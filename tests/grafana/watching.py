"""What the tests of dashboards, alerts and metrics share."""

import json
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

import yaml

from sweeper.config.file import ConfigFile
from sweeper.engine.report import item_names
from sweeper.loader import load_jobs
from sweeper.state import jobs
from sweeper.state.database import State
from sweeper.telemetry.metrics import Metrics
from tests.support import need

ROOT = Path(__file__).parents[2]
ALERTS = ROOT / "grafana/alerts.yml"
[GROUP] = yaml.safe_load(ALERTS.read_text())["groups"]
RULES = [rule for rule in GROUP["rules"] if "alert" in rule]
BOARDS = {path.name: path.read_text() for path in (ROOT / "grafana/dashboards").iterdir()}
PANELS = [p for text in BOARDS.values() for p in json.loads(text)["panels"] if p["type"] != "row"]


def promtool(*arguments, stdin=None):
    command = [need("promtool"), *map(str, arguments)]
    result = subprocess.run(command, input=stdin, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def verify(folder, *tests, alerts=RULES):
    """Run promtool's unit tests, in which a series has a sample every five minutes."""
    rules = [rule for rule in GROUP["rules"] if "record" in rule or rule in alerts]
    (folder / "rules.json").write_text(json.dumps({"groups": [GROUP | {"rules": rules}]}))
    suite = {
        "rule_files": ["rules.json"],
        "evaluation_interval": "5m",
        "tests": [{"interval": "5m"} | test for test in tests],
    }
    (path := folder / "rules-test.json").write_text(json.dumps(suite))
    promtool("test", "rules", path)


def check(query, minutes, expected):
    """`expected` has the value of each series that the query must give, by its labels."""
    rows = [{"labels": labels, "value": value} for labels, value in expected.items()]
    return {"expr": query, "eval_time": f"{minutes}m", "exp_samples": rows}


def series(selector, values, **labels):
    """A series for promtool. A number stands for a constant, and an empty label for none."""
    name, _, own = selector.rstrip("}").partition("{")
    added = [f'{key}="{value}"' for key, value in labels.items() if value and f"{key}=" not in own]
    values = values if isinstance(values, str) else f"{values}x620"
    return {"series": f"{name}{{{','.join([*added, own])}}}", "values": values}


@contextmanager
def registry(platform):
    """The metrics of a worker that has registered its jobs and starts no pass."""
    file = ConfigFile(platform.write_config())
    loaded = load_jobs(file)
    with closing(State(file.state())) as state:
        state.prepare(create=True)
        with state.write() as tx:
            for job in loaded.values():
                jobs.register(tx, job.record(served=True))
        items = {name: item_names(job.report) for name, job in loaded.items()}
        metrics = Metrics(state)
        metrics.serve(items, {name: job.topics for name, job in loaded.items()})
        yield metrics.registry


def samples(registry):
    return [sample for family in registry.collect() for sample in family.samples]

"""The dashboards as files. tests/deploy/test_compose.py puts their queries to a Prometheus."""

import json
import re

from grafana import build
from tests.grafana.watching import BOARDS, PANELS


def test_the_committed_json_is_current():
    assert build.files() == BOARDS, "run `python -m grafana.build`"


def test_every_panel_has_a_description_and_uses_the_variables():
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

"""The dashboards as files. tests/deploy/test_compose.py puts their queries to a Prometheus."""

import json
import re
from importlib.metadata import entry_points

import pytest

from grafana import build, kinds
from tests.console.site import Site
from tests.engine import toy
from tests.grafana.prometheus import filled
from tests.grafana.test_alerts import PAGES
from tests.grafana.watching import ALERTS, BOARDS, PANELS, check, series, verify

KINDS = {
    point.name
    for point in entry_points(group="sweeper.jobs")
    if point.module.startswith("sweeper_jobs.")
}
FIELDS = "behind deferred eligible pinned waiting live_bytes freshness.ok total stragglers"


def test_the_committed_files_are_current():
    assert build.files() == BOARDS, "run `python -m grafana.build`"
    assert build.rule_file() == ALERTS.read_text(), "run `python -m grafana.build`"


def test_each_built_in_kind_has_a_row():
    assert set(kinds.ROWS) == KINDS


def test_every_panel_has_a_description_and_uses_the_variables():
    for text in BOARDS.values():
        names = [variable["name"] for variable in json.loads(text)["templating"]["list"]]
        assert names == ["datasource", "namespace", "job", "instance", "sweep"]
    for panel in PANELS:
        assert panel["title"] and panel["description"] and panel["fieldConfig"]["defaults"]["unit"]
        assert panel["gridPos"]["x"] + panel["gridPos"]["w"] <= 24
        for target in panel["targets"]:
            for before, metric, labels in re.findall(
                r"(\S*)(sweeper_\w+)(\{.*?\})?", target["expr"]
            ):
                assert 'namespace="$namespace", job="$job", instance=~"$instance"' in labels
                counter = metric.endswith(("_total", "_sum", "_count"))
                assert counter == before.endswith(("rate(", "increase(")), panel["title"]


def installation(namespace, job, figure):
    """Every metric that a panel reads, for a job of each kind. Every sample is `figure`."""
    labelled = {
        "runs_total": ['outcome="failed"'],
        "items_total": ['result="answered"', 'result="counts.x"'],
        "report_level": [f'field="{field}"' for field in FIELDS.split()],
        "held": ['reason="hours"', 'reason="legal_hold"'],
        "console_info": [f'url="http://{figure}/ui"'],
    }
    site = {"namespace": namespace, "job": job, "instance": "pod"}
    return [
        series(f"sweeper_{name}{{{labels}}}", values, sweep=kind, **site)
        for name in set(re.findall(r"sweeper_(\w+)", "".join(BOARDS.values())))
        for values in [
            f"0+{figure}x2" if name.endswith(("_total", "_sum", "_count")) else f"{figure}x2"
        ]
        for kind in KINDS
        for labels in ([f'kind="{kind}"'] if name == "job_info" else labelled.get(name, [""]))
    ]


def test_every_panel_shows_the_chosen_installation_alone(tmp_path):
    """One with neighbours looks like its twin that has none, and one that is down shows nothing."""
    figures = {("a", "x"): 1, ("", "x"): 1, ("a", "y"): 7, ("b", "x"): 9, ("twin", "twin"): 1}
    inputs = [each for site, figure in figures.items() for each in installation(*site, figure)]
    checks = []
    for query in (target["expr"] for panel in PANELS for target in panel["targets"]):

        def of(namespace, job, query=query):
            return f"({filled(query, namespace=namespace, job=job, __rate_interval='10m')})"

        twin = of("twin", "twin")
        for own in (of("a", "x"), of("", "x")):
            same = f"count({own} == {twin}) == count({own} or {twin})"
            checks.append(check(f"count({same})", 10, {"{}": 1}))
        checks += [check(of(*down), 10, {}) for down in [("b", "y"), ("", "y")]]

    verify(tmp_path, {"input_series": inputs, "promql_expr_test": checks}, alerts=[])


@pytest.mark.slow
@toy.ONE_STATE
def test_every_link_opens_a_page_of_the_console(platform, app):
    client = Site(platform, app).make_history().start().client("read-only")
    links = re.findall(r'url:raw}(.*?)"', "".join(BOARDS.values()))
    pages = [link.replace("${__field.labels.sweep}", "exports") for link in links]
    pages += [re.sub(r"\bs\b", "exports", page) for page in PAGES.values() if page]

    assert links
    for page in pages:
        assert client.get(page.removeprefix("/")).status_code == 200, page

"""The alert rules, under `promtool test rules`."""

import re
import time
from string import Template

import pytest

from tests.engine import toy
from tests.grafana.watching import ROOT, RULES, check, registry, samples, series, verify
from tests.support import Reply

HOUR = 60  # times are in minutes, and a series has a sample every five
ON, PLAN = {'job_info{mode="on"}': 1}, {'job_info{mode="plan"}': 1}
PAUSED = {'held{reason="paused"}': 1}
CLOSED = {'held{reason="hours"}': 1}
OPENS_AT_1H = {'held{reason="hours"}': "1x11 0x100"}
DUE = {"success_due_timestamp_seconds": 3600}
PENDING = {"oldest_pending_timestamp_seconds": 0}
LEFT = PENDING | {"last_completed_timestamp_seconds": 3700}
FAILING = {"failing_since_timestamp_seconds": 0}
LEGAL = {'held{reason="legal_hold"}': 1}
STUCK = {"running_since_timestamp_seconds": 0, "progress_done": 5, "progress_expected": 9}
GROWN = {"backlog_items": "5x50 9x600"}
ERASER = {'job_info{kind="erase",mode="on"}': 1}
REQUESTED = {"oldest_request_timestamp_seconds": 0}

# For each alert: the series, when to look, and whether it fires then. The first case fires.
CASES = {
    "SweeperWorkerAbsent": [
        ({"state_up": "1x2"}, 30, True),
        ({"state_up": "1x2", "up": "1x2 0x600"}, 30 * HOUR, True),
        ({"state_up": "1x2", "up": "1x2"}, 30 * HOUR, False),
        ({"state_up": "1x2", 'state_up{pod="successor"}': 1}, 30, False),
        ({"state_up": 0}, 30, False),
    ],
    "SweeperStateDown": [
        ({"state_up": 0}, 10, True),
        ({"state_up": "1 0 1 1"}, 10, False),
        ({"state_up": 0, 'state_up{pod="well"}': 1}, 10, False),
    ],
    "SweeperConfigRefused": [
        ({"config_refused": 1}, 10, True),
        ({"config_refused": 0, 'config_refused{pod="stale"}': 1}, 10, True),
        ({"config_refused": "0 1 0 0"}, 10, False),
        ({"config_refused": "1 stale 1", "up": "1 0 1", "state_up": 1}, 10, True),
        ({"config_refused": "1 stale", 'config_refused{pod="new"}': "_ 0 0"}, 5, False),
    ],
    "SweeperJobOverdue": [
        (DUE, 90, True),
        (DUE, 70, False),
        (DUE | PAUSED, 90, False),
        (DUE | LEGAL, 90, False),
        (DUE | CLOSED, 90, True),
    ],
    "SweeperBacklogOld": [
        (ON | LEFT, 90, True),
        (ON | PENDING | DUE, 90, True),
        (ON | PENDING | {"last_completed_timestamp_seconds": 5}, 5 * HOUR, False),
        (ON | LEFT, 50, False),
        (ON | LEFT | PAUSED, 90, False),
        (PLAN | LEFT, 90, False),
        (ERASER | LEFT, 90, False),
        (ON | LEFT | CLOSED, 5 * HOUR, False),
        (ON | LEFT | OPENS_AT_1H, 2 * HOUR, False),
        (ON | LEFT | OPENS_AT_1H, 3 * HOUR, True),
    ],
    "SweeperPassStalled": [
        (STUCK, 45, True),
        (STUCK, 30, False),
        (STUCK | {"progress_done": "0+1x20"}, 45, False),
        (STUCK | {"progress_expected": "_"}, 45, False),
        (STUCK | {"running_since_timestamp_seconds": "0+300x20"}, 45, False),
    ],
    "SweeperHoursTooShort": [
        (ON | GROWN | CLOSED, 49 * HOUR, True),
        (ON | GROWN, 49 * HOUR, False),
        (ON | GROWN | CLOSED | PAUSED, 49 * HOUR, False),
        (ON | CLOSED | {"backlog_items": "9x50 5x600"}, 49 * HOUR, False),
        (ON | CLOSED | {"backlog_items": "5x50 0x50 9x600"}, 49 * HOUR, False),
    ],
    "SweeperUnitsFailing": [
        (ON | FAILING, 90, True),
        (ON | FAILING, 50, False),
        (ON | FAILING | PAUSED, 90, False),
        (PLAN | FAILING, 90, False),
    ],
    "SweeperJobHeld": [
        ({'held{reason="disk"}': 1}, 70, True),
        ({'held{reason="disk"}': 1}, 50, False),
        ({'held{reason="disk"}': 0}, 70, False),
        (PAUSED, 70, False),
        (LEGAL, 70, False),
        ({'held{reason="disk"}': "1x5 0 1x20"}, 70, False),
        (
            {'held{reason="disk"}': "1x5 0 1x20", "config_loaded_timestamp_seconds": "0x5 1790x20"},
            70,
            True,
        ),
        (CLOSED, 5 * HOUR, False),
        ({'held{reason="replica_lag"}': 1} | CLOSED, 5 * HOUR, False),
        ({'held{reason="replica_lag"}': 1} | OPENS_AT_1H, 130, True),
    ],
    "SweeperLegalHoldStopsJob": [
        (LEGAL, 70, True),
        (LEGAL, 50, False),
        (LEGAL | PAUSED, 70, False),
    ],
    "SweeperErasureWaiting": [
        (ERASER | REQUESTED, 25 * HOUR, True),
        (ERASER | REQUESTED | PAUSED, 25 * HOUR, True),
        (ERASER | REQUESTED, 23 * HOUR, False),
        (ON | REQUESTED, 25 * HOUR, False),
    ],
    "SweeperNewQuarantine": [
        ({"last_quarantined_timestamp_seconds": 0}, 10, True),
        ({"last_quarantined_timestamp_seconds": 0}, 70, False),
    ],
    "SweeperIncidentOpen": [
        ({'open_incidents{topic="restore"}': 1}, 20, True),
        ({'open_incidents{topic="disk"}': 1}, 20, True),
        ({'open_incidents{topic="disk"}': 0}, 20, False),
        ({'open_incidents{topic="units"}': 1}, 20, False),
    ],
    "SweeperChannelFailing": [
        ({'recent_notifications{channel="c",status="failed"}': 1}, 20, True),
        ({'recent_notifications{channel="c",status="ambiguous"}': "1 0 0 0 0"}, 20, False),
        ({'recent_notifications{channel="c",status="confirmed"}': 1}, 20, False),
    ],
    "SweeperApprovalWaiting": [
        ({"open_approvals": 1}, 70, True),
        ({"open_approvals": 1}, 50, False),
        ({"open_approvals": 0}, 70, False),
        ({"open_approvals": "1x12 0", "state_up": 1}, 65, False),  # it ends without delay
        ({"open_approvals": "1x10 stale 1x5", "state_up": "1x10 0 1x5"}, 65, True),
        ({"open_approvals": "1x12 stale", "state_up": "1x12 stale"}, 80, False),  # too long a gap
    ],
    "SweeperEventsStale": [
        ({'report_level{field="freshness.stale"}': 1}, 20, True),
        ({'report_level{field="freshness.stale"}': 0}, 20, False),
        ({'report_level{field="freshness.ok"}': 1}, 20, False),
    ],
    "SweeperPauseForgotten": [
        ({"paused_since_timestamp_seconds": 0}, 25 * HOUR, True),
        ({"paused_since_timestamp_seconds": 0}, 23 * HOUR, False),
        (PAUSED, 25 * HOUR, False),
    ],
}


PAGES = {
    "SweeperWorkerAbsent": None,
    "SweeperStateDown": None,
    "SweeperConfigRefused": "/",
    "SweeperUnitsFailing": "/jobs/s/failing",
    "SweeperLegalHoldStopsJob": "/legal-holds",
    "SweeperErasureWaiting": "/erasures",
    "SweeperNewQuarantine": "/quarantine?job=s",
    "SweeperIncidentOpen": "/jobs/s/archive",
    "SweeperChannelFailing": "/incidents",
    "SweeperApprovalWaiting": "/approvals?job=s",
}  # the others link to the job
OF_WORKERS = [rule for rule in RULES if rule["alert"] != "SweeperWorkerAbsent"]


def reported(given, namespace="", job="any", pods="ab"):
    """A case's series, as each of an installation's Pods reports them."""
    site = {"namespace": namespace, "job": job, "sweep": "s"}
    return [
        series(name if name == "up" else f"sweeper_{name}", values, instance=pod, **site)
        for name, values in given.items()
        for pod in pods
    ]


def firing(alert, minutes, fires, namespace="", job=".*"):
    labels = f'alertname="{alert}",alertstate="firing",namespace="{namespace}",job=~"{job}"'
    return check(f"count(ALERTS{{{labels}}})", minutes, {"{}": 1} if fires else {})


def scenario(inputs, *checks):
    return {"input_series": inputs, "promql_expr_test": checks}


def scraped(given, at, minutes):
    """The case with samples only at the minutes for which `at` is true, as Prometheus stores it."""

    def text(values):
        words = values.split() if isinstance(values, str) else [f"{values}x{minutes}"]
        runs = [word.partition("x") for word in words]
        each = [value for value, _, more in runs for _ in range(int(more or 0) + 1)]
        return " ".join(each[n] if at(5 * n) else "stale" for n in range(minutes // 5 + 1))

    return {name: text(values) for name, values in ({"state_up": 1} | given).items()}


@pytest.mark.slow
def test_each_alert_fires_once_for_all_replicas_and_only_for_its_own_installation(tmp_path):
    """An alert's cases run side by side. Each shares its namespace or its job with others."""
    verify(tmp_path, scenario([], firing("SweeperWorkerAbsent", 10, True)))
    for rule in RULES:
        alert = rule["alert"]
        assert {fires for *_, fires in CASES[alert]} == {True, False}
        inputs, checks = reported({"state_up": "1 stale"}, "a", "gone"), []
        for n, (given, minutes, fires) in enumerate(CASES[alert]):
            site = ("", "a", "b")[n % 3], f"job{n // 3}"
            inputs += reported(given, *site)
            checks.append(firing(alert, minutes, fires, *site))

        verify(tmp_path, scenario(inputs, *checks), alerts=[rule])


@pytest.mark.slow
@pytest.mark.parametrize("successor", ["old", "new"], ids=["missed-scrape", "replaced-pod"])
def test_each_timer_survives_a_gap(tmp_path, successor):
    """The gap is one round before the alert is looked at, so a restarted timer would be pending."""
    for rule in OF_WORKERS:
        alert = rule["alert"]
        given, end, _ = CASES[alert][0]
        gap = end - 5
        if successor == "old":
            inputs = reported(scraped(given, gap.__ne__, end), pods=["old"])
        else:
            inputs = reported(scraped(given, gap.__gt__, end), pods=["old"])
            inputs += reported(scraped(given, gap.__lt__, end), pods=["new"])
        inputs += reported({"state_up": 1}, "other") + reported({"state_up": 1}, job="other")
        checks = [firing(alert, minutes, True) for minutes in (gap, end)]
        checks.append(firing("SweeperWorkerAbsent", end, False))

        verify(tmp_path, scenario(inputs, *checks), alerts=[RULES[0], rule])


@pytest.mark.slow
def test_each_alert_links_to_its_page_in_its_own_console_or_to_none(tmp_path):
    consoles = {
        ("a", "x"): "http://ax/ui",
        ("a", "y"): "",
        ("b", "x"): "",
        ("", "x"): "http://x/ui",
    }
    for rule in RULES:
        alert, inputs, expected = rule["alert"], [], []
        given, end, _ = CASES[alert][0]
        own = dict(re.findall(r'(topic|channel|reason)="(\w+)"', str(given))) | {"sweep": "s"}
        by = re.search(r"max by \(([^)]*)\) \(ALERTS", rule["expr"])[1].split(", ")
        summary = Template(
            re.sub(r"{{ \$labels\.(\w+) }}", r"${\1}", rule["annotations"]["summary"])
        )
        for (namespace, job), url in consoles.items():
            has = given | ({f'console_info{{url="{url}"}}': 1} if url else {})
            # The last scrape is missed, which must not cost the link.
            has = scraped(has, end.__gt__, end) if rule in OF_WORKERS else has
            inputs += reported(has, namespace, job)
            known = own | {"namespace": namespace, "job": job}
            notes = rule["annotations"] | {"summary": summary.substitute(own)}
            if page := PAGES.get(alert, "/jobs/s"):
                notes["console"] = url and url + page
            labels = rule["labels"] | {name: known[name] for name in by if known[name]}
            expected.append({"exp_labels": labels, "exp_annotations": notes})
        alerts = {"alertname": alert, "eval_time": f"{end}m", "exp_alerts": expected}

        verify(tmp_path, {"input_series": inputs, "alert_rule_test": [alerts]}, alerts=[rule])


def test_each_alert_has_a_severity_a_summary_and_a_runbook_section():
    sections = re.findall(r"^## (\w+)$", (ROOT / "docs/runbooks.md").read_text(), re.MULTILINE)

    assert sections == [rule["alert"] for rule in RULES]
    for rule in RULES:
        assert rule["labels"]["severity"] in ("warning", "critical")
        assert rule["annotations"]["summary"]
        assert rule["annotations"]["runbook"] == f"docs/runbooks.md#{rule['alert'].lower()}"


@toy.ONE_STATE
def test_the_real_metrics_raise_alerts_for_the_right_jobs(platform, app, tmp_path):
    """The state is left as it is, and the rules look at it a day later."""
    for name in ("stalled", "never", "paused", "resting", "failing"):
        toy.add(platform, app, name, every="1m")
    for mode in ("plan", "off"):
        toy.add(platform, app, mode, every="1m", mode=mode)
    toy.add(platform, app, "sharded", every="1m", shards=2)
    toy.add(platform, app, "rare", every="36500d")
    toy.add(platform, app, "manual")
    shop = platform.create_database("shop")
    shop.execute("CREATE TABLE users (id integer PRIMARY KEY)")
    shop.insert("users", {"id": 1})
    for name, mode in {"eraser": "on", "idle-eraser": "plan"}.items():
        platform.configure(name, kind="erase", mode=mode, database=shop.url, table="users")
    with registry(platform) as metrics:
        assert platform.sweeper("erase", "idle-eraser", "--key", "id=1").code == 3
        assert platform.sweeper("erase", "eraser", "--key", "id=1").code == 0
        platform.sweeper("legal-hold", "add", "--tenant", "acme", "--reason", "a case")
        platform.sweeper("run", "stalled", "rare", "plan")
        assert platform.run("sharded", "--shard", "1/2").outcome == "ok"
        app.respond = lambda request: Reply(400)
        platform.sweeper("run", "failing", "paused")
        platform.sweeper("pause", "paused")
        platform.sweeper("pause", "resting", "--for", "7d")
        now, inputs = time.time(), []
        for name, labels, value, *_ in samples(metrics):
            value = round(value - now * ("timestamp" in name))
            inputs += [series(name, value, job="any", instance=pod, **labels) for pod in "ab"]
    expected = {
        "SweeperJobOverdue": ["stalled", "never", "failing", "sharded"],
        "SweeperUnitsFailing": ["failing"],
        "SweeperPauseForgotten": ["paused"],
        "SweeperErasureWaiting": ["idle-eraser"],
        "SweeperLegalHoldStopsJob": ["eraser"],
    }
    raised = {f'{{alertname="{a}",sweep="{job}"}}': 1 for a in expected for job in expected[a]}
    query = 'count by (alertname, sweep) (ALERTS{alertstate="firing"})'

    verify(tmp_path, scenario(inputs, check(query, 25 * HOUR, raised)))

"""The alert rules, under `promtool test rules`."""

import json
import re
import time

from tests.engine import toy
from tests.grafana.watching import ALERTS, ROOT, RULES, promtool, registry, samples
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

# For each alert: the series, when to look, and whether it fires then.
CASES = {
    "SweeperWorkerAbsent": [
        ({}, 10, True),
        ({"state_up": "1x2"}, 30, True),
        ({"state_up": "1x2", 'state_up{namespace="other"}': 1}, 30, True),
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
    ],
    "SweeperJobOverdue": [
        (DUE, 90, True),
        (DUE, 70, False),
        (DUE | PAUSED, 90, False),
        (DUE | CLOSED, 90, True),
    ],
    "SweeperBacklogOld": [
        (ON | LEFT, 90, True),
        (ON | PENDING | DUE, 90, True),
        (ON | PENDING | {"last_completed_timestamp_seconds": 5}, 5 * HOUR, False),
        (ON | LEFT, 50, False),
        (ON | LEFT | PAUSED, 90, False),
        (PLAN | LEFT, 90, False),
        (ON | LEFT | CLOSED, 5 * HOUR, False),
        (ON | LEFT | OPENS_AT_1H, 2 * HOUR, False),
        (ON | LEFT | OPENS_AT_1H, 3 * HOUR, True),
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
        (CLOSED, 5 * HOUR, False),
        ({'held{reason="replica_lag"}': 1} | CLOSED, 5 * HOUR, False),
        ({'held{reason="replica_lag"}': 1} | OPENS_AT_1H, 130, True),
    ],
    "SweeperNewQuarantine": [
        ({"last_quarantined_timestamp_seconds": 0}, 10, True),
        ({"last_quarantined_timestamp_seconds": 0}, 70, False),
    ],
    "SweeperIncidentOpen": [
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


def replicated(name, labels, value):
    """The series as two replicas report it. A number stands for a constant."""
    values = value if isinstance(value, str) else f"{value}x400"
    return [
        {"series": f'{name}{{job="any",instance="{replica}",{labels}}}', "values": values}
        for replica in "ab"
    ]


def expectation(series, minutes, query, counts):
    expected = [{"labels": labels, "value": count} for labels, count in counts.items()]
    check = {"expr": query, "eval_time": f"{minutes}m", "exp_samples": expected}
    return {"interval": "5m", "input_series": series, "promql_expr_test": [check]}


def verify(folder, tests):
    path = folder / "rules-test.json"
    suite = {"rule_files": [str(ALERTS)], "evaluation_interval": "5m", "tests": tests}
    path.write_text(json.dumps(suite))
    promtool("test", "rules", path)


def test_each_alert_fires_once_for_all_replicas_and_only_when_it_should(tmp_path):
    tests = []
    for alert in (rule["alert"] for rule in RULES):
        assert {fires for *_, fires in CASES[alert]} == {True, False}
        for given, minutes, fires in CASES[alert]:
            series = []
            for selector, value in given.items():
                name, _, labels = selector.rstrip("}").partition("{")
                series += replicated(f"sweeper_{name}", f'sweep="s",{labels}', value)
            query = f'count(ALERTS{{alertname="{alert}",alertstate="firing"}})'
            tests.append(expectation(series, minutes, query, {"{}": 1} if fires else {}))

    verify(tmp_path, tests)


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
    with registry(platform) as metrics:
        platform.sweeper("run", "stalled", "rare", "plan")
        assert platform.run("sharded", "--shard", "1/2").outcome == "ok"
        app.respond = lambda request: Reply(400)
        platform.sweeper("run", "failing", "paused")
        platform.sweeper("pause", "paused")
        platform.sweeper("pause", "resting", "--for", "7d")
        now, series = time.time(), []
        for name, labels, value, *_ in samples(metrics):
            text = ",".join(f'{key}="{label}"' for key, label in labels.items())
            series += replicated(name, text, round(value - now * ("timestamp" in name)))
    expected = {
        "SweeperJobOverdue": ["stalled", "never", "failing", "sharded"],
        "SweeperUnitsFailing": ["failing"],
        "SweeperPauseForgotten": ["paused"],
    }
    firing = {f'{{alertname="{a}",sweep="{job}"}}': 1 for a in expected for job in expected[a]}
    query = 'count by (alertname, sweep) (ALERTS{alertstate="firing"})'

    verify(tmp_path, [expectation(series, 25 * HOUR, query, firing)])

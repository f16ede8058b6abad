"""What the chart renders and refuses."""

import json
import tomllib

import yaml

from deploy import generate
from tests.deploy.chart import POSTGRES, ROOT, helm_template, objects
from tests.support import need


def test_bad_values_are_refused_with_their_cause():
    for values, cause in [
        ({"replicas": 2}, "cannot share SQLite"),
        ({"replicaCount": 2}, "replicaCount"),
        ({"state": {"urlSecret": {"nmae": "state"}}}, "nmae"),
        ({"state": {"settings": {"url": "postgresql://db/state"}}}, "url"),
        ({"serviceMonitor": {"enabled": "yes"}}, "boolean"),
        ({"terminationGracePeriodSeconds": 30}, "terminationGracePeriodSeconds"),
        ({"config": '[state]\nlease = "5s"'}, "must not have [state]"),
        ({"config": "[jobs"}, "not valid TOML"),
    ]:
        done = helm_template(values)
        assert done.returncode != 0, values
        assert cause in done.stderr


def test_only_sqlite_gets_a_volume_and_the_extras_are_opt_in():
    sqlite, postgres = objects({}), objects(POSTGRES)

    always = {"ConfigMap/sweeper", "Deployment/sweeper", "Service/sweeper", "CronJob/sweeper-pass"}
    assert set(postgres) == always
    assert set(sqlite) == always | {"PersistentVolumeClaim/sweeper"}
    assert sqlite["Deployment/sweeper"]["spec"]["strategy"] == {"type": "Recreate"}


def test_pods_are_locked_down_and_only_workers_are_behind_the_service():
    rendered = objects({})
    cron = rendered["CronJob/sweeper-pass"]["spec"]
    worker = rendered["Deployment/sweeper"]["spec"]["template"]
    one_off = cron["jobTemplate"]["spec"]["template"]
    selector = rendered["Service/sweeper"]["spec"]["selector"].items()
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]

    assert cron["suspend"] is True
    assert selector <= worker["metadata"]["labels"].items()
    assert not selector <= one_off["metadata"]["labels"].items()
    for pod in (worker["spec"], one_off["spec"]):
        [container] = pod["containers"]
        assert pod["enableServiceLinks"] is False
        assert container["image"] == f"sweeper:{version}"
        assert container["securityContext"]["readOnlyRootFilesystem"] is True
        assert {"name": "tmp", "mountPath": "/tmp"} in container["volumeMounts"]


def test_a_change_of_config_replaces_the_pods():
    changes = [
        {},
        {"config": '[sinks.lake]\nurl = "/lake"'},
        {"state": {"settings": {"lease": "9s"}}},
    ]
    pods = [objects(values)["Deployment/sweeper"]["spec"]["template"] for values in changes]

    assert len({pod["metadata"]["annotations"]["checksum/config"] for pod in pods}) == len(changes)


def test_monitoring_uses_the_files_in_the_grafana_folder():
    on = {"enabled": True, "labels": {"release": "prometheus"}}
    rendered = objects({"serviceMonitor": on, "prometheusRule": on, "dashboards": on})

    alerts = yaml.safe_load((ROOT / "grafana/alerts.yml").read_text())
    assert rendered["PrometheusRule/sweeper"]["spec"] == alerts
    shipped = [json.loads(t) for t in rendered["ConfigMap/sweeper-dashboards"]["data"].values()]
    sources = [json.loads(f.read_text()) for f in ROOT.glob("grafana/dashboards/*.json")]
    assert sources
    assert {each["uid"]: each for each in shipped} == {each["uid"]: each for each in sources}
    monitor, service = rendered["ServiceMonitor/sweeper"], rendered["Service/sweeper"]
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    assert monitor["spec"]["selector"]["matchLabels"] == service["metadata"]["labels"]
    assert monitor["spec"]["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]


def test_the_plain_manifests_are_current():
    for name, text in generate.render(need("helm")).items():
        assert (ROOT / "deploy/kustomize" / name).read_text() == text, "run `make generate`"

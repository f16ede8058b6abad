"""What the chart renders and refuses."""

import json
import subprocess
import tomllib

import yaml

from deploy import generate
from sweeper.config.console import ConsoleSettings
from tests.deploy.chart import (
    CONSOLE,
    EVERYTHING,
    FILES,
    HELMS,
    POSTGRES,
    PROXY,
    ROOT,
    config_map,
    files,
    helm_template,
    objects,
    pods,
)
from tests.support import need

ROUTES = {
    "ingress": {"enabled": True},
    "httpRoute": {"enabled": True, "parentRefs": [{"name": "a"}]},
}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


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
        ({"image": {"digest": "latest"}}, "digest"),
        ({"podLabels": {"app.kubernetes.io/component": "x"}}, "selects its Pods"),
        ({"affinity": {"podAffinity": {REQUIRED: [{"topologyKey": "zone"}]}}}, "share a node"),
        ({"migrations": {"../sweeper.toml": ""}}, "../sweeper.toml"),
        ({"migrations": {"a": "", "a/1.sql": ""}}, "both a file and a folder"),
        ({"schemas": {"a.json": "{"}}, "a.json is not valid JSON"),
        ({"schemas": {"a": "{}"}}, "does not end in .json"),
        (ROUTES, "give [console] a `url`"),
        (ROUTES | {"config": '[console]\nurl = "https://a.example/${P}"'}, "no ${VAR}"),
        ({"config": CONSOLE, "httpRoute": {"enabled": True}}, "parentRefs"),
    ]:
        done = helm_template(values)
        assert done.returncode != 0, values
        assert cause in done.stderr


def test_only_sqlite_gets_a_volume_and_the_extras_are_opt_in():
    sqlite, postgres = objects({}), objects(POSTGRES)

    always = ["ConfigMap", "CronJob", "Deployment", "Pod", "Service"]
    assert sorted(each["kind"] for each in postgres.values()) == always
    assert sorted(each["kind"] for each in sqlite.values()) == sorted(
        [*always, "PersistentVolumeClaim"]
    )
    for pod in pods(sqlite):
        [term] = pod["spec"]["affinity"]["podAffinity"][REQUIRED]
        assert term["labelSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    assert not any("affinity" in pod["spec"] for pod in pods(postgres))


def test_pods_are_locked_down_and_only_workers_are_behind_the_service():
    rendered = objects({})
    cron = rendered["CronJob/sweeper-pass"]["spec"]
    worker, *others = pods(rendered)
    selector = rendered["Service/sweeper"]["spec"]["selector"].items()
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]

    assert cron["suspend"] is True
    assert selector <= worker["metadata"]["labels"].items()
    assert not any(selector <= pod["metadata"]["labels"].items() for pod in others)
    for pod in (each["spec"] for each in (worker, *others)):
        [container] = pod["containers"]
        assert pod["enableServiceLinks"] is False
        assert container["image"] == f"sweeper:{version}"
        assert container["securityContext"]["readOnlyRootFilesystem"] is True
        assert {"name": "tmp", "mountPath": "/tmp"} in container["volumeMounts"]


def test_every_pod_gets_the_values_that_a_cluster_demands():
    worker, *others = pods(objects(EVERYTHING))

    for pod in (worker, *others):
        spec = pod["spec"]
        assert pod["metadata"]["labels"]["team"] == "platform"
        assert spec["initContainers"] == [PROXY | {"restartPolicy": "Always"}]
        assert [each["image"] for each in spec["containers"]] == ["sweeper@sha256:" + "0" * 64]
        assert spec["priorityClassName"] == EVERYTHING["priorityClassName"]
        assert spec["affinity"] == EVERYTHING["affinity"]
        assert spec["securityContext"]["fsGroup"] == 1000680000
        assert not {"runAsUser", "runAsGroup"} & set(spec["securityContext"])
    [spread] = worker["spec"]["topologySpreadConstraints"]
    assert spread["topologyKey"] == "zone"
    assert spread["labelSelector"]["matchLabels"].items() < worker["metadata"]["labels"].items()


def test_the_ids_can_be_left_to_the_cluster():
    for pod in pods(objects({"podSecurityContext": None})):
        context = pod["spec"]["securityContext"]
        assert set(context) == {"runAsNonRoot", "seccompProfile", "fsGroupChangePolicy"}


def test_the_name_can_be_changed():
    assert "Service/sweeper-janitor" in objects({"nameOverride": "janitor"})
    assert all("/janitor" in name for name in objects({"fullnameOverride": "janitor"}))


def test_files_arrive_byte_for_byte():
    rendered = objects(FILES)
    given = {f"{folder}/{name}": text for folder in FILES for name, text in FILES[folder].items()}

    for pod in pods(rendered):
        mounted = files(rendered, config_map(pod))
        assert "[state]" in mounted.pop("sweeper.toml")
        assert mounted == given


def test_a_change_of_config_makes_new_pods_before_the_old_ones_stop():
    changes = [
        {},
        {"config": '[sinks.lake]\nurl = "/lake"'},
        {"state": {"settings": {"lease": "9s"}}},
        {"migrations": {"1.sql": "select 1"}},
        {"migrations": {"1.sql": "select 2"}},
    ]
    specs = [objects(values)["Deployment/sweeper"]["spec"] for values in changes]

    assert len({config_map(spec["template"])["name"] for spec in specs}) == len(changes)
    assert specs[0]["strategy"]["rollingUpdate"]["maxUnavailable"] == 0


def test_a_route_leads_only_to_where_the_worker_serves_the_console():
    for rest in ("", "/", ":8443/a/b.c/", "/sweeper/ui/"):
        url = f"https://Ops.example{rest}"
        rendered = objects(ROUTES | {"config": f'[console]\nurl = "{url}"'})
        [ingress] = rendered["Ingress/sweeper"]["spec"]["rules"]
        route = rendered["HTTPRoute/sweeper"]["spec"]
        path = ConsoleSettings(url).prefix + "/ui"

        assert [ingress["host"]] == route["hostnames"] == ["ops.example"]
        assert [each["path"] for each in ingress["http"]["paths"]] == [path]
        matches = [rule["matches"] for rule in route["rules"]]
        assert matches == [[{"path": {"type": "PathPrefix", "value": path}}]]


def test_helm_3_and_4_render_the_same():
    on = {"enabled": True}
    everything = EVERYTHING | ROUTES | {"serviceMonitor": on, "prometheusRule": on}

    for version, program in HELMS.items():
        said = subprocess.check_output([need(program), "version", "--short"], text=True)
        assert said.startswith(f"v{version}.")
    for values in ({}, {"podSecurityContext": None}, everything):
        assert objects(values, version=3) == objects(values, version=4)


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

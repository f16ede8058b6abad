"""The manifests, judged by a real Kubernetes API server under the `restricted` profile."""

import json
import subprocess

import pytest

from tests.deploy.chart import EVERYTHING, FILES, HELMS, ROOT, as_yaml, config_map, render
from tests.support import need

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("cluster")]

APPLY = ("apply", "--validate=strict", "--warnings-as-errors")


def test_the_chart_applies_and_its_cron_job_makes_a_job(kubectl):
    for account in ("default", "sweeper"):  # a Pod needs its own, and no controller makes any
        kubectl("create", "serviceaccount", account).check_returncode()
    long = "a-release-whose-name-is-as-long-as-helm-would-permit"
    for release, values in {"lite": {}, long: EVERYTHING}.items():
        applied = kubectl(*APPLY, "-f-", stdin=render(values, release))
        assert applied.returncode == 0, applied.stderr

    templates = kubectl("get", "cronjobs", "--output=name").stdout.split()
    assert len(templates) == 2
    for number, template in enumerate(templates):
        job = kubectl("create", "job", f"n{number}", f"--from={template}", "--warnings-as-errors")
        assert job.returncode == 0, job.stderr


def test_the_plain_manifests_apply(kubectl):
    applied = kubectl(*APPLY, "--dry-run=server", "--kustomize", ROOT / "deploy/kustomize")

    assert applied.returncode == 0, applied.stderr


def test_the_server_would_catch_an_insecure_pod_or_an_unknown_field(kubectl):
    for volume, cause in [
        ({"name": "host", "hostPath": {"path": "/data"}}, "restricted"),
        ({"name": "typo", "emptyDirr": {}}, "emptyDirr"),
    ]:
        applied = kubectl(*APPLY, "--dry-run=server", "-f-", stdin=render({"volumes": [volume]}))
        assert applied.returncode != 0
        assert cause in applied.stderr


@pytest.mark.parametrize("version", HELMS)
def test_an_upgrade_keeps_what_running_workers_use(kubectl, version):
    namespace = f"--namespace=helm{version}"

    def upgrade(values):
        command = [need(HELMS[version]), "upgrade", "--install", "sweeper", ROOT / "deploy/chart"]
        command += [namespace, "--create-namespace", f"--kubeconfig={kubectl.config}", "--values=-"]
        return subprocess.run(command, input=as_yaml(values), capture_output=True, text=True)

    def get(*what):
        return json.loads(kubectl("get", *what, namespace, "--output=json").stdout)

    def configs():
        return {each["metadata"]["name"]: each["data"] for each in get("configmaps")["items"]}

    upgrade(FILES).check_returncode()
    good = configs()
    # What the Deployment's controller would make.
    spec = {
        k: v for k, v in get("deployment/sweeper")["spec"].items() if k in ("selector", "template")
    }
    running = {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "metadata": {"name": "old"},
        "spec": spec,
    }
    kubectl("create", namespace, "-f-", stdin=json.dumps(running)).check_returncode()

    for broken in ("[jobs.one]", "[jobs.two]"):
        upgrade({"config": broken}).check_returncode()
        assert good.items() <= configs().items()
        assert len(configs()) == 2
    assert "would start an empty state" in upgrade({"nameOverride": "other"}).stderr

    kubectl("scale", namespace, "replicaset/old", "--replicas=0").check_returncode()
    upgrade({}).check_returncode()
    assert list(configs()) == [config_map(get("deployment/sweeper")["spec"]["template"])["name"]]

"""The manifests, judged by a real Kubernetes API server under the `restricted` profile."""

import pytest

from tests.deploy.chart import EVERYTHING, ROOT, render

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("cluster")]

APPLY = ("apply", "--validate=strict", "--warnings-as-errors")


def test_the_chart_applies_and_its_cron_job_makes_a_job(kubectl):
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

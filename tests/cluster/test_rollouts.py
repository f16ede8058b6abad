"""What the chart's values do to running Pods."""

import json

import httpx
import pytest

from tests.cluster.images import SWEEPER
from tests.cluster.node import ADDRESS
from tests.cluster.release import CONFIG, PATIENCE, POSTGRES
from tests.support import read_lake, wait_until

MISTAKES = {
    "evry": CONFIG.replace("every", "evry"),
    "/tmp/lake": CONFIG.replace("/lake", "/tmp/lake"),
}
FILES = """schemas = "schemas"

[fleet]
directory = "${SHOP_URL}"

[jobs.scope-migration]
every = "2s"
mode = "on"
folder = "migrations"
"""
# OpenShift's own ids are above those that the user namespace has.
ASSIGN_IDS = """Object{spec: Object.spec{securityContext: Object.spec.securityContext{
    runAsUser: 54321, fsGroup: 54321}}}"""
RESTRICTED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
PROXY = """
import asyncio, signal, sys

signal.signal(signal.SIGTERM, lambda *_: sys.exit())

async def copy(reader, writer):
    while data := await reader.read(65536):
        writer.write(data)
    writer.close()

async def forward(reader, writer):
    theirs = await asyncio.open_connection(*sys.argv[1:])
    await asyncio.gather(copy(reader, theirs[1]), copy(theirs[0], writer))

async def serve():
    await (await asyncio.start_server(forward, "0.0.0.0", 6432)).serve_forever()

asyncio.run(serve())
"""


def test_helm_test_runs_doctor(release):
    release.install()
    healthy = release.helm("test", "sweeper", "--logs")
    assert healthy.returncode == 0 and "event-drain" in healthy.stdout, healthy

    release.sql("DROP TABLE events")
    broken = release.helm("test", "sweeper", "--logs")
    assert broken.returncode == 1 and "problem" in broken.stdout, broken


@pytest.mark.parametrize("state", [{}, POSTGRES], ids=["sqlite", "postgresql"])
def test_a_broken_config_fails_the_rollout_and_the_old_pod_goes_on(release, state):
    old = release.install(**state)

    def refusals():
        statuses = [release.container(pod) for pod in release.workers()]
        ends = [status.get("lastState", {}).get("terminated", {}) for status in statuses]
        return "".join(end["message"] for end in ends if end.get("exitCode") == 2)

    for named, config in MISTAKES.items():
        failed = release.upgrade("--wait", "--timeout=15s", config=config, **state)
        assert failed.returncode == 1 and "UPGRADE FAILED" in failed.stderr, failed
        wait_until(lambda named=named: named in refusals(), PATIENCE)
        assert release.serving() == [old]

    # A restarted container reads its config afresh.
    release.inside(old, "sh", "-c", "kill 1")
    back = {"restartCount": 1, "ready": True}
    wait_until(lambda: back.items() <= release.container(old).items(), PATIENCE)
    release.await_shipped(release.emit())
    assert httpx.get(f"{release.url(old)}/readyz").is_success

    release.install(config=CONFIG.replace("2s", "3s"), **state)
    wait_until(lambda: old not in release.workers(), PATIENCE)
    release.await_shipped(release.emit())


def test_schemas_and_migrations_can_be_given_as_values(release):
    schemas = {
        "paid.json": json.dumps({"properties": {"total": {"$ref": "shared/money.json"}}}),
        "shared/money.json": json.dumps({"type": "integer"}),
    }
    migrations = {"0001_notes.sql": "CREATE TABLE notes (id int);"}
    release.sql("CREATE TABLE scopes AS SELECT 'acme' AS scope_id")
    bad, good = release.emit('{"total": "much"}'), release.emit('{"total": 3}')

    pod = release.install(config=CONFIG + FILES, schemas=schemas, migrations=migrations)

    release.await_shipped(good)
    assert [str(line["id"]) for line in read_lake(release.lake)] == [str(good)]
    [refused] = release.sweeper(pod, "quarantine", "list")
    assert [each["event_id"] for each in refused["events"]] == [str(bad)]
    wait_until(lambda: release.sql("SELECT to_regclass('notes')") == [("notes",)], PATIENCE)


def test_a_pod_with_no_ids_runs_as_the_user_that_admission_picks(release):
    api, name = "admissionregistration.k8s.io/v1beta1", release.namespace
    pods = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
    policy = {
        "matchConstraints": {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}},
            "resourceRules": [pods | {"operations": ["CREATE"]}],
        },
        "mutations": [
            {"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": ASSIGN_IDS}}
        ],
        "reinvocationPolicy": "Never",
    }
    release.create("MutatingAdmissionPolicy", name, api, spec=policy)
    release.create("MutatingAdmissionPolicyBinding", name, api, spec={"policyName": name})
    # A policy takes a moment to come into force.
    context = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    probe = {"name": "probe", "image": "none", "securityContext": RESTRICTED}
    spec = json.dumps({"spec": {"securityContext": context, "containers": [probe]}})
    trial = ["run", "probe", "--image=none", "--dry-run=server", f"--overrides={spec}", "-ojson"]
    wait_until(lambda: "54321" in release.kubectl(*trial), PATIENCE)

    pod = release.install(podSecurityContext=None)

    asked = release.get("deployment", "sweeper")["spec"]["template"]["spec"]["securityContext"]
    assert not {"runAsUser", "runAsGroup", "fsGroup"} & set(asked)
    assert release.inside(pod, "id") == "uid=54321 gid=0(root) groups=0(root),54321"
    release.await_shipped(release.emit())
    assert release.helm("test", "sweeper").returncode == 0
    assert release.run_job("by-hand") == ("Complete", [0])


def test_the_pods_of_a_sharded_job_end_although_they_have_a_proxy(release, postgres):
    proxy = {
        "name": "proxy",
        "image": f"{SWEEPER}:test",
        "command": ["python", "-c", PROXY, ADDRESS, str(postgres.port)],
        "startupProbe": {"tcpSocket": {"port": 6432}, "periodSeconds": 1, "failureThreshold": 60},
        "securityContext": RESTRICTED,
    }
    through_proxy = release.shop.replace(f":{postgres.port}/", ":6432/")
    release.install(
        config=CONFIG.replace('every = "2s"', ""),
        env=[{"name": "SHOP_URL", "value": through_proxy}],
        extraContainers=[proxy],
        **POSTGRES | {"pass": {"shards": 2}},
    )
    event = release.emit()

    assert release.run_job("sharded") == ("Complete", [0, 0])
    assert [str(line["id"]) for line in read_lake(release.lake)] == [str(event)]

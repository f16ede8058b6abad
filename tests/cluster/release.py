"""The chart, installed in a namespace of its own, beside a database to sweep."""

import json
from pathlib import Path

import psycopg

from tests.cluster.images import SWEEPER
from tests.cluster.node import ADDRESS, ROOT, attempt, run
from tests.support import wait_until

PATIENCE = 120  # seconds; only a failing test waits this long
TOKEN = "a-token-for-the-console"
CONFIG = """
[sinks.lake]
url = "/lake"

[api.tokens]
on-call = { token = "${TOKEN}", role = "operator" }

[jobs.event-drain]
every = "2s"
database = "${SHOP_URL}"
table = "events"
envelope = "plain"
sink = "lake"
"""
VALUES = {
    "image": {"repository": SWEEPER, "tag": "test", "pullPolicy": "Never"},
    "config": CONFIG,
    "terminationGracePeriodSeconds": 60,
    "envFrom": [{"secretRef": {"name": "secrets"}}],
    "volumes": [{"name": "lake", "persistentVolumeClaim": {"claimName": "lake"}}],
    "volumeMounts": [{"name": "lake", "mountPath": "/lake"}],
}
POSTGRES = {"state": {"urlSecret": {"name": "secrets", "key": "STATE_URL"}}}
STORAGE = {"storage": "1Gi"}


class Release:
    def __init__(self, namespace, postgres):
        self.namespace = namespace
        self.shop = postgres.create_database()
        self.sql(
            "CREATE TABLE events (id serial PRIMARY KEY, type text, payload text, drained_at text)"
        )
        run("kubectl", "create", "namespace", namespace)
        restricted = "pod-security.kubernetes.io/enforce=restricted"
        run("kubectl", "label", "namespace", namespace, restricted)
        urls = {"SHOP_URL": self.shop, "STATE_URL": postgres.create_database()}
        secrets = {name: url.replace("127.0.0.1", ADDRESS) for name, url in urls.items()}
        self.create("Secret", "secrets", stringData=secrets | {"TOKEN": TOKEN})
        self.volume_for("sweeper")
        self.lake = self.volume_for("lake")
        claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": STORAGE}}
        self.create("PersistentVolumeClaim", "lake", spec=claim)

    def volume_for(self, claim):
        """A folder of root's, which only `fsGroup` makes writable, as with a cloud's new disk."""
        folder = Path("/var/lib/volumes", self.namespace, claim)
        folder.mkdir(parents=True)
        node = {"key": "kubernetes.io/hostname", "operator": "Exists"}
        spec = {
            "accessModes": ["ReadWriteOnce"],
            "capacity": STORAGE,
            "claimRef": {"namespace": self.namespace, "name": claim},
            "local": {"path": str(folder)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [node]}]}},
        }
        self.create("PersistentVolume", f"{self.namespace}-{claim}", spec=spec)
        return folder

    def sql(self, statement, *values):
        with psycopg.connect(self.shop) as connection:
            cursor = connection.execute(statement, values or None)
            return cursor.fetchall() if cursor.description else None

    def emit(self, payload="{}"):
        """Add an event to the outbox, and return its id."""
        add = "INSERT INTO events (type, payload) VALUES ('paid', %s) RETURNING id"
        return self.sql(add, payload)[0][0]

    def await_shipped(self, event):
        stamp = "SELECT 1 FROM events WHERE id = %s AND drained_at IS NOT NULL"
        wait_until(lambda: self.sql(stamp, event), PATIENCE)

    def kubectl(self, *argv, stdin=""):
        return run("kubectl", f"--namespace={self.namespace}", *argv, stdin=stdin)

    def create(self, kind, name, api="v1", **fields):
        manifest = {"apiVersion": api, "kind": kind, "metadata": {"name": name}} | fields
        self.kubectl("create", "--filename=-", stdin=json.dumps(manifest))

    def get(self, *argv):
        return json.loads(self.kubectl("get", *argv, "--output=json"))

    def helm(self, *argv, stdin=""):
        return attempt("helm", f"--namespace={self.namespace}", *argv, stdin=stdin)

    def upgrade(self, *options, **values):
        command = ["upgrade", "--install", "sweeper", ROOT / "deploy/chart", "--values=-"]
        return self.helm(*command, *options, stdin=json.dumps(VALUES | values))

    def install(self, **values):
        """Install or upgrade the chart, and return a worker's Pod once all are Ready."""
        done = self.upgrade(**values)
        assert done.returncode == 0, done.stderr
        self.kubectl("rollout", "status", "deployment/sweeper", f"--timeout={PATIENCE}s")
        return wait_until(self.serving, PATIENCE)[0]

    def workers(self):
        pods = self.get("pods", "--selector=app.kubernetes.io/component=worker")["items"]
        return [pod["metadata"]["name"] for pod in pods]

    def serving(self):
        """The names of the Pods to which the Service would send a request."""
        slices = self.get("endpointslices", "--selector=kubernetes.io/service-name=sweeper")
        endpoints = [each for part in slices["items"] for each in part["endpoints"] or []]
        return [each["targetRef"]["name"] for each in endpoints if each["conditions"]["ready"]]

    def container(self, pod):
        """The status of a Pod's container."""
        return self.get("pod", pod)["status"].get("containerStatuses", [{}])[0]

    def url(self, pod):
        return f"http://{self.get('pod', pod)['status']['podIP']}:9464"

    def inside(self, pod, *argv):
        return self.kubectl("exec", pod, "--", *argv)

    def sweeper(self, pod, *argv):
        return [*map(json.loads, self.inside(pod, "sweeper", *argv, "--json").splitlines())]

    def delete(self, pod):
        """Delete a Pod. Returns its exit code, which is 137 if the grace period ran out."""
        # A finalizer keeps its last status to be read.
        self.kubectl("patch", "pod", pod, '--patch={"metadata": {"finalizers": ["test/keep"]}}')
        self.kubectl("delete", "pod", pod, "--wait=false")
        ended = wait_until(lambda: self.container(pod)["state"].get("terminated"), PATIENCE)
        return ended["exitCode"]

    def run_job(self, name):
        """Make a Job from the CronJob. Returns how it ended, and its Pods' exit codes."""
        self.kubectl("create", "job", name, "--from=cronjob/sweeper-pass")

        def ending():
            conditions = self.get("job", name)["status"].get("conditions", [])
            return {each["type"] for each in conditions} & {"Complete", "Failed"}

        [ended] = wait_until(ending, PATIENCE)
        pods = self.get("pods", f"--selector=job-name={name}")["items"]
        states = [pod["status"]["containerStatuses"][0]["state"] for pod in pods]
        return ended, [state["terminated"]["exitCode"] for state in states]

    def describe(self):
        """What explains a failure."""
        logs = ["logs", "--selector=app.kubernetes.io/name", "--all-containers", "--prefix"]
        commands = [["get", "pods"], ["events"], [*logs, "--ignore-errors", "--tail=20"]]
        done = [attempt("kubectl", f"--namespace={self.namespace}", *argv) for argv in commands]
        return "\n".join(each.stdout + each.stderr for each in done)

"""Renders the chart, and stands in for the kubelet that would run its Pods."""

import json
import re
import subprocess
from pathlib import Path

import yaml

from tests.support import need

ROOT = Path(__file__).parents[2]
POSTGRES = {"replicas": 3, "state": {"urlSecret": {"name": "state"}}}
# Every option but those whose kinds belong to the Prometheus operator.
EVERYTHING = POSTGRES | {
    "env": [{"name": "TZ", "value": "UTC"}],
    "envFrom": [{"secretRef": {"name": "tokens"}}],
    "volumes": [{"name": "lake", "persistentVolumeClaim": {"claimName": "lake"}}],
    "volumeMounts": [{"name": "lake", "mountPath": "/lake"}],
    "imagePullSecrets": [{"name": "registry"}],
    "serviceAccountName": "sweeper",
    "podAnnotations": {"team": "platform"},
    "nodeSelector": {"pool": "batch"},
    "tolerations": [{"key": "batch", "operator": "Exists"}],
    "pass": {"shards": 4},
    "dashboards": {"enabled": True},
    "podDisruptionBudget": {"enabled": True},
    "networkPolicy": {
        "enabled": True,
        "from": [{"namespaceSelector": {}}],
        "egress": [{"ports": [{"port": 5432}]}],
    },
}


def helm_template(values, release="sweeper"):
    command = [need("helm"), "template", release, ROOT / "deploy/chart", "--values=-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def render(values, release="sweeper"):
    done = helm_template(values, release)
    assert done.returncode == 0, done.stderr
    return done.stdout


def objects(values):
    """The rendered objects, by `Kind/name`."""
    found = filter(None, yaml.safe_load_all(render(values)))
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in found}


def launch(rendered, pod, root, secrets, **variables):
    """The arguments and environment of a Pod's container, with its volumes made under `root`."""
    [container] = pod["containers"]
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    paths = set(mounts.values()) - {"/tmp"}  # the test's own files are there
    mounted = re.compile(f"(?:{'|'.join(paths)})(?=/)")

    def moved(text):
        return mounted.sub(lambda path: f"{root}{path[0]}", text)

    for volume in pod["volumes"]:
        folder = Path(f"{root}{mounts[volume['name']]}")
        folder.mkdir(parents=True, exist_ok=True)
        if "configMap" in volume:
            for name, text in rendered[f"ConfigMap/{volume['configMap']['name']}"]["data"].items():
                (folder / name).write_text(moved(text))
    for each in container["env"]:
        if secret := each.get("valueFrom", {}).get("secretKeyRef"):
            variables[each["name"]] = secrets[secret["name"]][secret["key"]]
        else:
            variables[each["name"]] = moved(each["value"])
    args = [re.sub(r"\$\((\w+)\)", lambda name: variables[name[1]], a) for a in container["args"]]
    return args, variables

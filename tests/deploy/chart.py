"""Renders the chart, and stands in for the kubelet that would run its Pods."""

import re
import subprocess
from pathlib import Path

import yaml

from tests.support import need

ROOT = Path(__file__).parents[2]
HELMS = {3: str(ROOT / ".tools/helm3/bin/helm"), 4: "helm"}
CONSOLE = '[console]\nurl = "https://ops.example/sweeper"\n'
PROXY = {
    "name": "proxy",
    "image": "proxy:1",
    "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
}
FILES = {
    "schemas": {
        "order%2Fplaced.json": '{"$ref": "common/a b.json"}',
        "common/a b.json": '\ufeff{"title": "{{ caf\xe9 }} <no value> \U0001f9f9"}\r\n',
        "common/a_b.json": "true",
    },
    "migrations": {"2026_it's: #1/migration.sql": "  select 1;\t\n---\n-- \x1b\n\n", "0.sql": ""},
}
POSTGRES = {"replicas": 3, "state": {"urlSecret": {"name": "state"}}}
# Every option but those whose kinds belong to the Prometheus operator or the Gateway API.
EVERYTHING = (
    POSTGRES
    | FILES
    | {
        "nameOverride": "janitor",
        "image": {"digest": "sha256:" + "0" * 64},
        "config": CONSOLE,
        "extraContainers": [PROXY],
        "podLabels": {"team": "platform"},
        "podSecurityContext": {"runAsUser": None, "runAsGroup": None, "fsGroup": 1000680000},
        "priorityClassName": "system-cluster-critical",
        "affinity": {
            "nodeAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": {
                    "nodeSelectorTerms": [
                        {"matchExpressions": [{"key": "ssd", "operator": "Exists"}]}
                    ]
                }
            }
        },
        "topologySpreadConstraints": [
            {"topologyKey": "zone", "maxSkew": 2, "whenUnsatisfiable": "DoNotSchedule"}
        ],
        "ingress": {"enabled": True, "className": "nginx", "tlsSecret": "ops"},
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
)


def helm_template(values, release="sweeper", version=4):
    command = [need(HELMS[version]), "template", release, ROOT / "deploy/chart", "--values=-"]
    return subprocess.run(command, input=as_yaml(values), capture_output=True, text=True)


def as_yaml(values):
    return yaml.safe_dump(values)  # JSON's surrogate pairs are not YAML


def render(values, release="sweeper", version=4):
    done = helm_template(values, release, version)
    assert done.returncode == 0, done.stderr
    return done.stdout


def objects(values, version=4):
    """The rendered objects, by `Kind/name`."""
    found = filter(None, yaml.safe_load_all(render(values, version=version)))
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in found}


def pods(rendered):
    """The Pods of a worker, of a one-off pass and of `helm test`."""
    kinds = {each["kind"]: each for each in rendered.values()}
    one_off = kinds["CronJob"]["spec"]["jobTemplate"]["spec"]["template"]
    return kinds["Deployment"]["spec"]["template"], one_off, kinds["Pod"]


def config_map(pod):
    return pod["spec"]["volumes"][0]["configMap"]


def files(rendered, source):
    """What a volume of a ConfigMap holds, by path."""
    data = rendered[f"ConfigMap/{source['name']}"]["data"]
    return {item["path"]: data[item["key"]] for item in source.get("items", [])} or data


def launch(rendered, pod, root, secrets, **variables):
    """The arguments and environment of a Pod's container, with its volumes made under `root`."""
    [container] = pod["containers"]
    mounts = {mount["name"]: mount["mountPath"].rstrip("/") for mount in container["volumeMounts"]}
    paths = set(mounts.values()) - {"/tmp"}  # the test's own files are there
    mounted = re.compile(f"(?<![\\w-])(?:{'|'.join(paths)})(?![\\w-])")

    def moved(text):
        return mounted.sub(lambda path: f"{root}{path[0]}", text)

    for volume in pod["volumes"]:
        folder = Path(f"{root}{mounts[volume['name']]}")
        folder.mkdir(parents=True, exist_ok=True)
        if "configMap" in volume:
            for name, text in files(rendered, volume["configMap"]).items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_text(moved(text))
    for each in container["env"]:
        if secret := each.get("valueFrom", {}).get("secretKeyRef"):
            variables[each["name"]] = secrets[secret["name"]][secret["key"]]
        else:
            variables[each["name"]] = moved(each["value"])
    args = [re.sub(r"\$\((\w+)\)", lambda name: variables[name[1]], a) for a in container["args"]]
    return args, variables

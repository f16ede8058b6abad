"""A cluster of one node, inside the namespaces that `isolate.sh` makes and that end it."""

import json
import os
import secrets
import subprocess
from pathlib import Path

from tests.cluster.images import SANDBOX
from tests.support import wait_until

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / ".tools/cluster"
PROGRAMS = TOOLS / "programs"
FOLDER = Path("/run/cluster")
ADDRESS = "10.88.0.1"  # of the bridge that isolate.sh makes

CONTAINERD = f"""
version = 2
[plugins."io.containerd.grpc.v1.cri"]
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
sandbox_image = "{SANDBOX}"
cni = {{ bin_dir = "{PROGRAMS}/debian/usr/lib/cni", conf_dir = "{FOLDER}/cni" }}
"""
NETWORK = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "type": "bridge",
    "bridge": "pods",
    "ipam": {"type": "host-local", "subnet": "10.88.0.0/24", "gateway": ADDRESS},
}
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "featureGates": {"KubeletInUserNamespace": True},
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "makeIPTablesUtilChains": False,
    "localStorageCapacityIsolation": False,
    "imageGCHighThresholdPercent": 100,
    "resolvConf": "",
    "syncFrequency": "3s",  # how soon a changed ConfigMap reaches a Pod; by default a minute
    # Nothing outside the network namespace can reach it.
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
}
API_SERVER = f"""--etcd-servers=http://127.0.0.1:2379 --cert-dir=. --advertise-address={ADDRESS}
    --authorization-mode=RBAC --token-auth-file=tokens.csv --service-cluster-ip-range=10.0.0.0/24
    --service-account-issuer=test --service-account-key-file=accounts.key
    --service-account-signing-key-file=accounts.key --kubelet-preferred-address-types=InternalIP
    --feature-gates=MutatingAdmissionPolicy=true
    --runtime-config=admissionregistration.k8s.io/v1beta1=true"""
CONTROLLER = "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0"


def attempt(*argv, stdin=""):
    return subprocess.run([*map(str, argv)], input=stdin, capture_output=True, text=True)


def run(*argv, stdin=""):
    done = attempt(*argv, stdin=stdin)
    assert done.returncode == 0, f"{argv}\n{done.stdout}\n{done.stderr}"
    return done.stdout.strip()


def is_isolated():
    return Path("/proc/self/uid_map").read_text().split() == ["0", "200000", "65536"]


def start():
    folders = [PROGRAMS / each for each in ("bin", "debian/usr/bin", "debian/usr/sbin")]
    os.environ["PATH"] = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
    os.environ["KUBECONFIG"] = str(FOLDER / "kubeconfig")
    write_files()

    spawn("containerd", "--config=containerd.toml")
    spawn("etcd", "--unsafe-no-fsync")
    spawn("kube-apiserver", API_SERVER)
    await_success("ctr", "version")
    for archive in TOOLS.glob("images/*.tar"):
        run("ctr", "--namespace=k8s.io", "images", "import", archive)
    await_success("kubectl", "get", "--raw=/readyz")
    spawn("kube-controller-manager", CONTROLLER)
    spawn("kube-scheduler", CONTROLLER)
    spawn("kubelet", f"--config=kubelet.json --kubeconfig=kubeconfig --node-ip={ADDRESS}")
    await_success("kubectl", "wait", "node/node", "--for=condition=Ready", "--timeout=5s")


def write_files():
    token = secrets.token_hex()
    server = {"server": f"https://{ADDRESS}:6443", "certificate-authority": "apiserver.crt"}
    kubeconfig = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (FOLDER / "cni").mkdir(parents=True)
    (FOLDER / "cni/pods.conf").write_text(json.dumps(NETWORK))
    (FOLDER / "containerd.toml").write_text(CONTAINERD)
    (FOLDER / "kubelet.json").write_text(json.dumps(KUBELET))
    (FOLDER / "kubeconfig").write_text(json.dumps(kubeconfig))
    (FOLDER / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    run("openssl", "genrsa", "-out", FOLDER / "accounts.key", "2048")


def spawn(program, options):
    with (FOLDER / f"{program}.log").open("w") as log:
        subprocess.Popen([program, *options.split()], cwd=FOLDER, stdout=log, stderr=log)


def await_success(*argv):
    try:
        wait_until(lambda: attempt(*argv).returncode == 0, timeout=60)
    except AssertionError as error:
        error.add_note(f"{argv}: {attempt(*argv).stderr}")
        error.add_note(run("tail", "--lines=15", *FOLDER.glob("*.log")))
        raise

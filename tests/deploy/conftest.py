import json
import secrets
import subprocess
from contextlib import ExitStack

import pytest

from tests.support import free_port, need, wait_until


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    """kubectl, for a real API server with no nodes, in a namespace that is `restricted`."""
    folder, token = tmp_path_factory.mktemp("cluster"), secrets.token_hex()
    etcd, peer, port = (f"http://127.0.0.1:{free_port()}", free_port(), free_port())
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    key = [need("openssl"), "genrsa", "-out", folder / "accounts.key", "2048"]
    subprocess.run(key, check=True, capture_output=True)
    commands = {
        need("etcd"): f"""--listen-client-urls={etcd} --advertise-client-urls={etcd}
            --listen-peer-urls=http://127.0.0.1:{peer}""",
        need("kube-apiserver"): f"""--etcd-servers={etcd} --secure-port={port} --cert-dir=.
            --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
            --authorization-mode=RBAC --token-auth-file=tokens.csv
            --service-cluster-ip-range=10.0.0.0/24 --service-account-issuer=test
            --service-account-key-file=accounts.key
            --service-account-signing-key-file=accounts.key""",
    }
    server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "apiserver.crt"}
    context = {"cluster": "test", "user": "test", "namespace": "test"}
    config = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": context}],
        "current-context": "test",
    }
    (folder / "config").write_text(json.dumps(config))
    client = [need("kubectl"), f"--kubeconfig={folder}/config", f"--cache-dir={folder}/cache"]

    def kubectl(*argv, stdin=""):
        return subprocess.run([*client, *argv], input=stdin, capture_output=True, text=True)

    with ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("w"))
        for program, options in commands.items():
            process = subprocess.Popen([program, *options.split()], cwd=folder, stderr=log)
            stack.enter_context(process)
            stack.callback(process.kill)
        wait_until(lambda: kubectl("get", "--raw=/readyz").returncode == 0, timeout=90)
        labels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
        kubectl("create", "namespace", "test").check_returncode()
        kubectl("label", "namespace", "test", *labels).check_returncode()
        kubectl.config = folder / "config"
        yield kubectl

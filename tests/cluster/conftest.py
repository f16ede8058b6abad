"""Pods under a real kubelet. Only `make cluster-test` runs these tests."""

import secrets

import pytest

from tests.cluster import node
from tests.cluster.release import Release
from tests.support.postgres import Postgres, find_binaries


@pytest.fixture(scope="session")
def cluster():
    if not node.is_isolated():
        pytest.exit("A kubelet must not run as the host's root. Use `make cluster-test`.", 2)
    node.start()


@pytest.fixture(scope="session")
def postgres(cluster):
    rules = node.FOLDER / "pg_hba.conf"
    rules.write_text("host all all all trust\n")
    with Postgres.started(find_binaries(), listen_addresses="*", hba_file=rules) as server:
        yield server


@pytest.fixture
def release(postgres):
    release = Release(f"test-{secrets.token_hex(4)}", postgres)
    yield release
    print(release.describe())  # pytest shows it only for a failure
    node.run("kubectl", "delete", "namespace", release.namespace, "--wait=false")

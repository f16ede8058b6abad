"""MinIO on loopback. The `minio` fixture is an empty bucket:

platform.config["sinks"]["lake"] = minio.sink()
platform.run("event-drain")
assert read_lake(minio.download(tmp_path / "copy"))
"""

import json
import os
import subprocess
from contextlib import suppress

import httpx
import pytest

from tests.support.ids import ulid
from tests.support.process import free_port, need, wait_until

KEYS = {"access_key_id": "sweeper-tests", "secret_access_key": "loopback-only-secret"}


class Bucket:
    def __init__(self, endpoint):
        self.name = ulid().lower()
        self.endpoint = endpoint
        self.options = {"endpoint": endpoint, "region": "us-east-1"} | KEYS
        self._put("")

    def sink(self, **options):
        """A `[sinks.NAME]` table."""
        return {"url": f"s3://{self.name}/lake", "options": self.options | options}

    @property
    def store(self):
        """obstore's own view of the sink."""
        from obstore.store import from_url

        url = self.sink()["url"]
        return from_url(url, config=self.options, client_options={"allow_http": True})

    def download(self, folder):
        store = self.store
        for entry in store.list().collect():
            path = folder / entry["path"]
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(store.get(entry["path"]).bytes())
        return folder

    def allow_unsigned(self, *actions):
        """What a sink with `skip_signature` may do."""
        statement = {
            "Effect": "Allow",
            "Principal": {"AWS": ["*"]},
            "Action": actions,
            "Resource": [f"arn:aws:s3:::{self.name}", f"arn:aws:s3:::{self.name}/*"],
        }
        self._put("?policy=", json.dumps({"Version": "2012-10-17", "Statement": [statement]}))

    def _put(self, query, body=""):
        signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", ":".join(KEYS.values())]
        url = f"{self.endpoint}/{self.name}{query}"
        command = [need("curl"), "-fsS", "--noproxy", "*", "-XPUT", *signed, "-d", body, url]
        unhashed = ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "-H", "content-type: text/json"]
        subprocess.run([*command, *unhashed], check=True)


@pytest.fixture(scope="session")
def minio_server(tmp_path_factory):
    address, folder = f"127.0.0.1:{free_port()}", tmp_path_factory.mktemp("minio")
    env = {f"MINIO_{name}": "off" for name in ("UPDATE", "BROWSER", "CALLHOME_ENABLE")}
    env |= dict(zip(("MINIO_ROOT_USER", "MINIO_ROOT_PASSWORD"), KEYS.values(), strict=True))
    command = [need("minio"), "server", "--quiet", "--address", address, folder / "data"]

    def is_ready():
        assert server.poll() is None, "MinIO has exited"
        with suppress(httpx.TransportError):
            return httpx.get(f"http://{address}/minio/health/cluster").is_success

    with subprocess.Popen(command, env=os.environ | env | {"HOME": str(folder)}) as server:
        try:
            wait_until(is_ready)
            yield f"http://{address}"
        finally:
            server.kill()


@pytest.fixture
def minio(minio_server):
    return Bucket(minio_server)

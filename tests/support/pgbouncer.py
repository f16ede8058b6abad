"""A real PgBouncer in transaction mode, with a pool so small that clients must share it."""

import os
import socket
import subprocess
import tempfile
from contextlib import AbstractContextManager
from pathlib import Path

from tests.support.process import free_port, need, wait_until

CONFIG = """
[databases]
* = host=127.0.0.1 port={server} user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 3
"""


class PgBouncer(AbstractContextManager):
    """Stopping it and starting it again is an outage for those who connect through it."""

    def __init__(self, postgres):
        self._program = need("pgbouncer")
        self._postgres = postgres
        self._port = free_port()

    def url(self, direct):
        return direct.replace(f":{self._postgres.port}/", f":{self._port}/")

    def start(self):
        user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        with tempfile.NamedTemporaryFile("w", suffix=".ini") as file:
            config = Path(file.name)
            config.write_text(CONFIG.format(server=self._postgres.port, port=self._port))
            config.chmod(0o644)
            self._process = subprocess.Popen([self._program, "--quiet", config], user=user)
            wait_until(self._listens)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()

    def _listens(self):
        assert self._process.poll() is None, "PgBouncer exited"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0

"""A throwaway PostgreSQL server. Each pytest process starts its own."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import psycopg

from tests.support.process import free_port, wait_until

SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "max_connections": 200,
    "shared_buffers": "32MB",
    "fsync": "off",
    "synchronous_commit": "off",
    "full_page_writes": "off",
    "timezone": "Asia/Kathmandu",  # so that code which assumes UTC fails
}


def find_binaries():
    """The folder that holds `initdb`, or None. Debian keeps it off the path."""
    candidates = [shutil.which("initdb"), *Path("/usr/lib/postgresql").glob("*/bin/initdb")]
    return next((Path(path).resolve().parent for path in candidates if path), None)


class Postgres:
    def __init__(self, port):
        self.port = port
        self._databases = []
        self._connection = None  # kept open, since connecting costs as much as most statements

    @classmethod
    @contextmanager
    def started(cls, binaries, **settings):
        with tempfile.TemporaryDirectory(prefix="sweeper-postgres-") as folder:
            user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
            if user:
                shutil.chown(folder, user)
            options = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
            initdb = ["-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
            subprocess.run([binaries / "initdb", "-D", "data", *initdb], check=True, **options)

            server = cls(free_port())
            flags = [f"--{k}={v}" for k, v in (SETTINGS | settings | {"port": server.port}).items()]
            command = [binaries / "postgres", "-D", "data", *flags]
            server._version = int(Path(folder, "data/PG_VERSION").read_text())
            server._log = Path(folder, "log")
            with server._log.open("w") as err:
                server._launch = partial(subprocess.Popen, command, stderr=err, **options)
                try:
                    server._start()
                    yield server
                finally:
                    server._stop(signal.SIGQUIT)

    def restart(self, signum):
        """SIGINT is a clean shutdown. SIGQUIT is a crash, from which the server recovers."""
        self._stop(signum)
        self._start()

    def _start(self):
        self._process = self._launch()
        wait_until(lambda: self._process.poll() is not None or self._answers())
        assert self._process.poll() is None, self._log.read_text()
        # A first visit writes the catalog's cache file, which each new database then starts with.
        psycopg.connect(self.url("template1")).close()

    def _stop(self, signum):
        if self._connection:
            self._connection.close()
        self._process.send_signal(signum)
        self._process.wait()

    def url(self, database="postgres", user="postgres"):
        return f"postgresql://{user}@127.0.0.1:{self.port}/{database}"

    def execute(self, statement):
        """Run a statement that belongs to no one database, such as CREATE ROLE."""
        if self._connection is None or self._connection.closed:
            self._connection = psycopg.connect(self.url(), autocommit=True)
        self._connection.execute(statement)

    def create_database(self, name=None, template=None):
        """The URL of a new database: empty, or a copy of the one that `template` names."""
        name = name or f"test_{uuid.uuid4().hex}"
        copy = "STRATEGY FILE_COPY" if self._version >= 15 else ""  # the quicker way, with no fsync
        self.execute(f'CREATE DATABASE "{name}" TEMPLATE {template or "DEFAULT"} {copy}')
        self._databases.append(name)
        return self.url(name)

    def drop_databases(self):
        while self._databases:
            self.execute(f'DROP DATABASE IF EXISTS "{self._databases.pop()}" WITH (FORCE)')

    def _answers(self):
        try:
            self.execute("SELECT 1")
        except psycopg.OperationalError:
            return False
        return True

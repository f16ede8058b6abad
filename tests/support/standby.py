"""A real standby of a test's PostgreSQL server."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager

from tests.support.postgres import Postgres, find_binaries
from tests.support.process import free_port, wait_until


@contextmanager
def standby_of(primary):
    binaries, standby = find_binaries(), Postgres(free_port())
    with tempfile.TemporaryDirectory() as folder:
        user = "nobody" if os.geteuid() == 0 else None
        if user:
            shutil.chown(folder, user)
        copy = [binaries / "pg_basebackup", "-d", primary.url(), "-RN", "-cfast", "-D", "data"]
        subprocess.run(copy, check=True, user=user, cwd=folder)
        serve = [binaries / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(standby.port)]
        serve += ["-k", "", "--max_connections=200"]
        with subprocess.Popen(serve, user=user, cwd=folder) as process:
            try:
                wait_until(standby._answers)
                yield standby
            finally:
                process.send_signal(signal.SIGQUIT)

"""Baselines on the raw drivers, each run as a process: `python bare.py FUNCTION ARGUMENT...`."""

import sqlite3
import sys
from contextlib import closing

BEHIND = """
    SELECT scope_id, tenant_id, vertical_version_id FROM scopes
    WHERE status = 'active' AND forked_from IS NULL AND kind <> 'preview'
        AND migration_failed_version IS NULL AND vertical_version_id IS NOT NULL
        AND provisioned_version_id IS DISTINCT FROM vertical_version_id
"""


def connect(url):
    """A connection that commits each statement, and its mark for a parameter."""
    if url.startswith("sqlite"):
        return sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None), "?"
    import psycopg

    return psycopg.connect(url, autocommit=True), "%s"


def poll_stores(url, folder):
    directory, _ = connect(url)
    for (scope,) in directory.execute("SELECT scope_id FROM scopes WHERE status = 'active'"):
        with closing(sqlite3.connect(f"{folder}/{scope}.db")) as store:
            query = "SELECT * FROM outbox WHERE drained_at IS NULL ORDER BY id LIMIT 200"
            assert not store.execute(query).fetchall()


def reconcile(url, hook, concurrency):
    from concurrent.futures import ThreadPoolExecutor

    import httpx

    (directory, mark), client = connect(url), httpx.Client()

    def provision(row):
        scope, tenant, version = row
        body = {"tenantId": tenant, "scopeId": scope, "expectedVersion": version}
        client.post(hook, json=body).raise_for_status()
        return version, scope

    receipt = f"UPDATE scopes SET provisioned_version_id = {mark} WHERE scope_id = {mark}"
    with ThreadPoolExecutor(int(concurrency)) as pool:
        for done in pool.map(provision, directory.execute(BEHIND).fetchall()):
            directory.execute(receipt, done)


def delete_in_batches(url, cutoff, size):
    database, mark = connect(url)
    oldest = f"SELECT id FROM log WHERE at < {mark} ORDER BY at LIMIT {size}"
    among = f"IN ({oldest})" if mark == "?" else f"= ANY (ARRAY({oldest}))"
    while database.execute(f"DELETE FROM log WHERE id {among}", [cutoff]).rowcount:
        pass


def archive_in_batches(url, cutoff, size, path):
    import gzip

    database, _ = connect(url)
    oldest = f"SELECT id FROM audit WHERE at < '{cutoff}' ORDER BY at LIMIT {size}"
    move = f"COPY (DELETE FROM audit WHERE id = ANY (ARRAY({oldest})) RETURNING *) TO STDOUT"
    with gzip.open(path, "wb") as file:
        while True:
            with database.transaction(), database.cursor().copy(move) as copy:
                if not file.write(b"".join(copy)):
                    break


def copy_from(url, path):
    import gzip

    database, _ = connect(url)
    with gzip.open(path) as file, database.cursor().copy("COPY audit FROM STDIN") as copy:
        while block := file.read(1 << 16):
            copy.write(block)


def delete_at_once(url, cutoff):
    database, mark = connect(url)
    database.execute(f"DELETE FROM log WHERE at < {mark}", [cutoff])


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])

"""The tables that Celery's result backend and DBOS create, archived and restored."""

import subprocess
import sys
from datetime import timedelta

import pytest
import sqlalchemy as sa

from tests.support.first_config import init, uncomment

pytestmark = pytest.mark.slow

CELERY = """
import sys
from celery import Celery

backend = Celery(backend="db+" + sys.argv[1], broker="memory://").backend
for n in range(4):
    backend.mark_as_done(f"done-{n}", {"n": n, "text": "é"})
backend.mark_as_failure("failed", ValueError("no"), traceback="Traceback")
backend.mark_as_started("running")
"""
DBOS = """
import sys
from dbos import DBOS

DBOS(config={"name": "shop", "system_database_url": sys.argv[1], "enable_otlp": False})

@DBOS.step()
def double(n):
    return 2 * n

@DBOS.workflow()
def order(n):
    DBOS.set_event("total", double(n))
    return {"n": n}

DBOS.launch()
for n in range(5):
    order(n)
DBOS.destroy()
"""


def written_by(program, platform):
    db = platform.create_database("app")
    url = db.url.replace("postgresql:", "postgresql+psycopg:")
    script = platform.root / "program.py"
    script.write_text(program)
    done = subprocess.run([sys.executable, script, url], capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return db


def round_trip(platform, db, tables, on=None, **settings):
    """Archive, delete and restore five rows. Returns what the tables held while they were gone."""

    def dump():
        return [sorted(db.execute(f"select * from {table}"), key=repr) for table in tables]

    before = dump()
    job = {"kind": "retention", "database": db.url, "retain": "7d", "archive": "lake", "mode": "on"}
    children = [{"table": table, "on": on} for table in tables[1:]]
    platform.configure("old", table=tables[0], children=children, **job, **settings)
    young = platform.run("old")
    assert (young.outcome, young.report["eligible"], young.report["kept"]) == ("ok", 0, {}), young
    platform.advance(timedelta(days=8))

    run = platform.run("old")

    assert (run.outcome, run.report["archived"], run.report["deleted"]) == ("ok", 5, 5), run
    between = dump()
    assert run.report["children_deleted"] == sum(map(len, before[1:]))
    restore = platform.sweeper("archive", "restore", "old", "--all")
    assert restore.code == 0, restore.stdout + restore.stderr
    assert dump() == before
    return between


def test_retention_deletes_celerys_old_results(platform):
    db = written_by(CELERY, platform)
    ended = "status in ('SUCCESS', 'FAILURE')"
    job = {"age_column": "date_done", "time_zone": "UTC", "where": ended}  # Celery writes UTC

    (left,) = round_trip(platform, db, ["celery_taskmeta"], **job)

    assert [row[1] for row in left] == ["running"]


def test_init_spares_celerys_unfinished_tasks(platform):
    path, _ = init(platform, written_by(CELERY, platform).url)

    job = uncomment(path)["celery-taskmeta"]  # in some zones it asks which one Celery writes
    assert (job["age_column"], job["where"]) == ("date_done", "\"status\" IN ('SUCCESS')")


def test_retention_deletes_dbos_workflows_with_their_steps_and_events(platform):
    db = written_by(DBOS, platform)
    schema = None if platform.layout.dialect == "sqlite" else "dbos"
    found = sa.inspect(db.engine)
    prefix = f"{schema}." if schema else ""
    # Some refer to their workflow by a foreign key, and some only by its id.
    names = [
        name
        for name in found.get_table_names(schema)
        if "workflow_uuid" in [column["name"] for column in found.get_columns(name, schema)]
    ]
    names.sort(key=lambda name: name != "workflow_status")
    assert len(db.execute(f"select * from {prefix}operation_outputs")) == 10

    left = round_trip(
        platform,
        db,
        [prefix + name for name in names],
        on={"workflow_uuid": "workflow_uuid"},
        age_column="updated_at",
        time_format="epoch_ms",
        where="status = 'SUCCESS'",
    )

    assert not any(left)

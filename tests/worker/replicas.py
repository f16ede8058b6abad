"""Starting several real workers, and reading what they did."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.engine import toy
from tests.support import wait_until

ON_POSTGRES = pytest.mark.layouts("postgres-shared")


def start(platform, count=1, envs=None):
    envs = envs or [{}] * count
    workers = [platform.worker(env=toy.ENV | env, wait=False) for env in envs]
    for worker in workers:
        wait_until(worker.is_healthy)
        wait_until(lambda worker=worker: is_ready(worker))
    return workers


def is_ready(worker):
    return worker.get("/readyz").is_success


def metric(worker, name, **labels):
    """The value of one of the worker's series, or None."""
    for family in text_string_to_metric_families(worker.get("/metrics").text):
        for sample in family.samples:
            if (sample.name, sample.labels) == (f"sweeper_{name}", labels):
                return sample.value
    return None


def runs(platform, where="true"):
    query = f"SELECT * FROM sweeper_runs WHERE {where} ORDER BY started_at, id"
    with platform.state.engine.connect() as connection:
        return connection.exec_driver_sql(query).all()


def holder(workers, run):
    return next(worker for worker in workers if run.actor.split("-")[-2] == str(worker.pid))


def stop_the_clock(state, at):
    """From now on the state's clock reads what the table `clock` holds."""
    state.execute(f"CREATE TABLE clock AS SELECT timestamptz '{at}' AS at")
    state.execute(
        "CREATE FUNCTION public.clock_timestamp() RETURNS timestamptz"
        " LANGUAGE sql AS 'SELECT at FROM clock'"
    )
    state.execute(
        f"ALTER DATABASE {state.engine.url.database} SET search_path = public, pg_catalog"
    )

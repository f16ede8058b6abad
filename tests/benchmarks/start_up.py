"""How long the commands that only look take to answer."""

from tests.benchmarks.frame import Comparison, run_sweeper, time_python
from tests.benchmarks.retention import fill, settings


def beside_sqlalchemy(bench):
    database = next(bench.databases())
    fill(database, old=1)
    config = settings(database.fresh_copy())
    run_sweeper(bench.folder, config, "run", "retention")

    bare, helping, status = bench.medians(
        lambda: time_python("-c", "import sqlalchemy"),
        lambda: time_python("-m", "sweeper", "--help"),
        lambda: run_sweeper(bench.folder, config, "status").seconds,
    )
    yield Comparison("`sweeper --help`, beside importing SQLAlchemy", helping, bare, at_most=1)
    yield Comparison("`sweeper status`, beside importing SQLAlchemy", status, bare, at_most=2.5)

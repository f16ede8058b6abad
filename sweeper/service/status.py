"""How the jobs and the workers are doing."""

import msgspec

from sweeper.service.session import Session
from sweeper.state import overview as state_overview
from sweeper.state import unit_failures, workers
from sweeper.state.overview import Overview
from sweeper.state.unit_failures import UnitFailure


class FailingUnits(msgspec.Struct):
    """The units whose last try did not succeed. The counts include those past the limit."""

    count: int
    unsupported: int
    units: list[UnitFailure]


def overview(session: Session) -> Overview:
    return state_overview.overview(session.state)


def live_workers(session: Session) -> list[str]:
    with session.read() as tx:
        return [worker.id for worker in workers.alive(tx)]


def failing_units(session: Session, job: str | None, limit: int) -> FailingUnits:
    with session.read(job) as tx:
        failed, _ = unit_failures.count(tx, job)
        unsupported, _ = unit_failures.count(tx, job, unsupported=True)
        return FailingUnits(failed, unsupported, unit_failures.of(tx, job, limit))

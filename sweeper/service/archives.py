"""Listing, verifying and restoring what a job has archived."""

import re
from collections.abc import Iterator
from threading import Event

from sweeper import service
from sweeper.engine.job import Job
from sweeper.engine.requests import Request
from sweeper.errors import Mistake, SweeperError
from sweeper.loader import choose, load_jobs
from sweeper.retry import Retry
from sweeper.service.session import Session
from sweeper.state.archives import Entry as Entry
from sweeper.toolkit.archive import audit
from sweeper.toolkit.archive.audit import Audit as Audit
from sweeper.toolkit.archive.catalog import Catalog
from sweeper.toolkit.archive.restoring import Selection as Selection
from sweeper.toolkit.archive.restoring import restoring


def entries(
    session: Session, job: str, selection: Selection, before: str | None = None
) -> Iterator[Entry]:
    """The objects that hold something selected, newest first, from the one after `before`."""
    catalog = _catalog(session, job)
    if before is not None and not re.fullmatch(rf"{re.escape(job)}/dt=[\d-]{{10}}/.+", before):
        raise Mistake(f"--before takes an object's name, as `archive list {job}` shows it")
    found = catalog.newest_first(selection, before)
    return (entry for entry in found if catalog.contains(entry, selection))


def verify(session: Session, job: str, selection: Selection) -> Audit:
    """Read each selected object and manifest again. Damage begins an incident."""
    catalog = _catalog(session, job)
    result = audit.audit(catalog, selection)
    if catalog.state:
        try:
            with session.write() as tx:
                audit.record(tx, job, result, selection)
        except SweeperError as error:
            session.warn(f"the result was not recorded, since {error}")
        else:
            service.incidents.send_notifications(session, Event())
    return result


def restore(
    session: Session, job: str, selection: Selection, plan: bool, display: "service.manual.Display"
) -> "service.manual.Summary":
    """Put the selected items back, in a pass that waits for the job's lease."""
    request = Request(trigger="restore", actor=session.actor, plan=plan)
    restorer = restoring(_archiving_job(session, job), selection)
    return service.manual.run_jobs(session, [restorer], request, display, wait=True)


def _archiving_job(session: Session, name: str) -> Job:
    (job,) = choose(load_jobs(session.file), [name])
    if job.archive is None:
        raise Mistake(f"{name} has no archive")
    return job


def _catalog(session: Session, name: str) -> Catalog:
    """The job's catalog. An archive must stay readable when the state is lost."""
    job = _archiving_job(session, name)
    try:
        session.require_state()
        return Catalog(job, session.state, Retry())
    except SweeperError as error:
        session.warn(f"going by the sink alone, since {error}")
        return Catalog(job, None, Retry())

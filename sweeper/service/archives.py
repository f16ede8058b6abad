"""Listing, verifying, restoring and forgetting what a job has archived."""

import re
from collections.abc import Iterator
from threading import Event

from sweeper import service
from sweeper.engine.job import Job
from sweeper.engine.requests import Request
from sweeper.engine.runner import Runner
from sweeper.errors import Mistake, SweeperError
from sweeper.loader import choose, load_jobs
from sweeper.retry import Retry
from sweeper.service.session import Session
from sweeper.state import incidents
from sweeper.state.archives import Entry as Entry
from sweeper.state.runs import Run
from sweeper.telemetry.logs import RunLog
from sweeper.toolkit.archive import audit, places, protection
from sweeper.toolkit.archive.audit import Audit as Audit
from sweeper.toolkit.archive.catalog import Catalog
from sweeper.toolkit.archive.forgetting import forgetting
from sweeper.toolkit.archive.protection import Protection as Protection
from sweeper.toolkit.archive.restoring import Selection as Selection
from sweeper.toolkit.archive.restoring import restoring

OWNERS = places.LABEL  # an object's label that is for programs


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


def forget(
    session: Session, job: str, selection: Selection, missing: bool, plan: bool, shutdown: Event
) -> Run:
    """Stop expecting the selected objects that are gone, in a pass that waits for the lease.

    If the job has an incident about its archive, the whole is then verified, which may end it.
    """
    if not missing and selection == Selection():
        raise Mistake("say what to forget: --missing, or --run, --key, --scope, --since or --until")
    request = Request(trigger="forget", actor=session.actor, plan=plan)
    forgetter = forgetting(_archiving_job(session, job), selection)
    session.require_state()
    runner = Runner(session.state, shutdown, [RunLog()] if session.interface == "api" else [])
    (finished,) = runner.run_by_hand(forgetter, request, wait=True, until_done=False)
    with session.read() as tx:
        has_incident = bool(incidents.current(tx, job, "verification"))
    run = finished.run
    if has_incident and run.outcome == "ok" and (left := verify(session, job, Selection()).errors):
        run.warnings.append(f"the incident stays open: {left[0].error}")
    return run


def protected(session: Session, job: str) -> list[Protection]:
    """What restores have shielded from the job."""
    with session.read(job) as tx:
        return protection.in_force(tx, job)


def clear_protected(session: Session, job: str) -> list[Protection]:
    """Let the job's next pass take restored items again. Return the protections that it ends."""
    with session.write(job) as tx:
        return protection.clear(tx, job)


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

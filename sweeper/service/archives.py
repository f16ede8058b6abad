"""Listing, verifying, restoring and forgetting what a job has archived."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from threading import Event

import msgspec

from sweeper import service
from sweeper.engine.job import Job
from sweeper.engine.requests import Request
from sweeper.engine.runner import Runner
from sweeper.errors import Mistake, NotFound, SweeperError, describe, suggest
from sweeper.retry import Retry
from sweeper.service.session import Session
from sweeper.state import archives, incidents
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
_MOST_SEARCHED = 2000


def entries(
    session: Session, job: str, selection: Selection, before: str | None = None
) -> Iterator[Entry]:
    """The objects that hold something selected, newest first, from the one after `before`."""
    catalog = _catalog(session, job)
    if before is not None and not re.fullmatch(rf"{re.escape(job)}/dt=[\d-]{{10}}/.+", before):
        raise Mistake(f"--before takes an object's name, as `archive list {job}` shows it")
    found = catalog.newest_first(selection, before)
    return (entry for entry in found if catalog.contains(entry, selection))


class Objects(msgspec.Struct):
    """One page of an archive. `before` asks for the next page, and is null on the last."""

    objects: list[Entry]
    before: str | None


def recorded(
    session: Session, job: str, selection: Selection, before: str | None, limit: int
) -> Objects:
    """The objects that may hold something selected, newest first, by the state alone.

    It looks at a bounded number of them, so a page can be short without being the last.
    """
    archiving_job(session, job)
    looked_at = limit if selection == Selection() else _MOST_SEARCHED
    with session.read() as tx:
        page = archives.newest_first(tx, job, before, looked_at + 1)
    chosen = [it for it in page[:looked_at] if not it.is_void and selection.may_match(it)]
    if len(chosen) > limit:
        return Objects(chosen[:limit], chosen[limit - 1].name)
    return Objects(chosen, page[looked_at - 1].name if len(page) > looked_at else None)


def verify(session: Session, job: str, selection: Selection) -> Audit:
    """Read each selected object and manifest again. Damage begins an incident."""
    session.require("operator")
    catalog = _catalog(session, job)
    which = f"{'' if selection == Selection() else 'a part of '}the archive of {job}"
    try:
        result = audit.audit(catalog, selection)
    except Exception as error:  # of which whoever has stopped waiting must still learn
        if catalog.state:
            with suppress(SweeperError), session.write() as tx:
                session.record(tx, f"could not check {which}: {describe(error)}", job)
        raise
    if catalog.state:
        try:
            with session.write() as tx:
                audit.record(tx, job, result, selection)
                session.record(tx, f"checked {which}: {result}", job)
        except SweeperError as error:
            session.warn(f"the result was not recorded, since {error}")
        else:
            service.incidents.send_notifications(session, Event())
    return result


def parse_keys(keys: Iterable[str]) -> dict[str, list[str]]:
    """The values of each column, from texts such as `id=4711`."""
    values: dict[str, list[str]] = {}
    for key in keys:
        column, equals, value = key.partition("=")
        if not (column and equals):
            raise Mistake(f"a key is given as COLUMN=VALUE, not {key!r}")
        values.setdefault(column, []).append(value)
    return values


def require_choice(selection: Selection, everything: bool) -> None:
    """A restore takes the whole archive only when it is told to, and never for want of a filter."""
    if everything != (selection == Selection()):
        raise Mistake(
            "say what to restore: --run, --key, --scope, --tenant, --since or --until;"
            " or else --all"
        )


def restore(
    session: Session, job: str, selection: Selection, plan: bool, display: "service.manual.Display"
) -> "service.manual.Summary":
    """Put the selected items back, in a pass that waits for the job's lease."""
    request = Request(trigger="restore", actor=session.actor, plan=plan)
    restorer = restoring(archiving_job(session, job), selection)
    return service.manual.run_jobs(session, [restorer], request, display, wait=True)


def forget(
    session: Session, job: str, selection: Selection, missing: bool, plan: bool, shutdown: Event
) -> Run:
    """Stop expecting the selected objects that are gone, in a pass that waits for the lease.

    If the job has an incident about its archive, the whole is then verified, which may end it.
    """
    session.require("operator")
    if not missing and selection == Selection():
        raise Mistake("say what to forget: --missing, or --run, --key, --scope, --since or --until")
    request = Request(trigger="forget", actor=session.actor, plan=plan)
    forgetter = forgetting(archiving_job(session, job), selection)
    session.require_state()
    runner = Runner(session.state, shutdown, [] if session.interface == "command" else [RunLog()])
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
        session.record(tx, f"let {job} take restored items again", job)
        return protection.clear(tx, job)


def archiving_job(session: Session, name: str) -> Job:
    configured = session.jobs()
    if name not in configured:
        raise NotFound(f"there is no job {name!r}{suggest(name, configured)}")
    if configured[name].archive is None:
        raise Mistake(f"{name} has no archive")
    return configured[name]


def _catalog(session: Session, name: str) -> Catalog:
    """The job's catalog. An archive must stay readable when the state is lost."""
    job = archiving_job(session, name)
    try:
        session.require_state()
        return Catalog(job, session.state, Retry())
    except SweeperError as error:
        session.warn(f"going by the sink alone, since {error}")
        return Catalog(job, None, Retry())

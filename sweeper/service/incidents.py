"""Listing and ending incidents, and sending their notifications without a worker."""

from threading import Event

from sweeper.config.channels import load_channels
from sweeper.config.console import console_url
from sweeper.engine import failing, incidents
from sweeper.errors import SweeperError
from sweeper.service.session import Session
from sweeper.state import notifications, workers
from sweeper.state.incidents import Incident
from sweeper.state.notifications import Account


def history(session: Session, job: str | None, limit: int) -> list[Account]:
    """Incidents, the open ones first, each with what became of its notifications."""
    with session.read(job) as tx:
        return notifications.accounts(tx, job, limit)


def end(session: Session, incident_id: str) -> Incident:
    with session.write() as tx:
        ended = incidents.end_by_hand(tx, incident_id, session.actor)
        session.record(tx, f"ended the incident {ended.id} of {ended.job}", ended.job)
    return ended


def send_notifications(session: Session, shutdown: Event) -> None:
    """Send what is queued. A failure only warns, since the command's own work is done."""
    from sweeper.telemetry.notifier import Notifier  # slow to load, and listing does not need it

    try:
        with session.write() as tx:
            incidents.dismiss_all_but(tx, session.file.names("jobs"))
            has_workers = bool(workers.alive(tx))
        if not has_workers:
            failing.watch(session.state)
        channels, console = load_channels(session.file), console_url(session.file)
        Notifier(session.state, channels, shutdown, console).flush()
    except SweeperError as error:
        session.warn(f"no notifications were sent, since {error}")

"""The command `incidents`, and the sending of notifications where there may be no worker."""

from threading import Event
from typing import TYPE_CHECKING, Annotated

import typer

from sweeper.cli.options import DEFAULT_CONFIG, AnyJob, Config, Json, Limit, actor, existing_state
from sweeper.errors import SweeperError

if TYPE_CHECKING:
    from sweeper.config.file import ConfigFile
    from sweeper.state.database import State


def incidents(
    job: AnyJob = None,
    end: Annotated[
        str | None, typer.Option(metavar="ID", help="End this one, whose cause you accept.")
    ] = None,
    limit: Limit = 50,
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """List incidents, the open ones first, and what became of their notifications.

    Example: sweeper incidents old-exports
    """
    from sweeper.cli import output
    from sweeper.engine.incidents import end_by_hand
    from sweeper.state.notifications import accounts

    with existing_state(config, job) as state:
        if end is not None:
            with state.write() as tx:
                output.aside(f"ended: {end_by_hand(tx, end, actor()).message}")
        with state.read() as tx:
            now, found = tx.now, accounts(tx, job, limit)
    if as_json:
        return output.emit(*found)
    for it in found:
        standing = f"ended {output.relative(it.ended_at, now)}" if it.ended_at else "open"
        began = output.relative(it.began_at, now)
        output.say(f"{it.id}  {it.job}  {it.topic}  began {began}, {standing}")
        for line in filter(None, (it.message, it.ending)):
            output.say(f"  {line}")
        for d in it.deliveries:
            why = f" (try {d.tries}: {d.error})" if d.error else ""
            output.say(f"  {d.event} to {d.channel}: {d.status}{why}")
    return output.say(f"{sum(not it.ended_at for it in found)} open, of {len(found)} shown")


def notify(file: "ConfigFile", state: "State", shutdown: Event | None = None) -> None:
    """Send what is queued. Whatever goes wrong here, the command's work stands."""
    from sweeper.cli import output
    from sweeper.config.channels import load_channels
    from sweeper.engine.incidents import dismiss_all_but
    from sweeper.telemetry.notifier import Notifier

    try:
        with state.write() as tx:
            dismiss_all_but(tx, file.names("jobs"))
        Notifier(state, load_channels(file), shutdown or Event()).flush()
    except SweeperError as error:
        output.aside(f"no notifications were sent, since {error}")

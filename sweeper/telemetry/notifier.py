"""Sends the notifications that the state has queued. No pass waits for that."""

import hmac
import html
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Event

import msgspec

from sweeper import net
from sweeper.config.channels import Channel
from sweeper.errors import SweeperError, TimedOut, describe
from sweeper.plain import instant
from sweeper.state import incidents, notifications
from sweeper.state.database import State, StateDown
from sweeper.state.incidents import Incident
from sweeper.state.notifications import Dispatch, Status
from sweeper.telemetry.logs import log

TIMEOUT = 5.0
_HEADLINES = {"began": "Incident", "reminder": "Still open", "ended": "Ended"}


class Notifier:
    """Delivers notifications to the channels, each in order."""

    def __init__(
        self,
        state: State,
        channels: Mapping[str, Channel],
        shutdown: Event,
        console: str | None = None,
    ) -> None:
        self.channels = channels
        self._console = console  # the URL that it is under
        self._state = state
        self._shutdown = shutdown

    def flush(self) -> None:
        """Serve every channel once, side by side."""
        with ThreadPoolExecutor(len(self.channels) or 1) as pool:
            list(pool.map(self.serve, self.channels))

    def serve(self, name: str) -> None:
        """Send what is due on one channel, until it runs out or one does not get through."""
        with suppress(StateDown):  # it all stays queued, or ambiguous
            with self._state.read() as tx:
                if not notifications.has_work(tx, name):
                    return
            with self._state.write() as tx:
                incidents.remind(tx)
            with self._state.write() as tx:
                notifications.route(tx, self.channels)
            while not self._shutdown.is_set() and self._send_next(name):
                pass

    def _send_next(self, name: str) -> bool:
        with self._state.write() as tx:
            claimed = notifications.claim(tx, name)
        if claimed is None:
            return False
        incident, dispatch = claimed
        link = self._console and f"{self._console}/ui/{incident.page}"
        status, error = _send(self.channels[name], incident, dispatch, link)
        if error:
            log.warning("notification.unconfirmed", channel=name, status=status, error=error)
        with self._state.write() as tx:
            notifications.record_result(tx, dispatch, status, error)
        return status == "confirmed"


def _send(
    channel: Channel, incident: Incident, dispatch: Dispatch, link: str | None
) -> tuple[Status, str | None]:
    write = _slack if channel.format == "slack" else _json
    body = msgspec.json.encode(write(incident, dispatch, link))
    headers = {"content-type": "application/json"}
    if channel.secret:
        digest = hmac.digest(channel.secret.encode(), body, "sha256")
        headers["x-hub-signature-256"] = f"sha256={digest.hex()}"
    try:
        answer = net.request(
            "POST", channel.url, headers=headers, body=body, timeout=TIMEOUT, connect=TIMEOUT / 2
        )
    except (TimedOut, net.Unanswered) as error:
        return "ambiguous", describe(error)
    except SweeperError as error:
        return "failed", describe(error)
    return ("confirmed", None) if 200 <= answer.status < 300 else ("failed", str(answer))


def _json(incident: Incident, dispatch: Dispatch, link: str | None) -> dict[str, object]:
    return {
        "id": f"{incident.id}-{dispatch.number}",
        "event": dispatch.event,
        "at": instant(dispatch.at),
        "message": dispatch.message,
        "url": link,
        "incident": {
            "id": incident.id,
            "job": incident.job,
            "topic": incident.topic,
            "key": incident.key,
            "run_id": incident.run_id,
            "began_at": instant(incident.began_at),
        },
    }


def _slack(incident: Incident, dispatch: Dispatch, link: str | None) -> dict[str, object]:
    text = f"{_HEADLINES[dispatch.event]}: {incident.job} ({incident.topic}): {dispatch.message}"
    # Without markup Slack still makes a link of a bare URL.
    text = html.escape(f"{text}\n{link}" if link else text, quote=False)
    return {"text": text, "mrkdwn": False, "unfurl_links": False}

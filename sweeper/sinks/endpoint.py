"""An HTTP endpoint as a sink. It takes batches of events, and gives nothing back."""

import hashlib
from collections.abc import Sequence
from datetime import timedelta

from sweeper import net
from sweeper.config.sinks import SinkSettings
from sweeper.errors import PassFailed, SweeperError, Transient
from sweeper.retry import Retry

# Collectors often answer with one of these rather than with JSON.
_PLAIN_YES = (b"", b"ok", b"accepted")
_LONGEST_REST = 3600


class Overloaded(PassFailed):
    """The endpoint asked to be left alone for longer than a pass waits."""

    def __init__(self, message: str, rest: timedelta) -> None:
        super().__init__(message)
        self.rest = rest


class Endpoint:
    def __init__(self, settings: SinkSettings, job: str, retry: Retry) -> None:
        self._settings = settings
        self._job = job
        self._retry = retry

    def post(self, lines: Sequence[bytes]) -> bool:
        """True once the endpoint has the lines, and False if they are too large for it."""
        # Sorted, because stores are read side by side and so arrive in any order.
        key = hashlib.sha256(b"\n".join([self._job.encode(), *sorted(lines)])).hexdigest()
        headers = {"content-type": "application/x-ndjson"} | self._settings.headers
        try:
            answer = self._retry(
                lambda: net.request(
                    "POST",
                    self._settings.url,
                    headers=headers | {"idempotency-key": key},
                    timeout=self._settings.timeout.total_seconds(),
                    body=b"\n".join([*lines, b""]),
                )
            )
            if answer.status == 413:
                return False
            if answer.status // 100 != 2 or answer.body.strip(b" .\r\n").lower() not in _PLAIN_YES:
                answer.json()
        except SweeperError as error:
            message = f"the sink cannot take events: {error}"
            if isinstance(error, Transient) and error.retry_after > 0:
                rest = timedelta(seconds=min(error.retry_after, _LONGEST_REST))
                raise Overloaded(message, rest) from None
            raise PassFailed(message) from None
        return True

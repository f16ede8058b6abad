"""JSON logs on standard error, one object a line."""

import json
import logging
import sys
import threading
from collections.abc import MutableMapping
from typing import Any

import structlog

from sweeper.plain import plain, redacted
from sweeper.telemetry.events import Finished

_lock = threading.Lock()


class _StandardError:
    def write(self, line: str) -> None:
        with _lock:
            print(line, file=sys.stderr, flush=True)

    debug = info = warning = error = critical = exception = write


def _render(logger: object, method: str, event: MutableMapping[str, Any]) -> str:
    return json.dumps(redacted(plain(dict(event))))


log: structlog.typing.FilteringBoundLogger = structlog.wrap_logger(
    _StandardError(),
    processors=[
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
        _render,
    ],
    wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
)


class _Forward(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        fields = {"logger": record.name, "message": record.getMessage()}
        log.log(record.levelno, "library.message", **fields, exc_info=record.exc_info)


def capture_libraries() -> None:
    """Have libraries' warnings arrive as JSON, and redacted, like every other line."""
    logging.basicConfig(level=logging.WARNING, handlers=[_Forward()], force=True)
    logging.captureWarnings(True)


class RunLog:
    """Logs each run, but not one that only repeats the idle one before it."""

    def __init__(self) -> None:
        self._last_idle: dict[object, object] = {}

    def __call__(self, event: Finished) -> None:
        run = event.run
        idle = not event.progress and not run.errors and run.outcome in ("ok", "planned", "partial")
        summary = (run.outcome, run.reason, run.warnings, event.findings) if idle else None
        repeats = idle and self._last_idle.get((run.job, run.part)) == summary
        self._last_idle[run.job, run.part] = summary
        if repeats and run.trigger == "schedule":
            return
        fine = run.outcome in ("ok", "planned") and not run.warnings
        level = logging.ERROR if run.outcome in ("failed", "lost") else logging.WARNING
        fields = {name: value for name, value in plain(run).items() if value not in (None, [])}
        fields["run_id"], fields["sweep"] = fields.pop("id"), fields.pop("job")
        log.log(logging.INFO if fine else level, "pass.finished", **fields)

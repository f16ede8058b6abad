"""JSON logs on standard error, one object a line."""

import json
import logging
import sys
import threading
import traceback
from datetime import UTC, datetime

from sweeper.plain import plain, redacted
from sweeper.telemetry.events import Finished

_lock = threading.Lock()


def _write(level: str, event: str, /, **fields: object) -> None:
    """Log one line, with its secrets masked."""
    timestamp = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
    line = fields | {"event": event, "level": level, "timestamp": timestamp}
    text = json.dumps(redacted(plain(line)))
    with _lock:
        print(text, file=sys.stderr, flush=True)


class _Log:
    def info(self, event: str, **fields: object) -> None:
        _write("info", event, **fields)

    def warning(self, event: str, **fields: object) -> None:
        _write("warning", event, **fields)

    def error(self, event: str, **fields: object) -> None:
        _write("error", event, **fields)

    def exception(self, event: str, **fields: object) -> None:
        """Log an error with the traceback of the exception that is being handled."""
        self.error(event, **fields, exception=traceback.format_exc().rstrip())


log = _Log()


class _Forward(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        fields = {"logger": record.name, "message": record.getMessage()}
        if record.exc_info:
            fields["exception"] = logging.Formatter().formatException(record.exc_info)
        _write(record.levelname.lower(), "library.message", **fields)


def capture_libraries() -> None:
    """Have libraries' warnings arrive as JSON, and redacted, like every other line."""
    logging.basicConfig(level=logging.WARNING, handlers=[_Forward(logging.INFO)], force=True)
    logging.captureWarnings(True)


class RunLog:
    """Logs each run, but not one that only repeats the idle one before it."""

    def __init__(self) -> None:
        self._last_idle: dict[object, object] = {}

    def __call__(self, event: Finished) -> None:
        run = event.run
        idle = not (event.progress or event.cut_short or run.errors or run.outcome == "blocked")
        summary = (run.outcome, run.reason, run.warnings, event.findings) if idle else None
        repeats = idle and self._last_idle.get((run.job, run.part)) == summary
        self._last_idle[run.job, run.part] = summary
        if repeats and run.trigger == "schedule":
            return
        fine = run.outcome in ("ok", "planned") and not run.warnings
        level = "error" if run.outcome in ("failed", "lost") else "warning"
        fields = {name: value for name, value in plain(run).items() if value not in (None, [])}
        fields["run_id"], fields["sweep"] = fields.pop("id"), fields.pop("job")
        _write("info" if fine else level, "pass.finished", **fields)

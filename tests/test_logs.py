"""The shape of a log line."""

import json
import subprocess
import sys
from datetime import UTC, datetime

PROGRAM = """
import logging
from sweeper.redaction import conceal
from sweeper.telemetry.logs import capture_libraries, log

conceal("hunter2-hunter2")
capture_libraries()
library = logging.getLogger("library")
library.setLevel(logging.DEBUG)
library.debug("chatter")
log.info("worker.started", jobs=["a"])
try:
    raise ValueError("hunter2-hunter2")
except ValueError:
    log.exception("pass.crashed", sweep="a")
    library.warning("tried %s", "hunter2-hunter2", exc_info=True)
"""


def test_each_line_is_json_with_its_level_time_and_masked_traceback():
    before = datetime.now(UTC)
    ran = subprocess.run(
        [sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True
    )
    started, crashed, forwarded = map(json.loads, ran.stderr.splitlines())

    assert before <= datetime.fromisoformat(started.pop("timestamp")) <= datetime.now(UTC)
    assert started == {"event": "worker.started", "level": "info", "jobs": ["a"]}
    assert (crashed["event"], crashed["level"], crashed["sweep"]) == ("pass.crashed", "error", "a")
    assert (forwarded["event"], forwarded["level"]) == ("library.message", "warning")
    assert forwarded["logger"] == "library" and forwarded["message"].startswith("tried ")
    assert crashed["exception"] == forwarded["exception"]
    assert crashed["exception"].splitlines()[-1].startswith("ValueError: ")
    assert "hunter2" not in ran.stderr

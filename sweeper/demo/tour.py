"""The demo from start to end: build the platform, run the worker, show the result."""

import signal
import subprocess
import threading
import time
from pathlib import Path
from string import Template

from sweeper.demo import app, folder, worker
from sweeper.demo.parts import PARTS
from sweeper.demo.platform import TENANTS, Platform
from sweeper.demo.screen import Screen
from sweeper.errors import SweeperError
from sweeper.worker.signals import shutdown_on_signal

CONFIG = """\
# Written by `sweeper demo`, and replaced by the next one. Paths are relative to this file.

# The sweeper's own database: runs, leases, backoff and quarantine.
[state]
url = "${SWEEPER_DEMO_STATE:-sqlite:///sweeper.db}"

# The platform: its directory of scopes, and where each scope keeps its tables.
[fleet]
directory = "sqlite:///directory.sqlite"
stores = "sqlite:///scopes/{tenant_id}__{scope_id}.sqlite"
"""

_PARTS = {part.job: part for part in PARTS}
_SUGGESTIONS = [("runs", "every pass so far"), *(s for part in PARTS for s in part.suggestions)]
# In seconds.
_BETWEEN_LOOKS, _BETWEEN_ROUNDS_OF_WORK, _PATIENCE = 0.1, 3, 300


def give(path: Path, *, keep_running: bool, listen: str | None) -> None:
    platform, config = Platform(path), path / "sweeper.toml"
    screen = Screen(list(_PARTS))
    with folder.claim(path), app.serve(platform) as app_url:
        _build(platform, screen)
        text = CONFIG + "".join(part.config for part in PARTS)
        config.write_text(Template(text).safe_substitute(app=app_url))
        address = listen or worker.free_address()
        # Whatever ended the demo at once would orphan the worker.
        signalled = shutdown_on_signal(signal.SIGHUP, patient=True)
        with signalled as stop, worker.start(config, address) as running:
            screen.heading(f"Running `sweeper worker`, with metrics at http://{address}/metrics")
            _follow_until_done(running, screen, stop)
            if keep_running and not stop.is_set():
                screen.suggest(config, _SUGGESTIONS)
                screen.heading("Producing more work until Ctrl-C")
                _keep_busy(platform, running, screen, stop)
            if not stop.is_set():
                _let_finish(running, screen, stop)
            if not stop.is_set():
                _count_backlogs(config, screen)
    if not running.has_worked:
        return
    screen.heading("The worker has stopped. `sweeper status` says:")
    subprocess.run(worker.command(config, "status"), stderr=subprocess.STDOUT, check=False)
    screen.suggest(config, _SUGGESTIONS)
    screen.line("\nThe sample apps have stopped too; `demo --keep-running` keeps everything up.")


def _build(platform: Platform, screen: Screen) -> None:
    platform.create()
    size = f"{TENANTS} tenants with {len(platform.installs)} installs"
    screen.heading(f"Building a platform of {size} in {platform.folder}")
    for part in PARTS:
        screen.job(part.job, part.seed(platform))


def _follow_until_done(running: worker.Worker, screen: Screen, stop: threading.Event) -> None:
    """The work is done once every job has had a pass that left none."""
    busy, deadline = set(_PARTS), time.monotonic() + _PATIENCE
    while busy and not stop.wait(_BETWEEN_LOOKS):
        busy -= _tell_news(running, screen)
        if time.monotonic() > deadline:
            raise SweeperError(f"{', '.join(sorted(busy))} did not finish; see worker.log")


def _let_finish(running: worker.Worker, screen: Screen, stop: threading.Event) -> None:
    """Stop the worker between passes. Each pass is bounded by its budget, so this ends."""
    running.finish()
    while not (running.has_exited or stop.wait(_BETWEEN_LOOKS)):
        _tell_news(running, screen)
    _tell_news(running, screen)


def _count_backlogs(config: Path, screen: Screen) -> None:
    """The worker's passes counted while forks were being deleted under them. These are exact."""
    screen.heading("Running `sweeper run --all` once, to count what is left")
    with config.with_name("worker.log").open("ab") as log:
        subprocess.run(worker.command(config, "run", "--all"), stdout=log, stderr=log, check=False)


def _keep_busy(
    platform: Platform, running: worker.Worker, screen: Screen, stop: threading.Event
) -> None:
    while not stop.is_set():
        for part in PARTS:
            if part.produce:
                part.produce(platform)
        stop.wait(_BETWEEN_ROUNDS_OF_WORK)
        _tell_news(running, screen)


def _tell_news(running: worker.Worker, screen: Screen) -> set[str]:
    """Show the passes that have ended, and name the jobs that they left with nothing to do."""
    done = set()
    for run in running.new_passes():
        job, outcome = run["sweep"], run["outcome"]
        if outcome not in ("ok", "partial"):
            screen.job(job, f"{outcome:9}", run.get("reason", ""))
            continue
        screen.finished_pass(job, outcome, _PARTS[job].describe(run["report"]))
        if not run["more"]:
            done.add(job)
    return done

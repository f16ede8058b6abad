"""The demo from start to end: build the platform, run the worker, show the result."""

import secrets
import signal
import subprocess
import threading
import time
from pathlib import Path
from string import Template

from sweeper.demo import app, folder, screen, worker
from sweeper.demo.parts import PARTS, WAITING_PARTS
from sweeper.demo.platform import TENANTS, Platform
from sweeper.disk import make_private_file
from sweeper.errors import SweeperError
from sweeper.worker.signals import shutdown_on_signal

CONFIG = """\
# Written by `sweeper demo`, and replaced by the next one. Paths are relative to this file.

# Sweeper's own database: runs, leases, backoff and quarantine.
[state]
url = "${SWEEPER_DEMO_STATE:-sqlite:///sweeper.db}"

# The platform: its directory of scopes, and where each scope keeps its tables.
[fleet]
directory = "sqlite:///directory.sqlite"
stores = "sqlite:///scopes/{tenant_id}__{scope_id}.sqlite"

# Opens the console and the API.
[api.tokens.demo]
token = "${file:token}"
role = "operator"
"""

_POLL_SECONDS = 0.1
_SECONDS_BETWEEN_WORK = 3
_TIMEOUT_SECONDS = 300


class Tour:
    """One run of `sweeper demo` in a folder."""

    def __init__(self, path: Path, *, keep_running: bool) -> None:
        self._platform = Platform(path)
        self._config = path / "sweeper.toml"
        self._keep_running = keep_running
        parts = [*PARTS, *WAITING_PARTS] if keep_running else PARTS
        self._parts = {part.job: part(self._platform) for part in parts}
        self._has_run_a_pass = False

    def run(self, listen: str | None) -> None:
        with folder.claim(self._platform.folder), app.serve(self._platform) as app_url:
            self._build(app_url)
            self._sweep(listen or worker.free_address())
        if self._has_run_a_pass:
            screen.heading("The worker has stopped. `sweeper status` says:")
            subprocess.run(worker.command(self._config, "status"), stderr=subprocess.STDOUT)
            self._suggest()
            screen.console_later(self._platform.folder)

    def _suggest(self) -> None:
        theirs = [each for part in self._parts.values() for each in part.suggestions]
        screen.suggest(self._config, [("runs", "every pass so far"), *theirs])

    def _build(self, app_url: str) -> None:
        self._platform.create()
        size = f"{TENANTS} tenants with {len(self._platform.installs)} installs"
        screen.heading(f"Building a platform of {size} in {self._platform.folder}")
        for job, part in self._parts.items():
            screen.job(job, part.seed())
        text = CONFIG + "".join(part.config for part in self._parts.values())
        make_private_file(token := self._platform.folder / "token")
        token.write_text(secrets.token_hex(16) + "\n")
        self._config.write_text(Template(text).safe_substitute(app=app_url))

    def _sweep(self, address: str) -> None:
        # A signal that ended the demo at once would orphan the worker.
        signalled = shutdown_on_signal(signal.SIGHUP, patient=True)
        with signalled as stop, worker.start(self._config, address) as running:
            screen.heading(f"Running `sweeper worker`, with metrics at http://{address}/metrics")
            self._wait_until_done(running, stop)
            if self._keep_running and not stop.is_set():
                self._suggest()
                screen.console(address, self._platform.folder)
                self._keep_adding_work(running, stop)
            if not stop.is_set():
                self._stop_between_passes(running, stop)
            if not stop.is_set():
                self._count_backlogs()

    def _wait_until_done(self, running: worker.ChildWorker, stop: threading.Event) -> None:
        """Wait until every job that needs no person has had a pass that left no work."""
        busy, deadline = {part.job for part in PARTS}, time.monotonic() + _TIMEOUT_SECONDS
        while busy and not stop.wait(_POLL_SECONDS):
            busy -= self._show_new_passes(running)
            if time.monotonic() > deadline:
                raise SweeperError(f"{', '.join(sorted(busy))} did not finish; see worker.log")

    def _keep_adding_work(self, running: worker.ChildWorker, stop: threading.Event) -> None:
        screen.heading("Producing more work until Ctrl-C")
        while not stop.is_set():
            for part in self._parts.values():
                part.add_work()
            stop.wait(_SECONDS_BETWEEN_WORK)
            self._show_new_passes(running)

    def _stop_between_passes(self, running: worker.ChildWorker, stop: threading.Event) -> None:
        """Let the passes under way end. Each is bounded by its budget."""
        running.finish()
        while not (running.has_exited or stop.wait(_POLL_SECONDS)):
            self._show_new_passes(running)
        self._show_new_passes(running)

    def _count_backlogs(self) -> None:
        """Count again, since the worker's passes counted while forks were being deleted."""
        screen.heading("Running `sweeper run --all` once, to count what is left")
        with self._config.with_name("worker.log").open("ab") as log:
            subprocess.run(worker.command(self._config, "run", "--all"), stdout=log, stderr=log)

    def _show_new_passes(self, running: worker.ChildWorker) -> set[str]:
        """Show the passes that have ended. Returns the jobs that they left with nothing to do."""
        done = set()
        for run in running.new_passes():
            self._has_run_a_pass = True
            job, outcome = run["sweep"], run["outcome"]
            if outcome not in ("ok", "partial"):
                screen.job(job, run.get("reason", ""), outcome)
                continue
            counts = self._parts[job].counts(run["report"])
            if text := ", ".join(f"{count:,} {what}" for what, count in counts.items() if count):
                screen.job(job, text, outcome)
            if not run["more"]:
                done.add(job)
        return done

"""Prometheus metrics: counters of this process's passes, and gauges read from the state."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from sweeper import background
from sweeper.errors import describe
from sweeper.state import tasks
from sweeper.state.database import State, StateDown
from sweeper.state.holds import HOLDS
from sweeper.state.incidents import TOPICS
from sweeper.state.overview import Overview, overview
from sweeper.state.runs import UNFINISHED, Outcome
from sweeper.telemetry.events import Finished
from sweeper.telemetry.logs import log

_BUCKETS = (0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600)
# Seconds that a scrape waits for the state: half of Prometheus's default timeout.
_STATE_TIMEOUT = 5

# Each gauge that is one field of a job's status.
_GAUGES = {
    "last_pass_failed": ("last_pass_failed", "Whether the last pass failed or was lost."),
    "last_success_timestamp_seconds": ("last_success_at", "When a whole pass last ended ok."),
    "last_completed_timestamp_seconds": (
        "last_completed_at",
        "When a whole pass last ended ok or partial.",
    ),
    "next_due_timestamp_seconds": ("next_due_at", "The first slot that has not been run."),
    "success_due_timestamp_seconds": (
        "success_due_at",
        "By when the job's schedule and budget should have brought another success.",
    ),
    "budget_seconds": ("budget_seconds", "The time that one pass may take."),
    "backlog_items": ("backlog", "Items left to do after the last whole pass."),
    "oldest_pending_timestamp_seconds": (
        "oldest_pending_at",
        "Since when the oldest item in the backlog has waited.",
    ),
    "failing_units": ("failing_units", "Units whose last try failed."),
    "failing_since_timestamp_seconds": (
        "failing_since",
        "When the unit that has been failing longest first failed.",
    ),
    "quarantined_events": ("quarantined_events", "Items that are in quarantine."),
    "last_quarantined_timestamp_seconds": (
        "last_quarantined_at",
        "When the newest item in quarantine was first refused.",
    ),
}

# Each gauge that is one field of the progress of a job's passes under way.
_PROGRESS = {
    "progress_done": ("done", "Items or units that the passes under way have done."),
    "progress_expected": ("total", "Items or units that they have to do in all."),
    "progress_per_second": ("per_second", "Items or units that they do in a second."),
    "progress_finish_timestamp_seconds": ("finish_at", "When they would finish at that rate."),
}


class Metrics:
    """A worker's Prometheus registry. Call it with each run that ends."""

    def __init__(self, state: State) -> None:
        self.registry = registry = CollectorRegistry()
        self._runs = Counter(
            "sweeper_runs", "Runs, by outcome.", ["sweep", "outcome"], registry=registry
        )
        self._items = Counter(
            "sweeper_items", "Items handled, by result.", ["sweep", "result"], registry=registry
        )
        self._duration = Histogram(
            "sweeper_run_duration_seconds",
            "How long passes took.",
            ["sweep"],
            buckets=_BUCKETS,
            registry=registry,
        )
        self._waiting = Gauge(
            "sweeper_waiting_seconds",
            "How long the job has been waiting for a place under max_passes.",
            ["sweep"],
            registry=registry,
        )
        self.config_refused = Gauge(
            "sweeper_config_refused", "Whether the last reload was refused.", registry=registry
        )
        self._config_loaded = Gauge(
            "sweeper_config_loaded_timestamp_seconds",
            "When the worker took up the config that it runs on.",
            registry=registry,
        )
        self._console = Gauge(
            "sweeper_console_info", "The console's URL, for links.", ["url"], registry=registry
        )
        ProcessCollector(registry=registry)
        self._collector = _StateCollector(state)
        registry.register(self._collector)
        self._removed: set[str] = set()

    def link_to(self, console: str | None) -> None:
        """Publish the URL that the console is under, if the config gives one."""
        self._console.clear()
        if console:
            self._console.labels(f"{console}/ui").set(1)

    def serve(
        self,
        items: Mapping[str, Sequence[str]],
        topics: Mapping[str, Sequence[str]],
        waited: Callable[[str], float] = lambda job: 0,
    ) -> None:
        """Have series for these jobs, and drop those of jobs that have left.

        For each job, `items` has what its report counts, and `topics` its kind's incidents.
        """
        self._config_loaded.set_to_current_time()
        self._removed = {*self._removed, *self._collector.topics}.difference(items)
        self._collector.topics = topics
        for metric in (self._runs, self._items, self._duration, self._waiting):
            for sample in [each for family in metric.collect() for each in family.samples]:
                if sample.labels["sweep"] in self._removed:
                    with suppress(KeyError):  # several samples have one series
                        metric.remove(*(v for name, v in sample.labels.items() if name != "le"))
        # Start each series at zero, or its first failure would show no increase, and not alert.
        for job, results in items.items():
            self._waiting.labels(job).set_function(partial(waited, job))
            self._duration.labels(job)
            for outcome in set(get_args(Outcome)) - set(UNFINISHED):
                self._runs.labels(job, outcome)
            for result in results:
                self._items.labels(job, result)

    def __call__(self, event: Finished) -> None:
        run = event.run
        if run.job in self._removed:
            return
        self._runs.labels(run.job, run.outcome).inc()
        if run.started_at and run.finished_at and run.outcome != "lost":
            took = run.finished_at - run.started_at
            self._duration.labels(run.job).observe(took.total_seconds())
        if not run.plan:
            for result, count in event.items.items():
                self._items.labels(run.job, result).inc(count)


class _StateCollector(Collector):
    def __init__(self, state: State) -> None:
        self._state = state
        self.topics: Mapping[str, Sequence[str]] = {}
        self._lock = threading.Lock()
        self._reading: Future[list[GaugeMetricFamily]] | None = None

    def collect(self) -> Iterator[GaugeMetricFamily]:
        try:
            families = self._families()
        except Exception as error:  # one collector that raises would fail the whole scrape
            log.warning("metrics.state_unreadable", error=describe(error))
            families = []
        yield GaugeMetricFamily(
            "sweeper_state_up", "Whether this scrape could read the state.", bool(families)
        )
        yield from families

    def _families(self) -> list[GaugeMetricFamily]:
        """Scrapes share the read under way, so a state that hangs ties up only one thread."""
        with self._lock:
            if self._reading is None or self._reading.done():
                self._reading = background.start(self._read)
            reading = self._reading
        if not wait([reading], _STATE_TIMEOUT).done:
            raise StateDown(f"the state did not answer within {_STATE_TIMEOUT}s")
        return reading.result()

    def _read(self) -> list[GaugeMetricFamily]:
        view = overview(self._state)
        with self._state.read() as tx:
            pending = tasks.count_by_job(tx)
        return [*_gauges(view, self.topics), *_requests(view, pending)]


def _gauges(view: Overview, topics: Mapping[str, Sequence[str]]) -> Iterator[GaugeMetricFamily]:
    jobs = view.jobs
    yield _gauge("workers", "Workers that are alive.", [], {(): len(view.workers)})
    yield _gauge("legal_holds", "Legal holds in force.", [], {(): len(view.legal_holds)})
    info = {(job.job, job.kind, job.mode): 1 for job in jobs}
    yield _gauge("job_info", "Each job's kind and mode.", ["sweep", "kind", "mode"], info)
    for name, (field, description) in _GAUGES.items():
        yield _gauge(name, description, ["sweep"], {(j.job,): getattr(j, field) for j in jobs})
    running = {(job.job,): len(job.running) for job in jobs}
    yield _gauge("running_passes", "Passes under way.", ["sweep"], running)
    since = {
        (j.job,): min(filter(None, (run.started_at for run in j.under_way)), default=None)
        for j in jobs
    }
    yield _gauge(
        "running_since_timestamp_seconds", "When the oldest pass under way began.", ["sweep"], since
    )
    for name, (field, description) in _PROGRESS.items():
        progress = {(j.job,): getattr(j.progress, field) for j in jobs if j.progress}
        yield _gauge(name, description, ["sweep"], progress)
    so_far = _reports_so_far(view)
    yield _gauge("progress_report", "A number in their reports so far.", ["sweep", "field"], so_far)
    held = {(j.job, name): any(h.name == name for h in j.holds) for j in jobs for name in HOLDS}
    yield _gauge("held", "Whether the job is held for this reason.", ["sweep", "reason"], held)
    incidents = {
        (job.job, topic): sum(incident.topic == topic for incident in job.incidents)
        for job in jobs
        for topic in {*TOPICS, *topics.get(job.job, ()), *(each.topic for each in job.incidents)}
    }
    yield _gauge("open_incidents", "Incidents that are open.", ["sweep", "topic"], incidents)
    sent = {
        (c, status): n for c, tally in view.notifications.items() for status, n in tally.items()
    }
    yield _gauge(
        "recent_notifications",
        "Deliveries that were tried in the last hour, or are yet to be.",
        ["channel", "status"],
        sent,
    )
    asking = {(j.job,): sum(a.status == "open" for a in j.approvals) for j in jobs}
    yield _gauge("open_approvals", "Deletions that wait for an answer.", ["sweep"], asking)
    paused = {(job.job,): job.paused_since for job in jobs}
    yield _gauge(
        "paused_since_timestamp_seconds",
        "When the oldest pause with no end that touches the job was set.",
        ["sweep"],
        paused,
    )
    levels = {(j.job, field): value for j in jobs for field, value in (j.levels or {}).items()}
    yield _gauge("report_level", "A level in the last report.", ["sweep", "field"], levels)


def _requests(
    view: Overview, pending: Mapping[str, tuple[int, datetime]]
) -> Iterator[GaugeMetricFamily]:
    """The backlog would miss those that come while a job is paused, off or only planning."""
    found = {(j.job,): pending.get(j.job, (0, None)) for j in view.jobs}
    counts = {job: count for job, (count, _) in found.items()}
    yield _gauge("pending_requests", "Requests, as for erasure, not yet ended.", ["sweep"], counts)
    oldest = {job: since for job, (_, since) in found.items()}
    yield _gauge(
        "oldest_request_timestamp_seconds",
        "When the oldest pending request was made.",
        ["sweep"],
        oldest,
    )


def _reports_so_far(view: Overview) -> dict[tuple[str, str], float]:
    """Only the top level of each report, since the names in a dict may be without bound."""
    sums: dict[tuple[str, str], float] = {}
    for job in view.jobs:
        for run in job.under_way:
            for field, value in (run.report or {}).items():
                if type(value) in (int, float):
                    sums[job.job, field] = sums.get((job.job, field), 0) + value
    return sums


def _gauge(
    name: str,
    description: str,
    labels: list[str],
    samples: Mapping[Any, float | datetime | None],
) -> GaugeMetricFamily:
    """A figure that nobody measured has no sample, since zero would read as 1970 or as "none"."""
    family = GaugeMetricFamily(f"sweeper_{name}", description, labels=labels)
    for key, value in samples.items():
        if value is not None:
            family.add_metric(key, value.timestamp() if isinstance(value, datetime) else value)
    return family

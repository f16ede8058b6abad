"""Putting a worker process together from its config."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Event

from sweeper.config.api import Callers, load_callers
from sweeper.config.channels import load_channels
from sweeper.engine.report import item_names
from sweeper.engine.runner import Runner
from sweeper.loader import load_jobs
from sweeper.service.session import Session
from sweeper.telemetry.logs import RunLog, capture_libraries, log
from sweeper.telemetry.metrics import Metrics
from sweeper.telemetry.notifier import Notifier
from sweeper.worker import memory
from sweeper.worker.signals import shutdown_on_signal
from sweeper.worker.worker import Worker


@dataclass(frozen=True)
class WorkerProcess:
    """A worker, with all that its HTTP server needs."""

    session: Session
    worker: Worker
    metrics: Metrics
    callers: Callers
    shutdown: Event

    def run(self, address: str) -> None:
        """Run the schedules until shutdown. The server's `address` goes in the log."""
        worker = self.worker
        log.info(
            "worker.started",
            worker=worker.id,
            listen=address,
            state=str(worker.state),
            jobs=list(worker.jobs),
        )
        worker.run()


@contextmanager
def process(session: Session) -> Iterator[WorkerProcess]:
    """Load the whole config and make a worker, which SIGTERM or SIGINT shuts down."""
    memory.use_one_heap()
    file, state = session.file, session.state
    jobs, callers, channels = load_jobs(file), load_callers(file), load_channels(file)
    capture_libraries()
    with shutdown_on_signal() as shutdown:
        items = {name: item_names(job.report) for name, job in jobs.items()}
        metrics = Metrics(state, items, {name: job.topics for name, job in jobs.items()})
        runner = Runner(state, shutdown, [RunLog(), metrics])
        worker = Worker(runner, jobs, Notifier(state, channels, shutdown))
        yield WorkerProcess(session, worker, metrics, callers, shutdown)
        log.info("worker.stopped", worker=worker.id)

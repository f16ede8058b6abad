"""Putting a worker process together from its config, and reloading that."""

import importlib
import signal
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from threading import Event

from msgspec.structs import asdict

from sweeper.config.api import Callers, load_callers
from sweeper.config.channels import Channel, load_channels
from sweeper.config.console import ConsoleSettings, load_console
from sweeper.config.file import ConfigFile
from sweeper.config.urls import DatabaseUrl
from sweeper.config.worker import WorkerSettings, load_worker
from sweeper.db import servers
from sweeper.engine.job import Job
from sweeper.engine.report import item_names
from sweeper.errors import Mistake, describe
from sweeper.loader import load_jobs
from sweeper.service.session import Session
from sweeper.telemetry.logs import RunLog, capture_libraries, log
from sweeper.telemetry.metrics import Metrics
from sweeper.telemetry.notifier import Notifier
from sweeper.worker import memory
from sweeper.worker.signals import on_signal, shutdown_on_signal
from sweeper.worker.watching import FileWatch
from sweeper.worker.worker import Worker

_MOST_RESTORES = 32  # under way, or waiting for a lease


@dataclass(frozen=True)
class WorkerConfig:
    """All that a worker takes from its file, checked."""

    file: ConfigFile
    jobs: dict[str, Job]
    callers: Callers
    channels: dict[str, Channel]
    console: ConsoleSettings
    limits: WorkerSettings

    @classmethod
    def load(cls, file: ConfigFile) -> "WorkerConfig":
        jobs, callers, channels = load_jobs(file), load_callers(file), load_channels(file)
        return cls(file, jobs, callers, channels, load_console(file), load_worker(file))


class WorkerProcess:
    """A worker, with all that its HTTP server needs. A reload replaces its settings."""

    def __init__(self, session: Session, config: WorkerConfig, shutdown: Event) -> None:
        self.session = session
        self.shutdown = shutdown
        self.restores = ThreadPoolExecutor(_MOST_RESTORES, "restore")
        self.metrics = Metrics(session.state)
        self.worker = Worker(session.state, shutdown, [RunLog(), self.metrics])
        self._watch = FileWatch(config.file.path, config.file.text)
        self._asked_to_reload = False
        self._apply(config)

    @property
    def callers(self) -> Callers:
        return self._config.callers

    @property
    def console(self) -> ConsoleSettings:
        return self._config.console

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
        worker.run(self._reload_if_due)

    def ask_to_reload(self) -> None:
        self._asked_to_reload = True

    def _reload_if_due(self) -> None:
        if self._asked_to_reload:
            self._asked_to_reload = False
            self._watch.accept()
        elif not self._watch.poll():
            return
        try:
            config = self._read_again()
        except Exception as error:  # a kind's settings may raise anything
            self.metrics.config_refused.set(1)
            log.error("config.refused", error=describe(error))
            return
        if config:
            before, after = self._config.jobs, config.jobs
            self._apply(config)
            self.metrics.config_refused.set(0)
            log.info(
                "config.reloaded",
                added=[name for name in after if name not in before],
                removed=[name for name in before if name not in after],
                changed=[n for n in after if n in before and after[n].digest != before[n].digest],
            )

    def _read_again(self) -> WorkerConfig | None:
        """The file's config, or None if it is being written. Raises unless all of it can apply."""
        path = self._config.file.path
        if not path.is_file():  # opening a pipe again could block
            raise Mistake(f"{path} is missing, or is not a file that can be read again")
        file = ConfigFile(path)
        if not self._watch.is_known(file.text):
            return None
        if not file.text.strip():
            raise Mistake(f"{path} is empty")
        importlib.invalidate_caches()  # a new job's module may be new too
        config = WorkerConfig.load(file)
        if keys := self._needing_restart(config):
            raise file.mistake(", ".join(keys), "cannot be reloaded; restart the worker")
        return config

    def _needing_restart(self, config: WorkerConfig) -> list[str]:
        old, new = asdict(self.session.state.settings), asdict(config.file.state())
        keys = [f"state.{key}" for key in old if _comparable(old[key]) != _comparable(new[key])]
        if config.limits.max_connections != self._config.limits.max_connections:
            keys.append("worker.max_connections")
        return keys

    def _apply(self, config: WorkerConfig) -> None:
        jobs, worker = config.jobs, self.worker
        self._config, self.session = config, replace(self.session, file=config.file, loaded=jobs)
        items = {name: item_names(job.report) for name, job in jobs.items()}
        topics = {name: job.topics for name, job in jobs.items()}
        self.metrics.serve(items, topics, worker.places.waited)
        self.metrics.link_to(config.console.root)
        notifier = Notifier(worker.state, config.channels, self.shutdown, config.console.root)
        worker.configure(jobs, notifier, config.limits.max_passes)


def _comparable(setting: object) -> object:
    return (str(setting), setting.password) if isinstance(setting, DatabaseUrl) else setting


@contextmanager
def process(session: Session) -> Iterator[WorkerProcess]:
    """Load the whole config and make a worker, which SIGHUP reloads and SIGTERM shuts down."""
    memory.use_one_heap()
    config = WorkerConfig.load(session.file)
    capture_libraries()
    with shutdown_on_signal() as shutdown, servers.limited_to(config.limits.max_connections):
        running = WorkerProcess(session, config, shutdown)
        with on_signal(signal.SIGHUP, running.ask_to_reload), running.restores:
            yield running
        log.info("worker.stopped", worker=running.worker.id)

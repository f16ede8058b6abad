"""Kinds, and the jobs that a config makes of them."""

import hashlib
import inspect
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import msgspec

from sweeper.caching import cached_property
from sweeper.config.file import ConfigFile
from sweeper.config.fleet import FleetSettings, TableSettings
from sweeper.config.hooks import HookSettings
from sweeper.config.jobs import DestructiveSettings, JobSettings
from sweeper.config.section import UTC_ZONE, Headers, Section, SinkName
from sweeper.config.sinks import SinkSettings
from sweeper.config.urls import DatabaseUrl
from sweeper.db import sql
from sweeper.db.database import ConnectionOptions
from sweeper.engine.report import Report
from sweeper.errors import Mistake, PassFailed, suggest
from sweeper.retry import Retry
from sweeper.sinks import Sink
from sweeper.sinks.folder import FolderSink
from sweeper.state.jobs import JobRecord

if TYPE_CHECKING:
    from sweeper.db.table import Table
    from sweeper.doctor.checkup import Checkup
    from sweeper.engine.context import Pass
    from sweeper.fleet.tables import Tables
    from sweeper.fleet.units import Scope
    from sweeper.scaffold import Suggestion
    from sweeper.toolkit.archive.restoring import Restored, Selection

S = TypeVar("S", bound=JobSettings)
R = TypeVar("R", bound=Report)


@dataclass(frozen=True)
class Kind(Generic[S, R]):
    """A job's code. `run` does one pass and fills in the report as it goes, so that the report
    is true however the pass ends."""

    settings: type[S]
    report: type[R]
    run: "Callable[[Pass, S, R], None]"
    migrates: bool = False  # it changes stores' schemas, which others may depend on
    # A kind that archives gives both: how to put objects back, and what items one of them holds.
    restore: "Callable[[Pass, S, Selection, Restored], None] | None" = None
    unpack: Callable[[Iterator[bytes]], Iterable[Mapping[str, str | None]]] | None = None
    # For a kind whose work would be lost with a scope's storage. Given a plan of its own job, it
    # returns the test of whether a scope still has any, which raises if that cannot be told.
    # In place of True, the test may say what a person must do about it.
    has_work: "Callable[[Pass, S], Callable[[Scope], bool | str]] | None" = None
    # For `sweeper doctor`, what a job needs; for `sweeper init`, a job for a table, if one fits.
    check: "Callable[[Checkup, S], None] | None" = None
    suggest: "Callable[[Tables, Table], Suggestion | None] | None" = None


@dataclass(frozen=True)
class Job:
    name: str
    kind: Kind[Any, Any]
    settings: JobSettings
    fleet: FleetSettings | None
    sinks: dict[str, SinkSettings]
    folder: Path
    configured: Mapping[str, "Job"] = field(repr=False, compare=False)  # all, itself included

    @property
    def filters_by_scope(self) -> bool:
        if self.fleet is None or not self.settings.works_on_scopes:
            return False
        # The schema of a shared store cannot be changed for one scope alone.
        return bool(self.fleet.locating_columns) or not self.kind.migrates

    @property
    def archive(self) -> str | None:
        """The name of the sink that it archives to."""
        return next(self.settings.find(SinkName), None) if self.kind.restore else None

    @cached_property
    def digest(self) -> str:
        """Of all that decides what it does. Passwords and headers are no part of that."""
        archive = self.archive and self.sinks[self.archive].url
        fleet = self.fleet if self.settings.needs_fleet else None
        facts = _chosen([self.settings, fleet, archive])
        return hashlib.sha256(msgspec.json.encode(facts, enc_hook=str, order="sorted")).hexdigest()

    def access(self, retry: Retry, *, read_only: bool) -> ConnectionOptions:
        """The terms on which it uses the user's databases."""
        settings = self.settings
        return ConnectionOptions(
            settings.statement_timeout.total_seconds(),
            read_only=read_only,
            row_security=settings.row_security,
            time_zone=settings.time_zone if isinstance(settings, DestructiveSettings) else None,
            retry=retry,
        )

    def open_sink(self, name: str, retry: Retry) -> Sink:
        settings = self.sinks[name]
        if settings.sort == "HTTP":
            raise PassFailed(f"the sink {name} is an HTTP endpoint, which cannot hold objects")
        if settings.sort == "folder":
            return FolderSink(settings.url, self.folder, settings.file_permissions)
        from sweeper.sinks.bucket import BucketSink

        return BucketSink(settings, retry)

    def record(self, *, served: bool = False) -> JobRecord:
        return JobRecord(
            name=self.name,
            kind=self.settings.kind,
            mode=self.settings.mode,
            schedule=self.settings.schedule,
            shards=self.settings.shards,
            budget=self.settings.budget.total_seconds(),
            destroys=self.settings.destroys,
            filters_by_scope=self.filters_by_scope,
            after=self.settings.after,
            pause_after=self.settings.pause_after,
            start_delay=self.settings.start_delay.total_seconds(),
            served=served,
        )


def load_jobs(file: ConfigFile) -> dict[str, Job]:
    """Every job in the file. A mistake in any of them is raised here, before anything runs."""
    fleet = _fleet(file)
    sinks = {
        name: file.convert(f"sinks.{name}", table, SinkSettings)
        for name, table in file.entries("sinks")
    }
    jobs: dict[str, Job] = {}
    for name, table in file.entries("jobs"):
        kind_name = file.convert(f"jobs.{name}.kind", table.get("kind", name), str)
        kind = _kind(file, f"jobs.{name}.kind", kind_name)
        settings = file.convert(f"jobs.{name}", table | {"kind": kind_name}, kind.settings)
        jobs[name] = Job(name, kind, settings, fleet, sinks, file.folder, jobs)
        _check_job(file, jobs[name])
    _check_monopolies(file, jobs)
    _check_order(file, jobs)
    return jobs


def choose(jobs: dict[str, Job], names: Sequence[str] | None, narrowed: bool) -> list[Job]:
    """The named jobs, or else all that are not off, with migrations first and each `after` met."""
    for name in set(names or ()) - jobs.keys():
        raise Mistake(f"there is no job {name!r}{suggest(name, jobs)}")
    if names:
        chosen = [jobs[name] for name in dict.fromkeys(names)]
    else:
        chosen = [job for job in jobs.values() if job.settings.mode != "off"]
        chosen.sort(key=lambda job: not job.kind.migrates)
        ordered = dict.fromkeys(name for job in chosen for name in _chain(jobs, job.name)[::-1])
        chosen = [jobs[name] for name in ordered if jobs[name].settings.mode != "off"]
    if not chosen:
        raise Mistake("the config has no job to run")
    for job in chosen:
        if narrowed and not job.filters_by_scope:
            raise Mistake(f"{job.name} cannot be narrowed to a scope or a tenant")
    return chosen


def _chosen(value: object) -> object:
    """Settings without their defaults, so that a release with a new key changes no digest."""
    if isinstance(value, list):
        return list(map(_chosen, value))
    if isinstance(value, dict):
        return {name: _chosen(item) for name, item in value.items()}
    if not isinstance(value, Section):
        return value
    chosen = {}
    for key in msgspec.structs.fields(value):
        item, make = getattr(value, key.name), key.default_factory
        default = make() if callable(make) else key.default
        # A table's zone once defaulted to UTC, so stored digests leave that out too.
        was_default = isinstance(value, TableSettings) and item == UTC_ZONE
        if item != default and not was_default and not isinstance(item, Headers):
            chosen[key.name] = _chosen(item)
    return chosen


def _fleet(file: ConfigFile) -> FleetSettings | None:
    fleet = file.section("fleet", FleetSettings)
    if fleet and isinstance(fleet.stores, str):
        file.convert("fleet.stores", fleet.stores.replace("${", "$${"), DatabaseUrl)
    if fleet and not sql.is_balanced(fleet.where or ""):
        raise file.mistake("fleet.where", "its parentheses do not match")
    return fleet


@cache
def installed_kinds() -> EntryPoints:
    return entry_points(group="sweeper.jobs")


def _kind(file: ConfigFile, key: str, name: str) -> Kind[Any, Any]:
    known = installed_kinds()
    if ":" not in name and name not in known.names:
        raise file.mistake(key, f"there is no kind {name!r}{suggest(name, known.names)}")
    kind = file.load(key, name if ":" in name else known[name].value)
    if not isinstance(kind, Kind):
        raise file.mistake(key, f"{name} is not a sweeper.Kind")
    return kind


def _check_job(file: ConfigFile, job: Job) -> None:
    key = f"jobs.{job.name}"
    if job.fleet is None and job.settings.needs_fleet:
        would_do = hasattr(job.settings, "database") and not job.settings.scope_columns
        alternative = " or a `database`" if would_do else ""
        raise file.mistake(key, f"this job needs a [fleet]{alternative}")
    if job.archive and job.sinks[job.archive].sort == "HTTP":
        raise file.mistake(key, f"an archive is read back, which the sink {job.archive} cannot be")
    for hook in job.settings.find(HookSettings):
        if hook.call and not callable(function := file.load(key, hook.call)):
            raise file.mistake(key, f"{hook.call} is not callable")
        if hook.call and inspect.iscoroutinefunction(function):
            raise file.mistake(key, f"{hook.call} is async; wrap it in a plain function")


def _chain(jobs: dict[str, Job], name: str) -> list[str]:
    """The job, the one that it comes `after`, and so on, until the end or a repeat."""
    chain = [name]
    while (earlier := jobs[chain[-1]].settings.after) in jobs and earlier not in chain:
        chain.append(earlier)
    return chain


def _check_order(file: ConfigFile, jobs: dict[str, Job]) -> None:
    for name, job in jobs.items():
        key, after, chain = f"jobs.{name}.after", job.settings.after, _chain(jobs, name)
        if after and after not in jobs:
            raise file.mistake(key, f"there is no job {after!r}{suggest(after, jobs)}")
        if jobs[chain[-1]].settings.after == name:
            raise file.mistake(
                key, f"a cycle, so none could start: {' after '.join([*chain, name])}"
            )


def _check_monopolies(file: ConfigFile, jobs: dict[str, Job]) -> None:
    owners: dict[tuple[int, Hashable], str] = {}
    for job in jobs.values():
        claim = job.settings.monopoly(job.fleet)
        if claim is not None and job.settings.mode != "off":
            owner = owners.setdefault((id(job.kind), claim), job.name)
            if owner != job.name:
                problem = (
                    f"{owner} already works on the same table; each would miss the other's rows"
                )
                raise file.mistake(f"jobs.{job.name}", problem)

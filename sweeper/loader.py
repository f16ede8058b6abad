"""Loads a config's jobs, checks them, and chooses which to run."""

import inspect
from collections.abc import Hashable, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any
from zoneinfo import ZoneInfo

from sweeper.config.file import ConfigFile
from sweeper.config.fleet import DIRECTORY_TABLES, FleetSettings, TableSpec
from sweeper.config.hooks import HookSettings
from sweeper.config.jobs import JobSettings
from sweeper.config.sinks import SinkSettings
from sweeper.config.urls import DatabaseUrl
from sweeper.config.volumes import require_persistent
from sweeper.db import sql
from sweeper.engine.job import Job
from sweeper.errors import Mistake, suggest
from sweeper.kind import Kind, installed_kinds
from sweeper.sinks import SinkDriver, driver_for


def load_jobs(file: ConfigFile) -> dict[str, Job]:
    """Every job in the file. A mistake in any of them is raised here, before anything runs."""
    fleet = _fleet(file)
    sinks = {name: _sink(file, name, table) for name, table in file.entries("sinks")}
    jobs: dict[str, Job] = {}
    specs = {spec.name: spec for spec in DIRECTORY_TABLES}
    for name, table in file.entries("jobs"):
        kind_name = file.convert(f"jobs.{name}.kind", table.get("kind", name), str)
        kind = _kind(file, f"jobs.{name}.kind", kind_name)
        settings = file.convert(f"jobs.{name}", table | {"kind": kind_name}, kind.settings)
        _check_zone(file, name, table, settings)
        specs |= {spec.name: spec for spec in kind.tables}
        jobs[name] = Job(
            name,
            settings,
            fleet,
            sinks,
            file.folder,
            tables=specs,
            configured=jobs,
            report=kind.report,
            run=kind.run,
            migrates=kind.migrates,
            restore=kind.restore,
            unpack=kind.unpack,
            sift=kind.sift,
            has_work=kind.has_work,
            check=kind.check,
            topics=kind.topics,
            command=kind.command,
            describe=kind.describe,
            describe_tenant=kind.describe_tenant,
        )
        _check_job(file, jobs[name])
    if fleet:
        _check_mappings(file, fleet, specs)
    _check_monopolies(file, jobs)
    _check_order(file, jobs)
    return jobs


def choose(
    jobs: dict[str, Job],
    names: Sequence[str] | None,
    scope: str | None = None,
    tenant: str | None = None,
) -> list[Job]:
    """The named jobs, or else all that can run: migrations first, and each after what it needs."""
    for name in names or ():
        if name not in jobs:
            raise Mistake(f"there is no job {name!r}{suggest(name, jobs)}")
    if names:
        chosen = [jobs[name] for name in dict.fromkeys(names)]
    else:
        chosen = [job for job in jobs.values() if job.settings.mode != "off"]
        chosen.sort(key=lambda job: not job.migrates)
        ordered: dict[str, Job] = {}
        for job in chosen:
            _add_in_order(ordered, job)
        chosen = [job for job in ordered.values() if not _is_off(job)]
    if not chosen:
        raise Mistake("the config has no job to run")
    for job in chosen:
        if why := job.record().cannot_narrow(scope, tenant):
            raise Mistake(why)
    return chosen


def _sink(file: ConfigFile, name: str, table: object) -> SinkDriver:
    settings = file.convert(f"sinks.{name}", table, SinkSettings)
    try:
        driver = driver_for(name, settings, file.folder)
        if driver.folder:
            require_persistent(driver.folder)
    except ValueError as error:
        raise file.invalid(f"sinks.{name}", error) from None
    return driver


def _fleet(file: ConfigFile) -> FleetSettings | None:
    fleet = file.section("fleet", FleetSettings)
    if fleet and isinstance(fleet.stores, str):
        file.convert("fleet.stores", fleet.stores.replace("${", "$${"), DatabaseUrl)
    if fleet and not sql.is_balanced(fleet.where or ""):
        raise file.mistake("fleet.where", "its parentheses do not match")
    return fleet


def _check_mappings(file: ConfigFile, fleet: FleetSettings, specs: dict[str, TableSpec]) -> None:
    """Check `[fleet.tables]`. For a table that no job here has, add other kinds' to `specs`."""
    if fleet.tables.keys() - specs.keys():
        specs.update(_installed_tables(file) | specs)
    for name, mapping in fleet.tables.items():
        key = f"fleet.tables.{name}"
        if name in specs:
            try:
                specs[name].check_columns(mapping.columns)
            except ValueError as error:
                raise file.invalid(key, error) from None
        elif name not in fleet.scope_tables:
            hint = suggest(name, [*specs, *fleet.scope_tables])
            raise file.mistake(key, f"is not one of the platform's tables{hint}")


def _installed_tables(file: ConfigFile) -> dict[str, TableSpec]:
    specs: dict[str, TableSpec] = {}
    for name in installed_kinds().names:
        with suppress(Mistake):  # a broken kind must not stop a config that does not use it
            specs |= {spec.name: spec for spec in _kind(file, "fleet.tables", name).tables}
    return specs


def _kind(file: ConfigFile, key: str, name: str) -> Kind[Any, Any]:
    known = installed_kinds()
    if ":" not in name and name not in known.names:
        raise file.mistake(key, f"there is no kind {name!r}{suggest(name, known.names)}")
    kind = file.load(key, name if ":" in name else known[name].value)
    if not isinstance(kind, Kind):
        raise file.mistake(key, f"{name} is not a sweeper.Kind")
    return kind


def _check_zone(file: ConfigFile, job: str, table: dict[str, Any], settings: JobSettings) -> None:
    """Refuse a `timezone` that the prefix of `cron` has overridden."""
    key, used = f"jobs.{job}.timezone", settings.timezone
    if "timezone" in table and file.convert(key, table["timezone"], ZoneInfo).key != used.key:
        raise file.mistake(key, f"`cron` begins with another zone, {used}; keep one of the two")


def _check_job(file: ConfigFile, job: Job) -> None:
    key = f"jobs.{job.name}"
    if job.fleet is None and job.settings.needs_fleet:
        would_do = hasattr(job.settings, "database") and not job.settings.scope_columns
        alternative = " or a `database`" if would_do else ""
        raise file.mistake(key, f"this job needs a [fleet]{alternative}")
    if job.archive and not job.sinks[job.archive].holds_objects:
        raise file.mistake(key, f"an archive is read back, which the sink {job.archive} cannot be")
    for hook in job.settings.find(HookSettings):
        if hook.call and not callable(function := file.load(key, hook.call)):
            raise file.mistake(key, f"{hook.call} is not callable")
        if hook.call and inspect.iscoroutinefunction(function):
            raise file.mistake(key, f"{hook.call} is async; wrap it in a plain function")


def _add_in_order(ordered: dict[str, Job], job: Job) -> None:
    """Add the job, after those that it waits for."""
    if job.name not in ordered:
        for name in job.waits_for.values():
            _add_in_order(ordered, job.configured[name])
        ordered[job.name] = job


def _is_off(job: Job) -> bool:
    """Whether the job is off, or follows one that is."""
    leader = job.settings.follows
    return job.settings.mode == "off" or bool(leader and _is_off(job.configured[leader]))


def _check_order(file: ConfigFile, jobs: dict[str, Job]) -> None:
    links: dict[str, dict[str, str]] = {name: {} for name in jobs}
    for name, job in jobs.items():
        for key, other in job.waits_for.items():
            if other not in jobs:
                problem = f"there is no job {other!r}{suggest(other, jobs)}"
                raise file.mistake(f"jobs.{name}.{key}", problem)
            links[name][other] = key
    try:
        TopologicalSorter(links).prepare()
    except CycleError as error:
        first, second, *_ = cycle = error.args[1][::-1]
        steps = " ".join(f"{links[name][other]} {other}" for name, other in pairwise(cycle))
        problem = f"a cycle, so none could start: {first} {steps}"
        raise file.mistake(f"jobs.{first}.{links[first][second]}", problem) from None


def _check_monopolies(file: ConfigFile, jobs: dict[str, Job]) -> None:
    owners: dict[tuple[int, Hashable], str] = {}
    for job in jobs.values():
        claim = job.settings.monopoly(job.fleet)
        if claim is not None and job.settings.mode != "off":
            owner = owners.setdefault((id(job.run), claim), job.name)
            if owner != job.name:
                problem = (
                    f"{owner} already works on the same table; each would miss the other's rows"
                )
                raise file.mistake(f"jobs.{job.name}", problem)

"""A job: its settings, its code, and what follows from them."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from sweeper.caching import cached_property
from sweeper.config.fleet import FleetSettings, TableSettings, TableSpec
from sweeper.config.hours import Hours
from sweeper.config.jobs import DestructiveSettings, DestructiveTableSettings, JobSettings
from sweeper.config.section import UTC_ZONE, Headers, Section, SinkName
from sweeper.db.database import ConnectionOptions
from sweeper.engine.report import Report
from sweeper.fleet.units import Scope
from sweeper.retry import Retry
from sweeper.sinks import SinkDriver
from sweeper.state.jobs import JobRecord


@dataclass(frozen=True)
class Job:
    """One configured, named instance of a kind."""

    name: str
    settings: JobSettings
    fleet: FleetSettings | None
    sinks: dict[str, SinkDriver]
    folder: Path
    tables: Mapping[str, TableSpec]  # the directory's, and those of every kind in the config
    configured: Mapping[str, "Job"] = field(repr=False, compare=False)  # all, itself included

    # The job's code. `Kind` explains each part, and checks the functions' parameters.
    report: type[Report]
    run: Callable[..., None]
    migrates: bool
    restore: Callable[..., None] | None
    unpack: Callable[[Iterator[bytes]], Iterable[Mapping[str, str | None]]] | None
    sift: Callable[..., Any] | None
    has_work: Callable[..., Callable[[Scope], bool | str]] | None
    check: Callable[..., None] | None
    topics: tuple[str, ...]
    describe: Callable[..., str] | None
    describe_tenant: Callable[..., dict[str, str]] | None
    command: str | None = None
    previewed: Mapping[str, object] | None = None  # the arguments of a task that is only planned

    @property
    def filters_by_scope(self) -> bool:
        if self.fleet is None or not self.settings.works_on_scopes:
            return False
        # The schema of a shared store cannot be changed for one scope alone.
        return bool(self.fleet.locating_columns) or not self.migrates

    @property
    def filters_by_tenant(self) -> bool:
        return self.filters_by_scope or self.settings.narrowing_column is not None

    @property
    def tenant_column(self) -> str | None:
        settings = self.settings
        return settings.tenant_column if isinstance(settings, DestructiveTableSettings) else None

    @property
    def is_ownerless(self) -> bool:
        """Whether it destroys, and its settings give it no way to tell whose data."""
        settings = self.settings
        can_tell = self.tenant_column or (self.fleet and settings.works_on_scopes)
        return settings.destroys and not (settings.tenantless or can_tell)

    @property
    def waits_for(self) -> dict[str, str]:
        """The jobs that must run before this one, by the key that names each."""
        keys = {"follows": self.settings.follows, "after": self.settings.after}
        return {key: name for key, name in keys.items() if name}

    @property
    def archive(self) -> str | None:
        """The name of the sink that it archives to."""
        return next(map(str, self.settings.find(SinkName)), None) if self.restore else None

    @property
    def keep_archive(self) -> str | None:
        """How long its archive keeps an item, unless that is for ever."""
        period = getattr(self.settings, "keep_archive", None)
        return str(period) if period else None

    @cached_property
    def digest(self) -> str:
        """A hash of all that decides what the job does, without passwords and headers."""
        archive = self.archive and self.sinks[self.archive].settings.url
        fleet = self.fleet if self.settings.needs_fleet else None
        facts = _without_defaults([self.settings, fleet, archive])
        return hashlib.sha256(msgspec.json.encode(facts, enc_hook=str, order="sorted")).hexdigest()

    def access(self, retry: Retry, *, read_only: bool) -> ConnectionOptions:
        """How the job connects to the user's databases."""
        settings = self.settings
        return ConnectionOptions(
            settings.statement_timeout.total_seconds(),
            read_only=read_only,
            row_security=settings.row_security,
            time_zone=settings.time_zone if isinstance(settings, DestructiveSettings) else None,
            retry=retry,
            job=self.name,
        )

    def record(self, *, served: bool = False) -> JobRecord:
        hours, zone = self.settings.hours, self.settings.timezone.key
        return JobRecord(
            name=self.name,
            kind=self.settings.kind,
            mode=self.settings.mode,
            schedule=self.settings.schedule,
            shards=self.settings.shards,
            budget=self.settings.budget.total_seconds(),
            destroys=self.settings.destroys,
            once_per_slot=self.settings.once_per_slot,
            ownerless=self.is_ownerless,
            filters_by_scope=self.filters_by_scope,
            filters_by_tenant=self.filters_by_tenant,
            follows=self.settings.follows,
            hours=Hours.parse(hours, zone) if hours else None,
            after=self.settings.after,
            pause_after=self.settings.pause_after,
            start_delay=self.settings.start_delay.total_seconds(),
            served=served,
        )


def _without_defaults(value: object) -> object:
    """Settings without their defaults, so that a release with a new key changes no digest."""
    if isinstance(value, list):
        return list(map(_without_defaults, value))
    if isinstance(value, dict):
        return {name: _without_defaults(item) for name, item in value.items()}
    if not isinstance(value, Section):
        return value
    chosen = {}
    for key in msgspec.structs.fields(value):
        item, make = getattr(value, key.name), key.default_factory
        default = make() if callable(make) else key.default
        # A table's zone once defaulted to UTC, so stored digests leave that out too.
        was_default = isinstance(value, TableSettings) and item == UTC_ZONE
        if item != default and not was_default and not isinstance(item, Headers):
            chosen[key.name] = _without_defaults(item)
    return chosen

"""The operations to fire, and the events to expect."""

from datetime import timedelta
from itertools import combinations
from typing import Any

from msgspec import field

from sweeper import HookSettings, JobSettings, Name, Period, Scope, Section


class Schedule(Section, frozen=True):
    """An operation to fire once a period, in every scope or in those of one vertical."""

    operation: Name
    every: Period
    input: dict[str, Any] = field(default_factory=dict)
    vertical: Name | None = None

    def __post_init__(self) -> None:
        if self.every.months:
            raise ValueError('`every` must be a fixed length, such as "30d"')


class Freshness(Section, frozen=True):
    """A type of event, and the age past which its newest one is stale."""

    event_type: Name
    within: Period


class Settings(JobSettings, frozen=True, kw_only=True):
    """The job's config."""

    hook: HookSettings | None = None
    schedules: list[Schedule] = field(default_factory=list)
    freshness: list[Freshness] = field(default_factory=list)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.schedules or self.freshness):
            raise ValueError("there is nothing to do without `schedules` or `freshness`")
        if self.schedules and self.hook is None:
            raise ValueError("`schedules` need a `hook`")
        for one, other in combinations(self.schedules, 2):
            apart = one.vertical and other.vertical and one.vertical != other.vertical
            if one.operation == other.operation and not apart:
                raise ValueError(f"the operation {one.operation!r} is declared twice for a scope")

    @property
    def scope_columns(self) -> list[str]:
        return ["vertical"] if any(schedule.vertical for schedule in self.schedules) else []

    @property
    def windows(self) -> dict[str, timedelta]:
        """The tightest window of each event type."""
        widest_first = sorted(self.freshness, key=lambda each: each.within, reverse=True)
        return {each.event_type: each.within for each in widest_first}

    def schedules_of(self, scope: Scope) -> list[Schedule]:
        vertical = scope.values.get("vertical")
        own = (None, None if vertical is None else str(vertical))
        return [schedule for schedule in self.schedules if schedule.vertical in own]

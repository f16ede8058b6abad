"""Reports. The type of a field says which metric it feeds."""

import threading
from collections.abc import Iterator
from datetime import datetime
from enum import Enum, auto
from functools import cache
from typing import Annotated, Any, get_args, get_type_hints

import msgspec

from sweeper.plain import LONGEST_LIST, plain, redacted
from sweeper.state.health import Measures

_lock = threading.Lock()


class Role(Enum):
    """Which metric a report's field feeds."""

    DONE = auto()
    COUNT = auto()
    SUMS = auto()
    LEVEL = auto()
    BACKLOG = auto()
    OLDEST = auto()


# Work that the pass finished. It adds to `items_total`, and is what counts as progress.
Done = Annotated[int, Role.DONE]
# Anything else that happened in the pass and should add to `items_total`.
Count = Annotated[int, Role.COUNT]
# Counts whose names only the pass can know. Each name is a series, so the job must bound them.
Sums = Annotated[dict[str, float], Role.SUMS]
# A gauge as of the end of the pass. This and the next two are None if they were not measured.
Level = Annotated[int | None, Role.LEVEL]
# The items left to do, and since when the oldest of them has waited.
Backlog = Annotated[int | None, Role.BACKLOG]
Oldest = Annotated[datetime | None, Role.OLDEST]


class Report(msgspec.Struct, kw_only=True):
    """What a pass found and did. Every field has a default, and may itself be a `Report`."""

    # A kind whose work has an end sets this to False until then, and `--until-done` fails on that.
    # While it is unset, the stored report leaves it out.
    complete: bool | msgspec.UnsetType = msgspec.UNSET

    def add(self, field: str, count: int = 1) -> None:
        """Add to a figure, from any thread."""
        with _lock:
            setattr(self, field, (getattr(self, field) or 0) + count)


def as_stored(report: Report) -> dict[str, Any]:
    """The report as a run keeps it: plain data, with short lists and no secrets."""
    stored: dict[str, Any] = redacted(plain(report, LONGEST_LIST))
    return stored


def findings(report: Report) -> dict[str, Any]:
    """The report without the times that feed no metric, which move with the clock."""
    roles = _roles(type(report))
    return {
        name: value
        for name, value in msgspec.structs.asdict(report).items()
        if name in roles or not isinstance(value, datetime)
    }


def item_names(report: type[Report]) -> list[str]:
    return [path for path, role in _roles(report).items() if role in (Role.DONE, Role.COUNT)]


def items(report: Report) -> dict[str, float]:
    """What the pass adds to `items_total`, by result."""
    found = dict(_values(report, Role.DONE, Role.COUNT))
    for path, sums in _values(report, Role.SUMS):
        found |= {f"{path}.{name}": value for name, value in sums.items()}
    return found


def done(report: Report) -> int:
    return sum(value for _, value in _values(report, Role.DONE))


def counts_done(report: Report) -> bool:
    return Role.DONE in _roles(type(report)).values()


def measures(report: Report) -> Measures:
    backlogs = [value for _, value in _values(report, Role.BACKLOG)]
    return Measures(
        backlog=sum(backlogs) if backlogs else None,
        oldest_pending_at=min((value for _, value in _values(report, Role.OLDEST)), default=None),
        levels=dict(_values(report, Role.LEVEL)),
    )


def stored_figures(report: type[Report], stored: dict[str, Any]) -> tuple[int | None, int | None]:
    """The work done and the backlog in a report as a run keeps it. None for one it lacks."""
    found: dict[Role, int] = {}
    for path, role in _roles(report).items():
        value: Any = stored
        for name in path.split("."):
            value = value.get(name) if isinstance(value, dict) else None
        if isinstance(value, int):
            found[role] = found.get(role, 0) + value
    return found.get(Role.DONE), found.get(Role.BACKLOG)


def _values(report: Report, *roles: Role) -> Iterator[tuple[str, Any]]:
    for path, role in _roles(type(report)).items():
        value: Any = report
        for name in path.split("."):
            value = getattr(value, name, None)
        if role in roles and value is not None:
            yield path, value


@cache
def _roles(report: type[Report]) -> dict[str, Role]:
    """The fields that feed a metric, by their dotted paths."""
    roles = {}
    for name, hint in get_type_hints(report, include_extras=True).items():
        for part in (hint, *get_args(hint)):
            if isinstance(part, Role):
                roles[name] = part
            elif isinstance(part, type) and issubclass(part, Report):
                roles |= {f"{name}.{path}": role for path, role in _roles(part).items()}
    return roles

"""Calls a hook for every scope, or every row of a query, and sums the counts that it answers."""

import re
from collections import Counter
from contextlib import closing
from typing import Annotated, Any, ClassVar

from msgspec import Meta, field

from sweeper import (
    Batch,
    Checkup,
    Count,
    DatabaseUrl,
    Done,
    HookSettings,
    JobSettings,
    Kind,
    Level,
    Name,
    Pass,
    PassFailed,
    Report,
    Sums,
    TimedOut,
    Transient,
    Unit,
    as_text,
    sql,
    visit_in_rounds,
)

MOST_ROWS = 100_000
MOST_CHARACTERS = 64 << 20
MOST_NAMES = 20  # each is a series in Prometheus
LARGEST_COUNT = 2**53
NAME = r"\A[A-Za-z][A-Za-z0-9_]{0,39}\Z"

Names = Annotated[list[Annotated[str, Meta(pattern=NAME)]], Meta(max_length=MOST_NAMES)]
Row = dict[str, Any]


class Settings(JobSettings, frozen=True, kw_only=True):
    secret_keys: ClassVar[tuple[str, ...]] = ("input",)

    hook: HookSettings
    input: dict[str, Any] = field(default_factory=dict)
    query: Name | None = None
    database: DatabaseUrl | None = None
    key: list[Name] = field(default_factory=list)
    counts: Names = field(default_factory=list)
    batch: Batch = 1000

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.query is None and (self.database or self.key):
            raise ValueError("`database` and `key` need a `query`")
        if ";" in sql.bare(self.select):
            raise ValueError("`query` must be one SELECT")

    @property
    def select(self) -> str:
        return (self.query or "").strip().removesuffix(";")

    @property
    def only_database(self) -> DatabaseUrl | None:
        return self.database


class FanOutReport(Report):
    """What a pass did. `units` is `answered + unreachable + failed + unsupported + deferred`."""

    units: Level = None
    answered: Done = 0
    unreachable: Count = 0
    failed: Count = 0
    unsupported: Count = 0
    deferred: Level = None
    backing_off: Level = None
    skipped: Level = None
    counts: Sums = field(default_factory=dict)
    uncounted: Count = 0


class HookCall(Unit, kw_only=True):
    """One row of the query, for which the hook is called."""

    row: Row


def run(sweep: Pass, settings: Settings, report: FanOutReport) -> None:
    memo = sweep.memo("counts")  # so that the limit on names holds over all passes
    known = set(settings.counts or memo.all())
    names, unreachable = set(known), set[str]()

    def call(unit: Unit) -> None:
        if sweep.plan:
            sweep.note(f"would call the hook for {unit.id}")
            return
        body = {"input": settings.input} | ({"row": unit.row} if isinstance(unit, HookCall) else {})
        try:
            answer = sweep.call(settings.hook, unit, body, sweep.run.id)
        except (Transient, TimedOut):
            unreachable.add(unit.id)
            raise
        with sweep.lock:
            report.answered += 1
            for name, value in answer.items():
                if type(value) in (int, float) and (name in names or not settings.counts):
                    add(str(name), value)

    def add(name: str, value: float) -> None:
        has_room = name in names or len(names) < MOST_NAMES
        if has_room and re.match(NAME, name) and 0 <= value <= LARGEST_COUNT:
            names.add(name)
            report.counts[name] = report.counts.get(name, 0) + value
        else:
            report.uncounted += 1
            sweep.warn("some numbers in the answers could not be summed; see `uncounted`")

    visited = visit_in_rounds(sweep, _units(sweep, settings, report), call, settings.batch)
    report.units, report.backing_off = visited.total, visited.backing_off
    report.unreachable = sum(unit.id in unreachable for unit in visited.failed)
    report.failed = len(visited.failed) - report.unreachable
    report.unsupported = len(visited.unsupported)
    report.deferred = visited.total - report.answered - len(visited.failed) - report.unsupported
    memo.put(dict.fromkeys(names - known, True))


def _units(sweep: Pass, settings: Settings, report: FanOutReport) -> list[Unit]:
    if settings.query is None:
        directory = sweep.fleet.directory
        return list(directory.select(directory.callable, sweep.narrowing))
    calls = _calls(_rows(sweep, settings), settings.key)
    if not calls:
        return []
    if "scope_id" in calls[0].row and not settings.database:
        kept = _in_callable_scopes(sweep, calls)
        report.skipped = sum(map(sweep.selects, calls)) - sum(map(sweep.selects, kept))
        return list(kept)
    by_scope = sweep.run.scope or sweep.paused_scopes
    if by_scope or (sweep.run.tenant and "tenant_id" not in calls[0].row):
        raise PassFailed("the query gives no scope_id, so it cannot be narrowed or paused by scope")
    return list(calls)


def _in_callable_scopes(sweep: Pass, calls: list[HookCall]) -> list[HookCall]:
    """Drop the calls whose scope may not be called, and give the others their scope's columns."""
    directory = sweep.fleet.directory
    scopes = {scope.id: scope for scope in directory.select(directory.callable)}
    for call in calls:
        if scope := scopes.get(call.scope_id or ""):
            call.tenant_id, call.values = scope.tenant_id, {**scope.values, **call.row}
    return [call for call in calls if call.scope_id is None or call.scope_id in scopes]


def _rows(sweep: Pass | Checkup, settings: Settings) -> list[Row]:
    fleet = sweep.fleet
    database = fleet.database(settings.database) if settings.database else fleet.directory.database
    rows: list[Row] = []
    size = 0
    with closing(database.stream(sql.query(settings.select), 500)) as stream:
        for row in stream:
            names = row._fields  # type: ignore[attr-defined]
            values = [as_text(value) if isinstance(value, bytes) else value for value in row]
            rows.append(dict(zip(names, values, strict=True)))
            size += sum(len(str(value)) for value in values)
            if len(rows[-1]) < len(names):
                raise PassFailed("two of the query's columns have the same name")
            if len(rows) > MOST_ROWS or size > MOST_CHARACTERS:
                raise PassFailed(
                    f"the query gives more than {MOST_ROWS} rows or {MOST_CHARACTERS >> 20} MiB;"
                    " add a LIMIT, or select less"
                )
    return rows


def _calls(rows: list[Row], key: list[str]) -> list[HookCall]:
    """One call for each key. Rows that share theirs cannot be told apart, and fail as one unit."""
    if not rows:
        return []
    key = key or list(rows[0])[:1]
    if missing := set(key) - rows[0].keys():
        raise PassFailed(f"the query has no column {min(missing)!r}, which `key` names")
    ids = ["/".join(as_text(row[name]).replace("/", "%2F") for name in key) for row in rows]
    rows_by_id = Counter(ids)
    return [
        HookCall(
            id=unit,
            scope_id=None if row.get("scope_id") is None else as_text(row["scope_id"]),
            tenant_id=None if row.get("tenant_id") is None else as_text(row["tenant_id"]),
            problem=f"{rows_by_id[unit]} rows have this key; set `key` to columns that differ"
            if rows_by_id[unit] > 1
            else None,
            values=row,
            row=row,
        )
        for unit, row in dict(zip(ids, rows, strict=True)).items()
    ]


def check(checkup: Checkup, settings: Settings) -> None:
    with checkup.trying("correct `query` or `key`"):
        calls = _calls(_rows(checkup, settings), settings.key) if settings.query else []
        if any(call.problem for call in calls):
            checkup.problem("some rows of `query` share a key", "set `key` to columns that differ")


def _describe(settings: Settings) -> str:
    return f"Calls its hook for {'each row of its query' if settings.query else 'every scope'}."


kind = Kind(Settings, FanOutReport, run, check=check, describe=_describe)

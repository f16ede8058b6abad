"""What a kind of job declares."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from sweeper.config.fleet import TableSpec
from sweeper.config.jobs import JobSettings
from sweeper.engine.report import Report

if TYPE_CHECKING:  # so that a command loads only what it uses
    from sweeper.db.table import Table
    from sweeper.engine.context import Pass
    from sweeper.fleet.tables import Tables
    from sweeper.fleet.units import Scope
    from sweeper.toolkit.archive.restoring import Restored, Selection
    from sweeper.toolkit.archive.subjects import Sifted, Wanted
    from sweeper.toolkit.checkup import Checkup
    from sweeper.toolkit.suggestion import Suggestion

S = TypeVar("S", bound=JobSettings)
R = TypeVar("R", bound=Report)
ReadMemos = Callable[[str], Mapping[str, Any]]


@dataclass(frozen=True)
class Kind(Generic[S, R]):
    """A job's code: its settings, its report and the function that does one pass.

    `run` fills in the report as it goes, so that the report is true however the pass ends.
    """

    settings: type[S]
    report: type[R]
    run: Callable[[Pass, S, R], None]
    migrates: bool = False  # it changes stores' schemas, which others may depend on
    # A kind that archives gives both: how to put objects back, and how to list an object's items.
    restore: Callable[[Pass, S, Selection, Restored], None] | None = None
    unpack: Callable[[Iterator[bytes]], Iterable[Mapping[str, str | None]]] | None = None
    # For a kind whose work would be lost with a scope's storage. Given a plan of its own job, it
    # returns a test of whether a scope still has work. The test raises if it cannot tell, and in
    # place of True it may return what a person must do.
    has_work: Callable[[Pass, S], Callable[[Scope], bool | str]] | None = None
    # For `sweeper doctor`: checks that a job has what it needs.
    check: Callable[[Checkup, S], None] | None = None
    # For `sweeper init`: suggests a job for a table, if one fits.
    suggest: Callable[[Tables, Table], Suggestion | None] | None = None
    tables: tuple[TableSpec, ...] = ()  # those that it reads under names that a config can map
    topics: tuple[str, ...] = ()  # of its own incidents, so that their metric starts at zero
    # For `sweeper tenant`: what the job knows of a tenant at a moment, as texts by name. It is
    # given a function that reads the job's memos on a topic, and opens none of the user's data.
    describe_tenant: Callable[[S, ReadMemos, str, datetime], dict[str, str]] | None = None
    # For an archive whose objects mix owners: given a way to read one, finds subjects in it.
    sift: Callable[[Pass, S, Callable[[], Iterator[bytes]], Wanted], Sifted] | None = None
    # The operator's command, such as "erase", that gives its jobs work as a `Task` with arguments.
    command: str | None = None
    describe: Callable[[S], str] | None = None  # for the console: what a job does, in a sentence


@cache
def installed_kinds() -> EntryPoints:
    return entry_points(group="sweeper.jobs")

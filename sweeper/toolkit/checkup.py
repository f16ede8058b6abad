"""The checks that a kind can run on its job for `sweeper doctor`."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TypeVar

from sweeper.caching import cached_property
from sweeper.config.hooks import HookSettings
from sweeper.config.jobs import DestructiveSettings
from sweeper.db import obstacles, rights, samples
from sweeper.db.database import Database
from sweeper.db.rights import Lack, Privilege
from sweeper.db.sql import Condition
from sweeper.db.table import Table
from sweeper.db.times import TimeColumn
from sweeper.engine.job import Job
from sweeper.fleet.stores import Fleet, Store
from sweeper.retry import Retry
from sweeper.toolkit.findings import SET_ZONE, Findings, Severity
from sweeper.toolkit.scopes.storage import own_storage

T = TypeVar("T")

MOST_STORES = 20
ONE_TRY = Retry(deadline=0)
FIX_URL = "correct its URL, or start, mount or restore the database"
_FIX_STORE = "start, mount or restore that store, or correct [fleet] or the scope's row"
FIX_NAME = "correct the name in the config, or map it under `columns` or [fleet.tables]"


class Checkup:
    """What a kind's `check` is given: the job, a read-only fleet, and ways to report findings."""

    def __init__(self, job: Job, findings: Findings) -> None:
        access = job.access(ONE_TRY, read_only=True)
        self.job = job
        self.fleet = Fleet(job.fleet, job.settings, job.tables, job.folder, access, set)
        self._findings = findings

    def problem(self, text: str, mend: str) -> None:
        """Report something that keeps the job from working. `mend` says how to fix it."""
        self._findings.add("problem", text, mend)

    def warn(self, text: str, mend: str) -> None:
        """Report something that the job can work with. `mend` says how to fix it."""
        self._findings.add("warning", text, mend)

    def trying(self, fix: str = FIX_NAME) -> AbstractContextManager[None]:
        """Report a `SweeperError` that ends the block as a problem, with this fix."""
        return self._findings.trying(fix)

    def each_store(self, look: Callable[[Store], object]) -> None:
        """Call `look` for each sampled store that can be opened. Each fails alone."""
        whole = self._findings
        for store in self.stores:
            self._findings = whole.about(whole.subject, None if store.sole else store.id)
            with self.trying(), store.connected():
                look(store)
        self._findings = whole

    def may(self, database: Database, table: Table, privilege: Privilege, *columns: str) -> None:
        """Check a privilege on the table, or on some of its columns, and that it can be used."""
        table.require(*columns)
        real = [table.column(name).name for name in columns]
        self._report_missing(
            rights.on_table(database, table.info, privilege, real), privilege == "SELECT"
        )
        with self.trying():
            if privilege == "DELETE":
                obstacles.require_deletable(database, table)
            elif privilege == "UPDATE" and real:
                obstacles.require_updatable(database, table, real)

    def may_restore(self, database: Database, table: Table) -> None:
        for text, fix in rights.on_table(database, table.info, "INSERT"):
            self.warn(f"{text}, which a restore needs", fix)

    def may_create(self, store: Store) -> None:
        self._report_missing(rights.to_create(store.database, store.tables.schema))

    def may_write(self, path: Path) -> None:
        self._report_missing(rights.on_path(path))

    def may_remove(self, scopes: Condition, hook: HookSettings | None) -> None:
        """Check that a sample of these scopes could be claimed, and their storage removed."""
        directory = self.fleet.directory
        chosen = _sample([scope for scope in directory.select(scopes) if scope.has_storage])
        if chosen:
            self.may(directory.database, directory.scopes, "UPDATE", "status")
        if hook:
            return
        for scope in chosen:
            with self.trying("set a `delete_hook`, or correct [fleet]"):
                storage = own_storage(self.fleet, scope)
                if isinstance(storage, Path):
                    self.may_write(storage.parent)
                else:
                    for rows in storage:
                        self.may(rows.database, rows.table, "DELETE")

    def times(self, database: Database, table: Table, column: str | TimeColumn) -> None:
        """Check that the first rows' times can be read. A missing column passes.

        If the job destroys data, their time zone must be known too. A job for which that is
        optional, as pruning is for a drain, passes the `TimeColumn` by which it deletes.
        """
        time = table.time(column) if isinstance(column, str) else column
        values = samples.first_values(database, table, time.stored)
        name = f"{table.info.name}.{time.column.name}"
        zoneless = any(map(time.needs_zone, values))
        settings = self.job.settings
        compares = isinstance(settings, DestructiveSettings) and isinstance(column, TimeColumn)
        if time.doubt and (settings.destroys or compares):
            if zoneless:
                self.problem(time.doubt, SET_ZONE)
                return
            if time.column.family in ("timestamp", "date"):  # a pass fails once it has a value
                self.warn(time.doubt, SET_ZONE)
        unread = [value for value in values if time.read(value) is None]
        if unread:
            guess = samples.time_format(unread)
            fix = f'set time_format = "{guess}"' if guess else "rewrite them in ISO 8601"
            if len(unread) == len(values) and time.column.family != "timestamptz":
                self.problem(f"none of the sampled times in {name} can be read", fix)
            else:
                self.warn(f"some times in {name} cannot be read, and so are never old", fix)
        elif time.time_format and (guess := samples.time_format(values)) not in (
            None,
            time.time_format,
        ):
            self.warn(
                f"the numbers in {name} are nearer to today as {guess} than as {time.time_format}",
                f'set time_format = "{guess}" if that is what your app writes',
            )
        elif values:
            how = f"; with no zone, they are taken as {time.zone}" if zoneless else ""
            self._findings.add("ok", f"the sampled times in {name} can be read{how}")

    @cached_property
    def stores(self) -> list[Store]:
        """The sample of the job's stores, less those that cannot be opened."""
        every = self.fleet.stores()
        subject = "fleet" if self.fleet.settings else self._findings.subject
        sample, opened = _sample(every), []
        if len(sample) < len(every):
            text = f"only {len(sample)} of the {len(every)} stores are checked; a plan reads all"
            self._findings.about(subject).add("ok", text)
        for store in sample:
            fix = FIX_URL if store.sole else _FIX_STORE
            with self._findings.about(subject, None if store.sole else store.id).trying(fix):
                # Looking up any table reads the catalog, and fails if the schema is missing.
                store.database.table_info("sweeper", store.tables.schema)
                opened.append(store)
        return opened

    def _report_missing(self, lacks: Iterable[Lack], even_to_plan: bool = False) -> None:
        needed = even_to_plan or self.job.settings.mode == "on"
        level: Severity = "problem" if needed else "warning"
        for text, fix in lacks:
            self._findings.add(level, text if needed else f'{text}, which mode = "on" needs', fix)


def _sample(items: Sequence[T]) -> list[T]:
    """Pick evenly from first to last, since old and new stores differ most."""
    if len(items) <= MOST_STORES:
        return list(items)
    return [items[n * (len(items) - 1) // (MOST_STORES - 1)] for n in range(MOST_STORES)]

"""Records a pass's batches in the audit.

A batch never commits more than the bounds that the state has for it. So wherever a kill falls, the
truth is between the exact counts and those plus the bounds.
"""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC
from typing import TypeVar

import sqlalchemy as sa

from sweeper.db.database import Action, around_writes
from sweeper.engine.lease import LeaseKeeper
from sweeper.errors import PassFailed, Rejected
from sweeper.fleet.stores import Fleet
from sweeper.ids import ulid
from sweeper.state import audit
from sweeper.state.audit import Line, OpenBatch

T = TypeVar("T")
Lines = Counter[Line]


@dataclass
class _Counts:
    exact: Lines = field(default_factory=Counter)
    bounds: Lines = field(default_factory=Counter)  # what may have changed besides

    def add(self, other: "_Counts") -> None:
        self.exact.update(other.exact)
        self.bounds.update(other.bounds)


class _OverBound(Exception):
    """Rolls back a transaction that has changed more than the state says it could."""


class Changes(_Counts):
    """What one batch has changed so far, and the `most` that it could."""

    def __init__(self, most: Lines, store_most: Callable[[Lines], None]) -> None:
        super().__init__()
        self.most = most
        self.in_doubt = False  # whether a commit was sent and never answered
        self._store_most = store_most
        self._uncommitted: _Counts | None = None

    def expect(self, lines: Lines) -> None:
        """Raise the stored bounds, if they leave no room for these too."""
        if excess := self._excess(lines):
            self._store_most(self.most + excess)
            self.most = self.most + excess

    def record(self, lines: Lines, *, exact: bool = True) -> None:
        counts = self._uncommitted or self
        (counts.exact if exact else counts.bounds).update(lines)

    def has_recorded(self, line: Line) -> bool:
        """Whether it has any count for the line's table and action."""
        return any(each[:2] == line[:2] for each in (*self.exact, *self.bounds))

    def write(self, run: Callable[[Action[T]], T], action: Action[T]) -> T:
        """Run a transaction. What it records counts once it has committed."""
        unanswered: list[_Counts] = []
        is_sent, outer = False, self._uncommitted

        def attempt(connection: sa.Connection) -> T:
            nonlocal is_sent
            self._uncommitted, is_sent = (counts := _Counts()), False
            result = action(connection)
            lines = sum((each.exact + each.bounds for each in [*unanswered, counts]), Lines())
            if self._excess(lines):
                raise _OverBound(lines)
            unanswered.append(counts)
            is_sent = True
            return result

        try:
            while True:
                try:
                    result = run(attempt)
                except _OverBound as over:  # such as by a child that the application has added
                    self.expect(over.args[0])
                else:
                    self.add(unanswered.pop())
                    return result
        except Rejected:
            if is_sent:  # a deferred constraint has answered the commit
                unanswered.pop()
            raise
        finally:
            self._uncommitted = outer
            for counts in unanswered:
                self.bounds += counts.exact + counts.bounds
                self.in_doubt = True

    def _excess(self, lines: Lines) -> Lines:
        return lines + self.exact + self.bounds - self.most if lines else lines


_current: ContextVar[Changes | None] = ContextVar("current", default=None)


class AuditTrail:
    """One pass's part of the audit record."""

    def __init__(self, keeper: LeaseKeeper, fleet: Fleet) -> None:
        self._keeper = keeper
        self._fleet = fleet
        self._totals: dict[str, _Counts] = {}  # by day
        self._tenants: dict[str, str | None] = {}  # by scope
        self._lock = threading.Lock()

    @contextmanager
    def batch(self, most: Lines) -> Iterator[Changes]:
        """Open a batch that changes at most these items. Enter it outside any transaction.

        `legal-hold add` waits for the block to end. So read the holds again inside it.
        """
        with self.opened(most) as changes:
            tokens = _current.set(changes), around_writes.set(changes.write)
            try:
                yield changes
            finally:
                _current.reset(tokens[0])
                around_writes.reset(tokens[1])

    @contextmanager
    def opened(self, most: Lines) -> Iterator[Changes]:
        """As `batch`, but `record` does not reach it, and another thread may end it."""
        lease, bounds = self._keeper.lease, list(self._with_tenants(most).items())
        with self._keeper.write() as tx:
            day = tx.now.astimezone(UTC).date().isoformat()
            audit.begin(tx, batch := OpenBatch(ulid(), lease.run_id, lease.job, day, bounds))

        def store_most(lines: Lines) -> None:
            batch.bounds = list(self._with_tenants(lines).items())
            with self._keeper.write() as tx:
                audit.end(tx, batch, exact={}, bounds={})
                audit.begin(tx, batch)

        changes = Changes(most, store_most)
        try:
            yield changes
        except BaseException:
            with suppress(PassFailed):  # it then stays open, which is still true
                self._end(batch, changes)
            raise
        self._end(batch, changes)

    def expect(self, lines: Lines) -> None:
        """Before a change that is no transaction, say what this thread's batch may change next."""
        if changes := _current.get():
            changes.expect(lines)

    def record(self, lines: Lines, *, exact: bool = True) -> None:
        """Say what this thread's batch has changed. In a `write`, it counts if that commits."""
        if changes := _current.get():
            changes.record(lines, exact=exact)

    def _end(self, batch: OpenBatch, changes: Changes) -> None:
        new = _Counts(self._with_tenants(changes.exact), self._with_tenants(changes.bounds))
        with self._lock:
            totals = self._totals.setdefault(batch.day, _Counts())
            totals.add(new)  # first, since a write that raises may have committed
            exact = {line: totals.exact[line] for line in new.exact}
            bounds = {line: totals.bounds[line] for line in new.bounds}
            with self._keeper.write() as tx:
                audit.end(tx, batch, exact=exact, bounds=bounds)

    def tenants_of(self, scopes: set[str]) -> Mapping[str, str | None]:
        """The tenants of at least these scopes, from the directory if there is one."""
        if self._fleet.settings and (new := list(scopes - self._tenants.keys())):
            directory = self._fleet.directory
            found = directory.select(
                directory.scopes.text_among("scope_id", new), excluded_too=True
            )
            self._tenants |= dict.fromkeys(new) | {scope.id: scope.tenant_id for scope in found}
        return self._tenants

    def _with_tenants(self, lines: Lines) -> Lines:
        """The lines that count anything, each scope's with its tenant."""
        tenants = self.tenants_of({it.scope_id for it in lines if it.scope_id and not it.tenant_id})
        completed: Lines = Counter()
        for line, count in (+lines).items():
            if line.scope_id and not line.tenant_id:
                line = line._replace(tenant_id=tenants.get(line.scope_id))
            completed[line] += count
        return completed

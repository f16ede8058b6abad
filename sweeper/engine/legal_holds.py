"""Keeps a pass from destroying what is under a legal hold.

Whatever destroys does so in a batch, which is stored as open before it reads the holds afresh.
`legal-hold add` stores its hold, and then waits for the open batches. So either a batch sees the
hold, or it ends before that command does.

A pass that destroys outside a batch, or cannot tell whose data a batch has, is held by any hold.
"""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import sqlalchemy as sa

from sweeper.db.sql import Condition
from sweeper.db.table import Table
from sweeper.engine.audit import AuditTrail
from sweeper.engine.job import Job
from sweeper.engine.owners import OwnerColumns, spellings
from sweeper.engine.stopping import Stop, StopController
from sweeper.errors import Stopped
from sweeper.fleet.stores import Fleet, Store
from sweeper.fleet.units import Unit
from sweeper.state.legal_holds import LegalHold, why_held
from sweeper.state.runs import Run

_is_accounted_for = ContextVar("is_accounted_for", default=False)


@contextmanager
def accounted_for() -> Iterator[None]:
    """Say that this thread's changes are in an open batch, or destroy nobody's data."""
    token = _is_accounted_for.set(True)
    try:
        yield
    finally:
        _is_accounted_for.reset(token)


@dataclass(frozen=True)
class _Held:
    """Some holds, with the ids that they cover."""

    holds: list[LegalHold]
    tenants: set[str]  # as `spellings` gives them
    scopes: set[str]  # the same
    listed: list[str]  # the scopes, as the directory spells them


class LegalHolds:
    """The legal holds that bind one pass, as of its last read of the state."""

    def __init__(
        self,
        job: Job,
        run: Run,
        fleet: Fleet,
        stopping: StopController,
        audit: AuditTrail,
        warn: Callable[[str], None],
    ) -> None:
        self._job, self._run, self._fleet = job, run, fleet
        self._stopping, self._audit, self._warn = stopping, audit, warn
        self._destroys = job.settings.destroys
        self._known = _Held([], set(), set(), [])
        self._lock = threading.Lock()
        self._until_the_end: ExitStack | None = None

    @contextmanager
    def binding(self, binds: bool = True) -> Iterator[None]:
        """Bind a job that destroys only in a part of its pass, or exempt a part that only reads."""
        before, self._destroys = self._destroys, binds
        try:
            yield
        finally:
            self._destroys = before

    @property
    def in_force(self) -> list[LegalHold]:
        return self._stopping.legal_holds if self._apply else []

    @property
    def scopes(self) -> list[str]:
        """The ids of the held scopes, and of all the scopes of held tenants."""
        return self._held.listed

    def bind(self, unit: Unit) -> bool:
        """Whether the unit is a held scope's or tenant's."""
        held = self._held
        return (unit.scope_id or "").lower() in held.scopes or (
            (unit.tenant_id or "").lower() in held.tenants
        )

    def rows(self, store: Store, table: Table) -> Condition:
        """The table's held rows. The condition is never NULL."""
        held = self._held
        if not held.holds:
            return sa.false()
        if self.bind(store):
            return sa.true()
        columns = OwnerColumns.of(store, table, self._job.tenant_column)
        tenants, knows_scope = set(held.tenants), bool(store.scope or columns.scope)
        for hold in held.holds:
            if hold.tenant_id:
                can_tell = columns.tenant or (knows_scope and self._lists_tenants)
            elif not (can_tell := knows_scope) and columns.tenant:
                can_tell = bool(hold.related)  # it then spares all of the scope's tenant
                tenants.update(*map(spellings, hold.related))
            if not can_tell:
                self.cannot_tell(f"{table} does not say whose its rows are")
        owners = [(columns.tenant, tenants), (columns.scope, held.scopes)]
        theirs = sa.or_(sa.false(), *(_among(table, name, ids) for name, ids in owners if name))
        return sa.func.coalesce(theirs, sa.false(), type_=sa.Boolean)

    def require_free(self, owner: Unit | None) -> None:
        """In an open batch, end the pass unless all of the owner's data may be destroyed."""
        if not self._apply:
            return
        self._stopping.refresh_legal_holds()
        if owner and self.bind(owner):
            reason = f"a legal hold was placed on {owner.id} during the pass"
            self._stopping.request_stop(Stop("held", reason, resumable=True))
            raise Stopped
        if self.in_force and not (owner and (owner.scope_id or owner.tenant_id)):
            self.cannot_tell("this job does not say whose data it changes")

    def before_change(self) -> None:
        """Called before the pass writes to a database or says that it will destroy."""
        if self._apply and not _is_accounted_for.get():
            self.cannot_tell("this job does not say whose data it changes")

    def cannot_tell(self, cause: str) -> None:
        """Hold the pass if any hold is in force, now or before it ends. A plan only warns."""
        if self._run.plan:
            for hold in self.in_force[:1]:
                self._warn(f"a real pass would be held: {why_held(hold, cause)}")
            return
        with self._lock:
            if self._until_the_end is None:
                stack = ExitStack()
                stack.enter_context(self._audit.opened(Counter()))
                self._until_the_end = stack
        self._stopping.cannot_tell_owners = cause
        self._stopping.check(budget=False, fresh=True)

    def close(self) -> None:
        if self._until_the_end:
            self._until_the_end.close()

    @property
    def _apply(self) -> bool:
        return self._destroys and not (self._job.settings.tenantless or self._run.restores)

    @property
    def _lists_tenants(self) -> bool:
        return bool(self._fleet.settings) and "tenant_id" in self._fleet.directory.scopes

    @property
    def _held(self) -> _Held:
        if (holds := self.in_force) != (known := self._known).holds:
            known = self._known = self._look_up(holds)
        return known

    def _look_up(self, holds: list[LegalHold]) -> _Held:
        tenants = {each for hold in holds if hold.tenant_id for each in spellings(hold.tenant_id)}
        listed = {id for hold in holds if hold.tenant_id for id in hold.related}
        listed |= {hold.scope_id for hold in holds if hold.scope_id}
        scopes = {each for id in listed for each in spellings(id)}
        if holds and self._fleet.settings:
            if tenants and not (self._lists_tenants or self._job.tenant_column):
                self.cannot_tell("the directory does not say whose each scope is")
            directory, table = self._fleet.directory, self._fleet.directory.scopes
            held = _among(table, "scope_id", scopes) | _among(table, "tenant_id", tenants)
            listed |= {scope.id for scope in directory.select(held, excluded_too=True)}
            scopes = {each for id in listed for each in spellings(id)}
        return _Held(holds, tenants, scopes, sorted(listed))


def _among(table: Table, column: str, ids: set[str]) -> Condition:
    """Case is ignored, since a hold that missed its tenant would cost more than one too wide."""
    return table.dialect.text_among(sa.func.lower(table.id_text(column)), sorted(ids))

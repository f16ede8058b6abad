"""Keeps a pass from destroying what is under a legal hold.

Whatever destroys does so in a batch, which is stored as open before it reads the holds afresh.
`legal-hold add` stores its hold, and then waits for the open batches. So either a batch sees the
hold, or it ends before that command does.

A pass that destroys outside a batch, or cannot tell whose data a batch has, is held by any hold.
"""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import sqlalchemy as sa

from sweeper.db.sql import Condition
from sweeper.db.table import Table
from sweeper.engine.audit import AuditTrail
from sweeper.engine.job import Job
from sweeper.engine.owners import OwnerColumns, spellings, spelt_as
from sweeper.engine.stopping import Stop, StopController
from sweeper.errors import Stopped, UnderHold
from sweeper.fleet.stores import Fleet, Store
from sweeper.fleet.units import Scope, Unit
from sweeper.state.legal_holds import LegalHold, why_held
from sweeper.state.runs import Run

_NAMED = 3  # how many holds a run's note names
_UNSAID = "this job does not say whose data it changes"
_NO_TENANT_OF_SCOPE = "the tenant of a held scope is unknown (hold the tenant in its place)"
_NO_TENANTS = (
    "the directory does not say whose each scope is (map `tenant_id` under [fleet.tables.scopes])"
)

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
    """Some holds, with the ids that they cover, as `spellings` gives them."""

    holds: list[LegalHold] = field(default_factory=list)
    tenants: set[str] = field(default_factory=set)
    scopes: set[str] = field(default_factory=set)  # those of the tenants too
    listed: list[str] = field(default_factory=list)  # the scopes, as the directory spells them
    with_scopes: set[str] = field(default_factory=set)  # the tenants that have a held scope
    lacks_tenant: list[LegalHold] = field(default_factory=list)  # on scopes of unknown tenants


_NONE = _Held()


class LegalHolds:
    """The legal holds that bind one pass, as of its last read of the state."""

    def __init__(
        self,
        job: Job,
        run: Run,
        fleet: Fleet,
        stopping: StopController,
        audit: AuditTrail,
        note: Callable[[str], None],
        warn: Callable[[str], None],
    ) -> None:
        self._job, self._run, self._fleet = job, run, fleet
        self._stopping, self._audit, self._note, self._warn = stopping, audit, note, warn
        self._binds: bool | None = job.settings.destroys or None  # None: only inside a batch
        self._known = _NONE
        self._lock = threading.Lock()
        self._until_the_end: ExitStack | None = None

    @contextmanager
    def binding(self, binds: bool = True) -> Iterator[None]:
        """Bind a job that destroys only in a part of its pass, or exempt a part that only reads."""
        before, self._binds = self._binds, binds
        try:
            yield
        finally:
            self._binds = before

    @property
    def in_force(self) -> list[LegalHold]:
        return self._stopping.legal_holds if self._apply else []

    @property
    def scopes(self) -> list[str]:
        """The ids of the held scopes, and of all the scopes of held tenants."""
        return self._held.listed

    def bind(self, unit: Unit) -> bool:
        """Whether the unit is a held scope's or tenant's, or is a tenant with a held scope."""
        held, tenant = self._held, (unit.tenant_id or "").lower()
        if unit.scope_id is None:
            return tenant in held.tenants or tenant in held.with_scopes
        return tenant in held.tenants or unit.scope_id.lower() in held.scopes

    def rows(self, store: Store, table: Table) -> Condition:
        """The table's held rows. The condition is never NULL."""
        if not self.bind(store):
            self.require_known(store, table)
        return self.known_rows(store, table)

    def known_rows(self, store: Store, table: Table) -> Condition:
        """As `rows`, for a table that need not say whose its rows are, such as a child."""
        held = self._held
        if not held.holds:
            return sa.false()
        if self.bind(store):
            return sa.true()
        columns = OwnerColumns.of(store, table, self._job.tenant_column)
        by_column = columns.scope or (columns.tenant and not held.lacks_tenant)
        if not by_column and self._houses_held(store):
            return sa.true()
        knows_scope = store.scope or columns.scope
        tenants = held.tenants if knows_scope else held.tenants | held.with_scopes
        # A row's scope may be NULL, or new, or gone from the directory.
        tenant = columns.tenant or ("tenant_id" if "tenant_id" in table else None)
        owners = [(tenant, tenants), (columns.scope, held.scopes)]
        theirs = [spelt_as(table, column, ids) for column, ids in owners if column and ids]
        return sa.func.coalesce(sa.or_(sa.false(), *theirs), sa.false(), type_=sa.Boolean)

    def doubt(self, owner: Unit | None, table: Table | None = None) -> str | None:
        """Why held data cannot be told from the rest, in a unit or in one table of a store."""
        held, job = self._held, self._job
        if not held.holds:
            return None
        unknown = f"{table} does not say whose its rows are" if table else _UNSAID
        knows_tenant = bool(owner and owner.tenant_id)
        knows_scope = bool(owner and owner.scope_id)
        if isinstance(owner, Store):
            if job.tenant_column and table is None:
                return unknown
            knows_scope |= not owner.sole  # by those that live there
            if table:
                columns = OwnerColumns.of(owner, table, job.tenant_column)
                knows_tenant |= bool(columns.tenant)
                knows_scope |= bool(columns.scope)
        if not knows_scope and knows_tenant and held.lacks_tenant:
            return _NO_TENANT_OF_SCOPE
        if not knows_scope:
            return None if knows_tenant else unknown
        if held.tenants and not (knows_tenant or self._lists_tenants):
            return _NO_TENANTS if self._fleet.settings else unknown
        return None

    def require_known(self, owner: Unit | None, table: Table | None = None) -> None:
        """Hold the pass if it is in `doubt`."""
        if cause := self.doubt(owner, table):
            self.cannot_tell(cause)

    def require_free(self, owner: Unit | None) -> None:
        """In an open batch or a plan, raise unless all of the owner's data may be destroyed."""
        if not self._apply:
            return
        self._stopping.refresh_legal_holds()
        if owner and (self.bind(owner) or self._houses_held(owner)):
            raise UnderHold(f"{owner.id} has data under a legal hold, and was left alone")
        self.require_known(owner)

    def before_change(self) -> None:
        """Called before the pass writes to a database or says that it will destroy."""
        if self._apply and not _is_accounted_for.get():
            self.cannot_tell(_UNSAID)

    def cannot_tell(self, cause: str) -> None:
        """Hold the pass if any hold is in force, now or before it ends. A plan only warns."""
        if self._run.plan:
            self._warn_of_hold(cause)
            return
        with self._lock:
            if self._until_the_end is None:
                stack = ExitStack()
                stack.enter_context(self._audit.opened(Counter()))
                self._until_the_end = stack
        self._stopping.cannot_tell_owners = cause, self._to_blame(cause)
        self._stopping.refresh_legal_holds()
        if hold := self._to_blame(cause):
            self._stopping.request_stop(Stop("held", why_held(hold, cause), resumable=False))
            raise Stopped

    def close(self) -> None:
        if self._until_the_end:
            self._until_the_end.close()

    def _warn_of_hold(self, cause: str) -> None:
        hold = self._to_blame(cause)
        if hold and not any(str(hold) in warning for warning in self._run.warnings):
            self._warn(f"a real pass would be held: {why_held(hold, cause)}")

    def _to_blame(self, cause: str) -> LegalHold | None:
        """The first hold in force whose data the pass cannot tell for that cause."""
        holds = self.in_force
        if cause == _NO_TENANT_OF_SCOPE:
            holds = self._held.lacks_tenant or holds
        elif cause == _NO_TENANTS:
            holds = [hold for hold in holds if hold.tenant_id] or holds
        return next(iter(holds), None)

    def _houses_held(self, unit: Unit) -> bool:
        """Whether it is one of several stores, and a held scope is among those that share it."""
        scopes = self._held.scopes
        if not (scopes and isinstance(unit, Store)) or unit.sole:
            return False
        return any(scope.lower() in scopes for scope in self._fleet.residents(unit))

    @property
    def _apply(self) -> bool:
        binds = _is_accounted_for.get() if self._binds is None else self._binds
        return binds and not (self._job.settings.tenantless or self._run.restores)

    @property
    def _lists_tenants(self) -> bool:
        return bool(self._fleet.settings) and "tenant_id" in self._fleet.directory.scopes

    @property
    def _held(self) -> _Held:
        if not (holds := self.in_force):
            return _NONE
        if holds != (known := self._known).holds:
            known = self._known = self._look_up(holds)
            more = f" and {len(holds) - _NAMED} more" if holds[_NAMED:] else ""
            self._note(f"nothing is destroyed under {', '.join(map(str, holds[:_NAMED]))}{more}")
        return known

    def _look_up(self, holds: list[LegalHold]) -> _Held:
        tenants = _spelt(hold.tenant_id for hold in holds)
        listed = {id for hold in holds if hold.tenant_id for id in hold.related}
        listed |= {hold.scope_id for hold in holds if hold.scope_id}
        found = self._in_directory(_spelt(listed), tenants)
        listed |= {scope.id for scope in found}
        with_scopes: set[str] = set()
        lacking = []
        for hold in holds:
            if hold.scope_id:
                ids = spellings(hold.scope_id)
                now = [scope.tenant_id for scope in found if scope.id.lower() in ids]
                with_scopes |= (owners := _spelt([*hold.related, *now]))
                if not owners:
                    lacking.append(hold)
        return _Held(holds, tenants, _spelt(listed), sorted(listed), with_scopes, lacking)

    def _in_directory(self, scopes: set[str], tenants: set[str]) -> list[Scope]:
        if not self._fleet.settings:
            return []
        directory, table = self._fleet.directory, self._fleet.directory.scopes
        held = spelt_as(table, "scope_id", scopes)
        if self._lists_tenants:
            held |= spelt_as(table, "tenant_id", tenants)
        return list(directory.select(held, excluded_too=True))


def _spelt(ids: Iterable[str | None]) -> set[str]:
    return {each for id in ids if id for each in spellings(id)}

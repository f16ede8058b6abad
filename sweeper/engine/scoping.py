"""Whose data a pass works on: by `--scope` and `--tenant`, less what is paused."""

from collections.abc import Callable
from dataclasses import dataclass

import sqlalchemy as sa

from sweeper.caching import cached_property
from sweeper.config.jobs import DestructiveTableSettings
from sweeper.db.sql import Condition
from sweeper.db.table import Table
from sweeper.db.table_info import split_name
from sweeper.engine.job import Job
from sweeper.engine.job_state import JobState
from sweeper.engine.owners import spellings, spelt_as
from sweeper.errors import PassFailed, SweeperError
from sweeper.fleet.stores import Fleet, Store
from sweeper.fleet.units import Unit
from sweeper.state import tables
from sweeper.state.database import matching
from sweeper.state.pauses import Pause
from sweeper.state.runs import Run


@dataclass
class ScopeFilter:
    """The scopes and tenants that a run asks for and those that are paused, as SQL."""

    job: Job
    run: Run
    fleet: Fleet
    pauses: list[Pause]  # of the job's scopes and tenants

    @cached_property
    def paused(self) -> list[str]:
        """The paused scopes, and all those that the directory gives to paused tenants."""
        if not (self.paused_tenants and self._lists_tenants):
            return self._paused_by_id
        directory = self.fleet.directory
        theirs = directory.select(directory.scopes.text_among("tenant_id", self.paused_tenants))
        return self._paused_by_id + [scope.id for scope in theirs]

    @property
    def paused_tenants(self) -> list[str]:
        return [pause.tenant for pause in self.pauses if pause.tenant]

    def selects(self, unit: Unit) -> bool:
        """Whether the run asks for the unit, or for some of its rows. See `on_table`."""
        run = self.run
        if isinstance(unit, Store) and unit.scope is None:
            return True
        by_row = isinstance(unit, Store) and self._column and unit.tenant_id is None
        is_tenants = bool(by_row) or run.tenant in (None, unit.tenant_id)
        return is_tenants and run.scope in (None, unit.scope_id)

    def on_directory(self) -> Condition:
        """`--scope` and `--tenant`, as a condition on the directory's scopes."""
        return self._scopes_of(self.run.tenant)

    def on_table(self, store: Store, table: Table) -> Condition:
        """The rows that may be touched. A scope's own store is chosen or skipped as a whole."""
        column, tenant = self._column, self.run.tenant
        if column and self._is_own(table):
            table.require(column)
        if not (column and column in table):
            return self._by_scope(store, table, tenant, bool(self.pauses))
        chosen = [self._by_scope(store, table, None, bool(self._paused_by_id))]
        if tenant is not None:
            chosen.append(table.text_among(column, [tenant]))
        if paused := {id for each in self.paused_tenants for id in spellings(each)}:
            chosen.append(table[column].is_(None) | ~spelt_as(table, column, paused))
        return sa.and_(*chosen)

    def check(self, state: JobState, warn: Callable[[str], None]) -> None:
        """Fail or warn before a pass, so that a misspelt name does not look like no work to do."""
        job, run = self.job, self.run
        for pause in self.pauses:  # it may be from before the job first ran, or had these settings
            if not (job.filters_by_tenant if pause.tenant else job.filters_by_scope):
                what, id = pause.target, pause.scope or pause.tenant
                raise PassFailed(
                    f"the {what} {id!r} is paused, but this job cannot tell {what}s apart;"
                    f" resume that {what}"
                )
        if run.restores:
            return
        if self.fleet.settings:
            self._check_directory(warn)
        if self._column and run.tenant is not None:
            self._check_tenant(run.tenant, state)
        for tenant in self.paused_tenants:
            if not (self._is_listed(tenant) or self._has_had_rows(tenant, state)):
                where = f"no row's {self._column}" if self._column else "not in the directory"
                self._misspelt(f"the paused tenant {tenant!r} is {where}", warn)

    @property
    def _column(self) -> str | None:
        return self.job.settings.narrowing_column

    @property
    def _paused_by_id(self) -> list[str]:
        return [pause.scope for pause in self.pauses if pause.scope]

    @property
    def _lists_tenants(self) -> bool:
        return bool(self.fleet.settings) and "tenant_id" in self.fleet.directory.scopes

    def _is_own(self, table: Table) -> bool:
        """Whether it is the job's `table`."""
        settings = self.job.settings
        name = isinstance(settings, DestructiveTableSettings) and settings.deletes_from(
            self.fleet.settings
        )
        return split_name(name or "")[1].lower() == table.info.name.lower()

    def _scopes_of(self, tenant: str | None) -> Condition:
        scopes = self.fleet.directory.scopes
        asked = {"scope_id": self.run.scope, "tenant_id": tenant}
        given = [scopes.id_text(name) == id for name, id in asked.items() if id is not None]
        return sa.and_(sa.true(), *given)

    def _by_scope(self, store: Store, table: Table, tenant: str | None, pauses: bool) -> Condition:
        """The rows to touch by their scope_id, which must exist to obey `tenant` or `pauses`."""
        is_narrowed = tenant is not None or self.run.scope is not None
        if store.scope:
            return sa.true()
        if "scope_id" not in table:
            if pauses or is_narrowed:
                raise SweeperError(f"{table} has no scope_id, so it cannot be swept by scope")
            return sa.true()

        chosen: list[Condition] = []
        if self.paused:
            chosen.append(~table.text_among("scope_id", self.paused))
        if self.fleet.settings and (excluded := self.fleet.directory.excluded):
            chosen.append(table["scope_id"].is_(None) | ~table.text_among("scope_id", excluded))
        if is_narrowed:
            scopes = self.fleet.directory.select(self._scopes_of(tenant))
            chosen.append(table.text_among("scope_id", [scope.id for scope in scopes]))
        return sa.and_(sa.true(), *chosen)

    def _check_tenant(self, tenant: str, state: JobState) -> None:
        """The directory may list a tenant in a spelling that selects none of its rows."""
        if self._has_had_rows(tenant, state):
            return
        problem = f"no row has the tenant {tenant!r} in {self._column}"
        if other := self._in_rows(tenant, lambda t, name: spelt_as(t, name, spellings(tenant))):
            raise PassFailed(f"{problem}; did you mean {other!r}?")
        if not self._is_listed(tenant):
            raise PassFailed(problem)

    def _is_listed(self, tenant: str) -> bool:
        if not self._lists_tenants:
            return False
        directory = self.fleet.directory
        return directory.has(directory.scopes.id_text("tenant_id") == tenant)

    def _has_had_rows(self, tenant: str, state: JobState) -> bool:
        if not self._column:
            return False
        audited = tables.audit.select().where(
            matching(tables.audit, job=self.job.name, tenant_id=tenant)
        )
        with state.read() as tx:
            if tx.execute(audited.limit(1)).first():
                return True
        return self._in_rows(tenant, lambda t, name: t.text_among(name, [tenant])) is not None

    def _in_rows(self, tenant: str, theirs: Callable[[Table, str], Condition]) -> str | None:
        """The tenant's id as the first row that meets `theirs` has it."""
        settings, column = self.job.settings, self._column
        assert column
        for store in self.fleet.stores():
            if store.tenant_id not in (None, tenant):
                continue
            if not (isinstance(settings, DestructiveTableSettings) and settings.table):
                return tenant  # only its kind knows which table it has
            mapping = settings.mapping(self.fleet.settings, settings.table)
            try:
                table = store.tables.named(settings.table, mapping)
                table.require(column)
                ids = sa.select(table.id_text(column)).where(theirs(table, column))
                if (id := store.database.value(ids.limit(1))) is not None:
                    return str(id)
            except SweeperError:
                if store.sole:  # else its visit reports that
                    raise
        return None

    def _misspelt(self, problem: str, warn: Callable[[str], None]) -> None:
        if self.job.settings.destroys:  # the one that was meant would lose its data
            raise PassFailed(f"{problem}; pause the one that was meant, and resume this one")
        warn(f"{problem}; is it misspelt?")

    def _check_directory(self, warn: Callable[[str], None]) -> None:
        directory, run = self.fleet.directory, self.run
        asked = {"scope": run.scope, "tenant": None if self._column else run.tenant}
        names = " of ".join(f"{what} {id!r}" for what, id in asked.items() if id is not None)
        if names and not directory.has(self._scopes_of(asked["tenant"])):
            raise PassFailed(f"the directory has no {names}")
        for scope in self._paused_by_id:
            if not directory.has(directory.scopes.id_text("scope_id") == scope):
                self._misspelt(f"the paused scope {scope!r} is not in the directory", warn)
        if not directory.has(directory.active) and directory.has():
            spelt = ", ".join(map(repr, directory.scopes.spellings("active")))
            warn(
                f"the directory has scopes but no active one (status {spelt});"
                " if it spells that another way, set `values` under [fleet.tables.scopes]"
            )

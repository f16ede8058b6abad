"""Which scopes a pass works on: by `--scope` and `--tenant`, less those that are paused."""

from collections.abc import Callable
from dataclasses import dataclass

import sqlalchemy as sa

from sweeper.db.sql import Condition
from sweeper.db.table import Table
from sweeper.engine.job import Job
from sweeper.errors import PassFailed, SweeperError
from sweeper.fleet.stores import Fleet, Store
from sweeper.state.runs import Run


@dataclass(frozen=True)
class ScopeFilter:
    """The scopes that a run asks for and those that are paused, as SQL on a fleet."""

    run: Run
    fleet: Fleet
    paused: list[str]

    def on_directory(self) -> Condition:
        """`--scope` and `--tenant`, as a condition on the directory's scopes."""
        scopes = self.fleet.directory.scopes
        asked = {"scope_id": self.run.scope, "tenant_id": self.run.tenant}
        given = [scopes.id_text(name) == id for name, id in asked.items() if id is not None]
        return sa.and_(sa.true(), *given)

    def on_table(self, store: Store, table: Table) -> Condition:
        """The rows that may be touched. A scope's own store is chosen or skipped as a whole."""
        if store.scope:
            return sa.true()
        if "scope_id" not in table:
            if self.paused or self.run.narrowed:
                raise SweeperError(f"{table} has no scope_id, so it cannot be swept by scope")
            return sa.true()

        chosen: list[Condition] = []
        if self.paused:
            chosen.append(~table.text_among("scope_id", self.paused))
        if self.fleet.settings and (excluded := self.fleet.directory.excluded):
            chosen.append(table["scope_id"].is_(None) | ~table.text_among("scope_id", excluded))
        if self.run.narrowed:
            scopes = self.fleet.directory.select(self.on_directory())
            chosen.append(table.text_among("scope_id", [scope.id for scope in scopes]))
        return sa.and_(sa.true(), *chosen)

    def check(self, job: Job, warn: Callable[[str], None]) -> None:
        """Fail or warn before a pass, so that a misspelt name does not look like no work to do."""
        # A scope may have been paused before the job first ran, or under other settings.
        if self.paused and not job.filters_by_scope:
            raise PassFailed(
                f"the scope {self.paused[0]!r} is paused, but this job cannot tell scopes"
                " apart; resume that scope"
            )
        if self.fleet.settings and not self.run.restores:
            self._check_directory(job, warn)

    def _check_directory(self, job: Job, warn: Callable[[str], None]) -> None:
        directory, run = self.fleet.directory, self.run
        if run.narrowed and not directory.has(self.on_directory()):
            asked = {"scope": run.scope, "tenant": run.tenant}
            names = " of ".join(f"{what} {id!r}" for what, id in asked.items() if id is not None)
            raise PassFailed(f"the directory has no {names}")
        for scope in self.paused:
            if not directory.has(directory.scopes.id_text("scope_id") == scope):
                problem = f"the paused scope {scope!r} is not in the directory"
                if job.settings.destroys:  # the scope that was meant would lose its data
                    raise PassFailed(
                        f"{problem}; pause the one that was meant, and resume this one"
                    )
                warn(f"{problem}; is it misspelt?")
        if not directory.has(directory.active) and directory.has():
            spelt = ", ".join(map(repr, directory.scopes.spellings("active")))
            warn(
                f"the directory has scopes but no active one (status {spelt});"
                " if it spells that another way, set `values` under [fleet.tables.scopes]"
            )

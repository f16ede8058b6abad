"""Asks the other jobs whether they have work that would be lost with a scope's storage."""

from collections.abc import Callable, Collection
from contextlib import ExitStack

from sweeper.caching import cached_property
from sweeper.engine.context import Pass
from sweeper.errors import Denied, PassFailed, SweeperError, TimedOut, Transient
from sweeper.fleet.units import Scope

Test = Callable[[Scope], bool | str]


class OtherJobs(ExitStack):
    """The jobs that have a `has_work`, whatever their mode. Use it in a `with`."""

    def __init__(self, sweep: Pass, abandoned: Collection[str]) -> None:
        super().__init__()
        self._sweep, self._abandoned = sweep, abandoned

    def have_work(self, scope: Scope, *, built: bool) -> bool:
        """Whether the scope must wait for a job. An abandoned scope only gets a warning.

        A store that cannot be read means waiting, unless it may never have been `built`.
        """
        sweep = self._sweep
        for name, (plan, test) in self._tests.items():
            if not (work := self._ask(plan, test, scope, built)):
                continue
            why = "it has work there" if work is True else work
            if scope.id in self._abandoned:
                sweep.warn(f"the scope {scope.id} is abandoned, so does not wait for {name}: {why}")
                continue
            if work is True:
                sweep.note(f"the scope {scope.id} waits for {name}")
            else:
                sweep.warn(
                    f"the scope {scope.id} waits for {name}: {why}. To destroy it regardless,"
                    f" list it under `abandon` in [jobs.{sweep.job.name}]"
                )
            return True
        return False

    @cached_property
    def _tests(self) -> dict[str, tuple[Pass, Test]]:
        tests = {}
        for name, job in self._sweep.job.configured.items():
            settings = job.settings
            if job.has_work and (settings.works_on_scopes or settings.only_database):
                plan = self.enter_context(self._sweep.as_plan_of(job))
                tests[name] = plan, job.has_work(plan, settings)
        return tests

    def _ask(self, plan: Pass, test: Test, scope: Scope, built: bool) -> bool | str:
        try:
            if url := plan.job.settings.only_database:
                home = self._sweep.fleet.store_of(scope).database
                if not home.is_same(plan.fleet.database(url)):
                    return False
            return test(scope)
        except PassFailed:
            raise
        except SweeperError as error:
            if built or isinstance(error, Transient | TimedOut | Denied):
                return f"that job cannot read it: {error}"
            return False

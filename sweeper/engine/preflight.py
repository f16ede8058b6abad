"""Checks before a pass that it can honour its pauses, its `--scope` and its `--tenant`."""

from sweeper.engine.context import Pass
from sweeper.errors import PassFailed


def check(sweep: Pass) -> None:
    _check_pauses(sweep)
    _check_directory(sweep)


def _check_pauses(sweep: Pass) -> None:
    """A scope may have been paused before the job first ran, or under other settings."""
    if sweep.paused_scopes and not sweep.job.filters_by_scope:
        raise PassFailed(
            f"the scope {sweep.paused_scopes[0]!r} is paused, but this job cannot tell scopes"
            " apart; resume that scope"
        )


def _check_directory(sweep: Pass) -> None:
    """A misspelt name or status must not look like a pass that found nothing to do."""
    if sweep.fleet.settings is None or sweep.run.restores:
        return
    directory, run = sweep.fleet.directory, sweep.run
    if run.narrowed and not directory.has(sweep.narrowing):
        asked = {"scope": run.scope, "tenant": run.tenant}
        names = " of ".join(f"{what} {name!r}" for what, name in asked.items() if name is not None)
        raise PassFailed(f"the directory has no {names}")
    for scope in sweep.paused_scopes:
        if not directory.has(directory.scopes.id_text("scope_id") == scope):
            problem = f"the paused scope {scope!r} is not in the directory"
            if sweep.job.settings.destroys:  # the scope that was meant would lose its data
                raise PassFailed(f"{problem}; pause the one that was meant, and resume this one")
            sweep.warn(f"{problem}; is it misspelt?")
    if not directory.has(directory.active) and directory.has():
        spelt = ", ".join(map(repr, directory.scopes.spellings("active")))
        sweep.warn(
            f"the directory has scopes but no active one (status {spelt});"
            " if it spells that another way, set `values` under [fleet.tables.scopes]"
        )

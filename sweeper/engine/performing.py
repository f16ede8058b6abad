"""Performing a pass that has its lease: the work, its outcome, and the record of both."""

from sweeper.engine import claims, incidents, report
from sweeper.engine.context import Pass
from sweeper.engine.lease import LeaseKeeper
from sweeper.engine.report import Report
from sweeper.engine.stopping import OUT_OF_BUDGET
from sweeper.errors import PassFailed, Stopped, SweeperError, abridged, describe
from sweeper.plain import LONGEST_LIST, plain, redacted
from sweeper.redaction import redact
from sweeper.state import health, leases, runs
from sweeper.state.database import StateDown
from sweeper.state.leases import LeaseLost
from sweeper.telemetry.logs import log

_BETWEEN_TRIES = 0.2
_LONGEST_NAME = 100


def work(sweep: Pass, result: Report) -> None:
    try:
        sweep.stopping.check(budget=False)
        _check_pauses(sweep)
        _check_directory(sweep)
        sweep.job.run(sweep, sweep.job.settings, result)
    except (SweeperError, Stopped) as error:
        sweep.stopping.fail(error)
    except (Exception, SystemExit) as error:
        log.exception("pass.crashed", sweep=sweep.job.name, run_id=sweep.run.id)
        sweep.stopping.fail(error)
    finally:
        sweep.fleet.close()


def _check_pauses(sweep: Pass) -> None:
    """The pause may be older than the job's first run, or than its settings."""
    if sweep.paused_scopes and not sweep.job.filters_by_scope:
        raise PassFailed(
            f"the scope {sweep.paused_scopes[0]!r} is paused, but this job cannot tell scopes"
            " apart; resume that scope"
        )


def _check_directory(sweep: Pass) -> None:
    """A pass that has nothing to look at must not pass for one that found nothing to do."""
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


def conclude(sweep: Pass, result: Report) -> None:
    run, stop, units = sweep.run, sweep.stopping.stop, sweep.units
    run.report = redacted(plain(result, LONGEST_LIST))
    run.more = sweep.more or units.can_retry or (stop is not None and stop.outcome != "failed")
    if stop and stop.outcome:
        run.outcome, run.reason = stop.outcome, stop.reason
    elif run.error_count or units.waiting:
        run.outcome, run.reason = "partial", _shortfall(run.error_count, units.waiting)
    elif sweep.guard.blocked:
        run.outcome, run.reason = "blocked", sweep.guard.blocked
    else:
        run.outcome = "planned" if run.plan else "ok"
    for load, why in sweep.stopping.unread.items():
        sweep.warn(f"holds.{load} could not be read, so the pass ran at its slowest: {why}")
    if stop is OUT_OF_BUDGET:
        sweep.note(f"stopped at its budget of {sweep.job.settings.budget}")


def _shortfall(failed: int, waiting: list[str]) -> str:
    """Those that failed are named among the run's errors, and those that wait only here."""
    parts = [f"failed: {failed}"] if failed else []
    if waiting:
        first = abridged(redact(waiting[0]), _LONGEST_NAME) + (", …" if waiting[1:] else "")
        parts.append(f"waiting after an earlier failure: {len(waiting)} [{first}]")
    return f"units {', '.join(parts)}"


def record(sweep: Pass, result: Report, keeper: LeaseKeeper) -> None:
    """Store the outcome and free the lease, trying for as long as the lease can last."""
    run, stop = sweep.run, sweep.stopping.stop
    while True:
        try:
            with keeper.write() as tx:
                runs.end(tx, run, run.outcome, run.reason)
                if not run.plan:
                    sweep.units.settle(tx, saw_every_unit=run.whole and stop is None)
                    sweep.guard.finish(tx)
                if run.whole:
                    health.record(tx, run, report.measures(result))
                incidents.after(tx, run)
                if stop and stop.resumable:
                    claims.continue_in_next_pass(tx, run)
                return leases.release(tx, keeper.lease)
        except (LeaseLost, StateDown) as error:
            if (
                isinstance(error, LeaseLost)
                or keeper.lapsed
                or sweep.retry.shutdown.wait(_BETWEEN_TRIES)
            ):
                run.outcome = "lost" if isinstance(error, LeaseLost) else "failed"
                run.reason, run.finished_at = describe(error), sweep.now()
                return None

"""Runs SQL statements in one database or in every store. Each commits alone."""

import re
from functools import lru_cache

from sweeper import (
    Checkup,
    Count,
    DatabaseUrl,
    Done,
    Kind,
    Pass,
    PassFailed,
    Period,
    Report,
    Store,
    SweeperError,
    UnderHold,
    lexer,
    unguarded,
    visit,
)

from .once import OnceSettings, conceal_credentials

_STRING = re.compile(r"(?:password[\s=]*)?'[^']*'", re.I)
_TRANSACTION = re.compile(
    r"\s*(BEGIN|START|COMMIT|ROLLBACK|ABORT|SAVEPOINT|RELEASE|PREPARE\s+TRANSACTION)\b", re.I
)


class Settings(OnceSettings, frozen=True, kw_only=True):
    sql: str | list[str]
    database: DatabaseUrl | None = None
    statement_timeout: Period = Period(minutes=15)
    lock_timeout: Period = Period(seconds=5)

    def __post_init__(self) -> None:
        super().__post_init__()
        for string in _STRING.findall("\n".join(self.texts)):
            conceal_credentials(string)
        # The database's syntax is not known yet, so a pass checks each statement again.
        pieces = [piece for text in self.texts for piece in lexer.bare(text).split(";")]
        if not any(piece.strip() for piece in pieces):
            raise ValueError("`sql` holds no statement")
        if problem := next(filter(None, map(_refusal, pieces)), None):
            raise ValueError(problem)

    @property
    def texts(self) -> tuple[str, ...]:
        return (self.sql,) if isinstance(self.sql, str) else tuple(self.sql)

    @property
    def only_database(self) -> DatabaseUrl | None:
        return self.database


class SqlReport(Report):
    """The statements that were committed, and the rows that they inserted, updated or deleted."""

    statements: Done = 0
    rows: Count = 0


def run(sweep: Pass, settings: Settings, report: SqlReport) -> None:
    def work(store: Store) -> None:
        statements = _split(settings.texts, store.database.dialect.syntax)
        _refuse_to_reach_others(sweep, store)
        if sweep.plan:
            sweep.legal_holds.require_free(store)
            for number, statement in enumerate(statements, 1):
                sweep.note(f"would run statement {number}: {statement}")
            store.database.table_info("sweeper", store.tables.schema)  # fails if it is out of reach
        else:
            with unguarded(sweep, "nobody can count what SQL will change", store):
                _execute(sweep, store, statements, settings, report)

    visited = visit(sweep, _stores(sweep), work)
    if sweep.plan and not settings.database:
        sweep.note(f"stores to run in: {len(visited.done)}")
    if sweep.stopped and not sweep.stopping.cut_short:
        raise PassFailed(
            f"its budget of {settings.budget} ended with {visited.deferred} stores to go;"
            " raise `budget` or `concurrency`"
        )


def _execute(
    sweep: Pass, store: Store, statements: list[str], settings: Settings, report: SqlReport
) -> None:
    lock_timeout = settings.lock_timeout.total_seconds()
    with store.database.script(lock_timeout, sweep.check_cancelled) as script:
        for number, statement in enumerate(statements, 1):
            sweep.permit(destroying=True)
            if store.scope_id in sweep.scope_filter.paused:
                raise SweeperError(f"its scope was paused before statement {number}")
            _require_free(sweep, store, number)
            try:
                rows = script(statement)
            except SweeperError as error:
                raise SweeperError(f"statement {number}: {error}") from None
            report.add("statements")
            report.add("rows", rows)
            sweep.save_progress()


def _require_free(sweep: Pass, store: Store, number: int) -> None:
    """A hold that comes between two statements fails the store, whose work is then half done."""
    try:
        sweep.legal_holds.require_free(store)
    except UnderHold:
        if number == 1:
            raise
        raise SweeperError(f"a legal hold was placed before statement {number}") from None


def _stores(sweep: Pass) -> list[Store]:
    """The job's stores. With `--scope` or `--tenant`, only those that hold such a scope."""
    if not sweep.run.narrowed:
        return sweep.fleet.stores()
    asked = _asked_for(sweep)
    return [s for s in sweep.fleet.stores() if asked.intersection(sweep.fleet.residents(s))]


def _asked_for(sweep: Pass) -> set[str]:
    return {scope.id for scope in sweep.fleet.directory.select(sweep.narrowing)}


def _refuse_to_reach_others(sweep: Pass, store: Store) -> None:
    """Raise if the store also holds a scope that this pass must leave alone."""
    if store.scope or not (sweep.run.narrowed or sweep.scope_filter.paused):
        return
    residents = set(sweep.fleet.residents(store))
    if paused := residents.intersection(sweep.scope_filter.paused):
        raise SweeperError(
            f"SQL cannot leave out the paused scope {min(paused)!r}, which shares this store;"
            " resume that scope"
        )
    if sweep.run.narrowed and residents - _asked_for(sweep):
        raise SweeperError(
            "SQL would reach the other scopes that share this store; leave out --scope and --tenant"
        )


@lru_cache(256)  # once for all of a fleet's stores
def _split(texts: tuple[str, ...], syntax: lexer.Syntax) -> list[str]:
    statements: list[str] = []
    for text in texts:
        tokens = lexer.code(text, syntax)
        if tokens and tokens[-1].kind == "unclosed":
            raise PassFailed("`sql` has a quote or a comment that is not closed")
        try:
            groups = list(lexer.statements(tokens, syntax))
        except SweeperError as error:
            raise PassFailed(f"`sql` is incomplete: {error}") from None
        statements += [text[group[0].start : group[-1].end] for group in groups]
    if problem := next(filter(None, map(_refusal, statements)), None):
        raise PassFailed(problem)
    return statements


def _refusal(statement: str) -> str | None:
    found = _TRANSACTION.match(statement)
    return found and (
        f"`sql` may not hold {found[1].upper()}, since each statement commits alone; put what must"
        " commit together in one statement, such as a DO block, a procedure or a trigger"
    )


def check(checkup: Checkup, settings: Settings) -> None:
    with checkup.trying("correct `sql`"):
        for store in checkup.stores:
            _split(settings.texts, store.database.dialect.syntax)


def _describe(settings: Settings) -> str:
    return f"Runs its SQL in {settings.database or 'every store'}."


kind = Kind(Settings, SqlReport, run, check=check, describe=_describe)

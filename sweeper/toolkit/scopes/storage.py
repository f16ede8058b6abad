"""Removes a scope's storage: through the user's hook, or else by deleting its file or rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from sweeper.config.hooks import HookSettings
from sweeper.db import obstacles
from sweeper.db.sql import bind
from sweeper.db.table import Table
from sweeper.engine.context import Pass
from sweeper.errors import SweeperError, Unsupported
from sweeper.fleet.stores import Fleet, Store
from sweeper.fleet.tables import Tables
from sweeper.fleet.units import Scope
from sweeper.toolkit.row_changes import delete
from sweeper.toolkit.rows import Rows
from sweeper.toolkit.scopes.own_rows import ScopeRows


def prepare_removal(sweep: Pass, scope: Scope, hook: HookSettings | None) -> Callable[[], object]:
    """Check that the storage can go, and return the function that removes it."""
    if hook:
        return partial(_call_hook, sweep, hook, scope)
    storage = own_storage(sweep.fleet, scope)
    store = sweep.fleet.store_of(scope)
    if isinstance(storage, Path):
        return partial(_remove_file, storage, store.database.dialect.file_suffixes)
    cleared = [rows.table for rows in storage]
    checked = [checked_rows(sweep, scope, store.tables, rows, cleared) for rows in storage]
    return partial(_remove_rows, sweep, scope, checked)


def checked_rows(
    sweep: Pass, scope: Scope, tables: Tables, rows: Rows, cleared: list[Table]
) -> ScopeRows:
    """Raise if the delete would reach another scope. Note each cascade outside `cleared`."""
    obstacles.require_deletable(rows.database, rows.table)
    own = ScopeRows(sweep, scope, tables, rows)
    own.check()
    expected = {table.qualified for table in cleared}
    for table in own.reached:
        if table.qualified not in expected:
            sweep.note(f"deleting a scope's rows from {rows.table} cascades into {table}")
    return own


def own_storage(fleet: Fleet, scope: Scope) -> Path | list[Rows]:
    """What can be removed with no hook: a scope's own file, or its rows in a shared store."""
    store = fleet.store_of(scope)
    if store.scope and store.database.url.file:
        return _own_file(fleet, store)
    names = fleet.settings.scope_tables if fleet.settings else []
    if store.scope:
        raise SweeperError("only a `delete_hook` can remove a scope's own schema or database")
    if not names:
        raise SweeperError("its store is shared; set `scope_tables` in [fleet], or a `delete_hook`")
    return [_own_rows(store, name, scope) for name in names]


def _call_hook(sweep: Pass, hook: HookSettings, scope: Scope) -> None:
    try:
        sweep.call(hook, scope, {}, "delete")
    except Unsupported as error:  # the scope is claimed, and must not stay half deleted unnoticed
        raise SweeperError(f"`delete_hook` did not remove its storage: {error}") from None


def _own_file(fleet: Fleet, store: Store) -> Path:
    path = Path(store.database.url.address)
    if str(path) == fleet.directory.database.url.address:
        raise SweeperError(f"its store {path} is the directory itself")
    if fleet.shares_its_file(store):
        raise SweeperError(f"its store {path} is, through a link, another database of the fleet")
    if path.is_symlink():
        raise SweeperError(f"its store {path} is a link, so only a `delete_hook` can remove it")
    if not path.parent.is_dir():  # a volume that is not mounted must not read as "already gone"
        raise SweeperError(f"the folder of its store, {path.parent}, does not exist")
    return path


def _remove_file(path: Path, suffixes: tuple[str, ...]) -> None:
    for suffix in suffixes:
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def _own_rows(store: Store, name: str, scope: Scope) -> Rows:
    table = store.tables[name]
    table.require("scope_id")
    return Rows(store.database, table, table["scope_id"] == bind(scope.key_in(table)))


def _remove_rows(sweep: Pass, scope: Scope, tables: list[ScopeRows]) -> None:
    for own in tables:
        _remove_in_batches(sweep, own, own.rows)
        if own.rows.table.has_null_keys:
            _remove_in_batches(sweep, own, replace(own.rows, by_address=True))
        if own.rows.count(limit=1):
            sweep.legal_holds.require_free(scope)
            raise SweeperError(f"some of its rows are still in {own.rows.table}")


def _remove_in_batches(sweep: Pass, own: ScopeRows, rows: Rows) -> None:
    if sum(delete(sweep, rows, lambda batch: batch.confirm(own.remove(batch)))):
        sweep.advanced = True

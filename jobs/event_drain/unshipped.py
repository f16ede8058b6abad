"""Finds the events that would be lost with a scope's storage: pending, and not discarded."""

from functools import partial

from sweeper import Pass, Scope, as_text

from .app_outbox import AppOutbox
from .outbox import Context, Outbox
from .settings import Drained, Settings
from .table_outbox import TableOutbox


class Unshipped:
    """Answers a job that is about to remove a scope's storage."""

    def __init__(self, sweep: Pass, settings: Settings) -> None:
        self._sweep = sweep
        self._settings = settings
        self._context = Context(sweep, settings, Drained())

    def of(self, scope: Scope) -> bool | str:
        """Whether the scope has unshipped events. If a person must act, a text that says how."""
        refusals, outbox = self._context.refusals, self._outbox(scope)
        if outbox is None:
            return False
        owner = "" if self._settings.database else scope.id  # as the quarantine files them
        if entries := refusals.of(owner):
            entries.due |= entries.all  # a new event may have taken a discarded one's id
        quarantined = []
        while not outbox.finished:
            for cursor, keys in outbox.round():
                if not keys:
                    continue
                for key, row in zip(keys, outbox.read(keys), strict=True):
                    event_id = as_text(key[0])
                    encode = partial(outbox.encode, key, row, cursor.scope)
                    if row is not None and refusals.stays_discarded(
                        cursor.unit, event_id, row, encode
                    ):
                        continue
                    if not entries or event_id not in entries.all:
                        return self._pending(scope)
                    quarantined.append(event_id)
        if quarantined:
            return (
                f"{len(quarantined)} of its events are quarantined; repair them, or discard each,"
                f" as in `sweeper quarantine discard {self._sweep.job.name} {quarantined[0]}`"
            )
        if skipped := refusals.count_pending(scope):
            return f"its app skips {skipped} of its events; repair or remove them in the app"
        if others := outbox.count_other_status():
            return (
                f"{others} of its events have a status that is neither pending nor shipped; set"
                f" each to one of those, or leave them out with `where` in {self._sweep.job.name}"
            )
        return outbox.incomplete

    def _pending(self, scope: Scope) -> bool | str:
        if self._settings.mode != "on":
            return f'it has pending events, and the drain has mode = "{self._settings.mode}"'
        if not scope.has_storage and not self._settings.database:
            return "it has pending events, and a drain does not visit a scope with its status"
        return True

    def _outbox(self, scope: Scope) -> Outbox | None:
        """The part of the outbox that goes with the scope, if any does."""
        if self._settings.source:
            # Read again, for the columns that the app's URL needs.
            found = self._sweep.fleet.directory.lookup([scope.key])
            return AppOutbox(self._context, found.get(scope.id, scope))
        outbox = TableOutbox(self._context, self._sweep.fleet.store_of(scope))
        table = outbox.queries.table
        home = self._sweep.home_fleet.store_of(scope)
        shared = home.scope is None or home.tables.schema not in (None, table.info.schema)
        if shared and "scope_id" not in table:
            return None
        return outbox.only(scope, shared=shared)

"""Finds the events that would be lost with a scope's storage: pending, and not discarded."""

from sweeper import Pass, Scope, Table, as_text

from .drain import Drain
from .outbox import Outbox
from .settings import Drained, Settings


class Unshipped:
    def __init__(self, sweep: Pass, settings: Settings) -> None:
        self._sweep = sweep
        self._settings = settings
        self._drain = Drain(sweep, settings, Drained())

    def of(self, scope: Scope) -> bool | str:
        """Whether the scope has any. Where a person must act, a text that says how."""
        refusals, outbox = self._drain.refusals, self._outbox(scope)
        if outbox is None:
            return False
        holder = "" if self._settings.database else scope.id  # as the quarantine files them
        if entries := refusals.of(holder):
            entries.due |= entries.all  # a new event may have taken a discarded one's id
        quarantined = []
        while not outbox.finished:
            for lane, keys in outbox.round():
                for key, row in zip(keys, outbox.read(keys) if keys else (), strict=True):
                    event_id = as_text(key[0])
                    if row is not None and refusals.stays_discarded(lane.unit, event_id, row):
                        continue
                    if not entries or event_id not in entries.all:
                        return self._pending(scope)
                    quarantined.append(event_id)
        if quarantined:
            return (
                f"{len(quarantined)} of its events are quarantined; repair them, or discard each,"
                f" as in `sweeper quarantine discard {self._sweep.job.name} {quarantined[0]}`"
            )
        if skipped := refusals.standing(scope):
            return f"its app skips {skipped} of its events; repair or remove them in the app"
        return outbox.left_out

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
            return self._drain.app_outbox(found.get(scope.id, scope))
        outbox = self._drain.store_outbox(self._sweep.fleet.store_of(scope))
        table = outbox.queries.table
        if not self._has_to_itself(scope, table):
            return outbox.narrowed_to(scope, "only") if "scope_id" in table else None
        # A fork begins as a copy of its source, events and all.
        return outbox.narrowed_to(scope, "own" if scope.forked and "scope_id" in table else "any")

    def _has_to_itself(self, scope: Scope, table: Table) -> bool:
        home = self._sweep.home_fleet.store_of(scope)
        return home.scope is not None and home.tables.schema in (None, table.info.schema)

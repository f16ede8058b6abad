"""Remembers the shipped rows that a legal hold keeps from `after_ship = "delete"`."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence

import sqlalchemy as sa

from sweeper import Pass, Store, Table, as_text, sql

from .queries import Position, Queries

_Key = tuple[str, ...]


class HeldRows:
    """Such a row still looks pending, so without this record every pass would ship it again.

    Once its hold is released it is forgotten. It then ships once more, as it may have changed, and
    is deleted like any other.
    """

    def __init__(self, sweep: Pass) -> None:
        self._sweep = sweep
        self._memo = sweep.memo("held")
        self._shipped: dict[str, set[_Key]] = defaultdict(set)  # by store
        for store_id, *key in map(json.loads, self._memo.all()):
            self._shipped[store_id].add(tuple(key))

    def ids(self, store: Store) -> set[str]:
        return {key[0] for key in self._shipped.get(store.id, ())}

    def unshipped(self, store: Store, keys: list[Position]) -> list[Position]:
        shipped = self._shipped.get(store.id)
        return [key for key in keys if _text(key) not in shipped] if shipped else keys

    def condition(self, store: Store, table: Table) -> sql.Condition | None:
        """The rows that must stay: all, if their owners cannot be told. None with no hold."""
        holds = self._sweep.legal_holds
        if not holds.in_force:
            return None
        if cause := holds.doubt(store, table):
            warn_of_doubt(self._sweep, cause)
            return sa.true()
        return holds.rows(store, table)

    def remember(self, store: Store, keys: Iterable[Position]) -> None:
        if texts := set(map(_text, keys)):
            self._memo.put({_name(store, key): True for key in texts})
            self._shipped[store.id] = self._shipped[store.id] | texts  # others may be reading it

    def forget_released(self, store: Store, queries: Queries) -> None:
        """Forget the rows that are no longer held, or no longer there."""
        with self._sweep.legal_holds.binding():
            held = self.condition(store, queries.table)
        still: Sequence[Position] = ()
        if held is not None:
            query = sa.select(*queries.key_columns).where(queries.pending, held)
            still = store.database.tuples(query)
        released = self._shipped[store.id] - set(map(_text, still))
        self._shipped[store.id] -= released
        self._memo.remove(_name(store, key) for key in released)


def warn_of_doubt(sweep: Pass, cause: str) -> None:
    sweep.warn(
        f"shipped events are not deleted while a legal hold is in force, since {cause};"
        " set `tenant_column`, or `tenantless = true` if they belong to no tenant"
    )


def _text(key: Position) -> _Key:
    return tuple(map(as_text, key))


def _name(store: Store, key: _Key) -> str:
    return json.dumps([store.id, *key])

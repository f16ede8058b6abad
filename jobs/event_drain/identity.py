"""Gives a `plain` event an id of its own, since its row's id may be another event's too."""

import hashlib
from urllib.parse import quote

import msgspec

from sweeper import Store, SweeperError, Table, as_text

_encode = msgspec.json.Encoder().encode


def check_names(table: Table) -> None:
    for name in ("_event_id", "_scope_id"):
        if table.info.column(name):
            raise SweeperError(f"the drain adds {name} to events; rename that column of {table}")


class Identity:
    """Adds `_event_id`, which every delivery makes alike from the job, the store and the row."""

    def __init__(self, job: str, store: Store, table: Table, ids_repeat: bool) -> None:
        self._prefix = f"{job}/{quote(store.names[0], safe='', errors='backslashreplace')}/"
        self._ids_repeat = ids_repeat
        self._end = b"}"
        if store.scope and "scope_id" not in table:
            self._end = b"," + _encode({"_scope_id": store.scope.id})[1:]

    def add_to(self, line: bytes, row_id: object) -> bytes:
        event_id = self._prefix + as_text(row_id)
        if self._ids_repeat:
            event_id += "/" + hashlib.sha256(line).hexdigest()[:24]
        return b'%b,"_event_id":%b%b' % (line[:-1], _encode(event_id), self._end)

"""With a schema for each scope: checks, before the commit, that a file migrated this store."""

import hashlib
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
import sqlalchemy as sa

from sweeper import Pass, SweeperError

from . import intent, postgres
from .files import File
from .postgres import Part

_SHARED = "leave out the schema's name, and change shared objects outside this job"
_FINDS_ANOTHER = (
    'an "if not exists" test that names no schema finds another schema\'s object. Make the change'
    " in this store by hand, or limit the test to current_schema() after deleting the file's"
    " marker from the stores that have it"
)


class Effect(msgspec.Struct):
    """What a file changed in the first store that took it. Definitions are kept as digests."""

    store: str
    made: dict[str, list[str]]  # by the part's description
    removed: list[str]


class Verifier:
    def __init__(self, sweep: Pass, marker_table: str) -> None:
        self._marker_table = marker_table
        stores = sweep.fleet.stores()
        self._schemas = {store.place.schema for store in stores if store.place}
        self._memo = sweep.memo("effects")
        self._effects: dict[str, Effect] = {}
        self._lock = threading.Lock()

    @contextmanager
    def watching(
        self, connection: sa.Connection, store: str, schema: str, file: File
    ) -> Iterator[None]:
        """Raise if the block, which runs the file, misses the store or changes a table outside."""
        statements = file.statements["postgresql"]
        text = "\n".join(statement.text for statement in statements)
        named = intent.named_schemas(statements)
        if len(self._schemas) > 1 and (taken := named & self._schemas):
            raise SweeperError(f"{file.name} names one store's schema, {min(taken)!r}; {_SHARED}")
        before = postgres.describe(connection, schema, text)
        extensions = postgres.extensions(connection, schema)
        postgres.watch_tables(connection)
        yield
        tables = postgres.changed_tables(connection) - {(schema, self._marker_table)}
        if outside := [".".join(table) for table in tables if table[0] != schema]:
            raise SweeperError(
                f"{file.name} changes {min(outside)}, which is outside the store's schema"
                f" {schema!r}; {_SHARED}"
            )
        if installed := postgres.extensions(connection, schema) - extensions:
            raise SweeperError(
                f"{file.name} installs the extension {min(installed)} in this store's schema, where"
                " no other store would find it; add SCHEMA public to the statement"
            )
        after = postgres.describe(connection, schema, text)
        if (elsewhere := named - {schema}) and not tables and set(before) == set(after):
            raise SweeperError(
                f"{file.name} is aimed at the schema {min(elsewhere)!r}, and changes nothing in the"
                f" store's schema {schema!r}; {_SHARED}"
            )
        if absent := intent.guarded_names(statements) - {part.name for part in after}:
            raise SweeperError(f"{file.name} did not create {min(absent)} here: {_FINDS_ANOTHER}")
        first = self._first_effect(file, _effect(store, schema, before, after))
        if differences := _differences(first, schema, after):
            raise SweeperError(
                f"{file.name} leaves this store unlike the canary {first.store}:"
                f" {', '.join(differences[:3])}. Often {_FINDS_ANOTHER}"
            )

    def _first_effect(self, file: File, effect: Effect) -> Effect:
        """The file's recorded effect, which is this one if no other store came first.

        It is recorded before the commit, so that no crash leaves a canary with no record.
        """
        key = f"{file.number}:{file.checksum}"
        with self._lock:
            if key not in self._effects and (stored := self._memo.get(key)):
                self._effects[key] = msgspec.convert(stored, Effect)
            if key not in self._effects:
                self._memo.put({key: msgspec.to_builtins(effect)})
                self._effects[key] = effect
            return self._effects[key]


def _effect(store: str, schema: str, before: list[Part], after: list[Part]) -> Effect:
    versions = {(part.sort, part.name, part.version) for part in before}
    definitions = {(str(part), part.definition) for part in before}
    made = {
        str(part): _digests(part, schema)
        for part in after
        if (part.sort, part.name, part.version) not in versions
        and (str(part), part.definition) not in definitions
    }
    return Effect(store, made, sorted(set(map(str, before)) - set(map(str, after))))


def _differences(effect: Effect, schema: str, parts: list[Part]) -> list[str]:
    digests = {digest for part in parts for digest in _digests(part, schema)}
    present = set(map(str, parts))
    wrong = [name for name, either in effect.made.items() if digests.isdisjoint(either)]
    return [
        *(f"{name} {'differs' if name in present else 'is missing'}" for name in wrong),
        *(f"{name} is still there" for name in effect.removed if name in present),
    ]


def _digests(part: Part, schema: str) -> list[str]:
    """Digests of the part as it is, and without the schema's name, which dynamic SQL may put in.

    The names of indexes and constraints do not count, as PostgreSQL often chooses them.
    """
    name = "" if part.sort in ("index", "constraint") else part.name
    text = "\n".join([part.sort, name, part.parent, part.definition])
    neutral = re.sub(rf'"?(?<![^\W_]){re.escape(schema)}(?![^\W_])"?', "\0", text)
    return sorted({hashlib.sha256(each.encode()).hexdigest()[:16] for each in (text, neutral)})

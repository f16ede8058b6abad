"""Checks before the commit that a file migrated the store, where each store is a schema."""

import hashlib
import re
import threading

import msgspec

from sweeper import Pass, SchemaEditor, SchemaObject, Store, SweeperError

from .files import File
from .intent import Intent
from .progress import progress_table
from .statements import Statement

_WHOLE = slice(None)
_SHARED = "leave out the schema's name, and change shared objects outside this job"
_FINDS_ANOTHER = (
    'an "if not exists" test that names no schema finds another schema\'s object. Make the change'
    " in this store by hand, or limit the test to current_schema() after deleting the file's"
    " marker from the stores that have it"
)


class Effect(msgspec.Struct):
    """What a file changed in the first store that took it. Definitions are kept as digests."""

    store: str
    made: dict[str, list[str]]  # by the object's description
    removed: list[str]


class Verifier:
    """Applies files to schemas, and compares each result with the first."""

    def __init__(self, sweep: Pass, marker_table: str) -> None:
        self._own_tables = marker_table, progress_table(marker_table)
        stores = sweep.fleet.stores()
        self._schemas = {store.place.schema for store in stores if store.place}
        self._memo = sweep.memo("effects")
        self._effects: dict[str, Effect] = {}
        self._intents: dict[str, Intent] = {}
        self._lock = threading.Lock()

    def check_aim(self, store: Store, file: File) -> None:
        """Raise if the file's text is aimed outside the store, before any of it commits."""
        intent = self._intent(store, file, _WHOLE)
        _refuse_outside(file, "is aimed at", intent.tables, store.tables.schema or "")

    def apply(self, editor: SchemaEditor, store: Store, file: File, part: slice = _WHOLE) -> None:
        """Run the file. Raise if it misses the store, or changes a table outside its schema."""
        schema = editor.schema or ""
        statements = file.statements[store.database.dialect.syntax][part]
        intent = self._intent(store, file, part)

        text = "\n".join(statement.text for statement in statements)
        before = editor.describe(text)
        with editor.watch() as changes:
            for statement in statements:
                _execute(editor, file, statement, intent)
        after = editor.describe(text)

        tables = changes.tables - {(schema, name) for name in self._own_tables}
        _refuse_outside(file, "changes", tables, schema)
        if changes.extensions:
            raise SweeperError(
                f"{file.name} installs the extension {min(changes.extensions)} in this store's"
                " schema, where no other store would find it; add SCHEMA public to the statement"
            )
        if (elsewhere := intent.schemas - {schema}) and not tables and set(before) == set(after):
            raise SweeperError(
                f"{file.name} is aimed at the schema {min(elsewhere)!r}, and changes nothing in the"
                f" store's schema {schema!r}; {_SHARED}"
            )
        _refuse_outside(file, "is aimed at", intent.tables, schema)
        if absent := intent.promised - {each.name for each in after}:
            raise SweeperError(f"{file.name} did not create {min(absent)} here: {_FINDS_ANOTHER}")
        self._compare(store, file, part.start, before, after)

    def compare_index(
        self, editor: SchemaEditor, store: Store, file: File, place: int, name: str
    ) -> None:
        """Raise if the index that a statement has built, or found, is unlike the canary's."""
        after = editor.describe(file.statements[store.database.dialect.syntax][place].text)
        others = [item for item in after if (item.sort, item.name) != ("index", name)]
        self._compare(store, file, place, others, after)

    def _intent(self, store: Store, file: File, part: slice) -> Intent:
        dialect, key = store.database.dialect, _key(file, part.start)
        with self._lock:
            if key not in self._intents:
                assert dialect.schemas
                statements = file.statements[dialect.syntax][part]
                self._intents[key] = Intent(statements, dialect.syntax, dialect.schemas.system)
        intent = self._intents[key]
        if len(self._schemas) > 1 and (taken := intent.schemas & self._schemas):
            raise SweeperError(f"{file.name} names one store's schema, {min(taken)!r}; {_SHARED}")
        return intent

    def _compare(
        self,
        store: Store,
        file: File,
        start: int | None,
        before: list[SchemaObject],
        after: list[SchemaObject],
    ) -> None:
        schema = store.tables.schema or ""
        first = self._first_effect(_key(file, start), _effect(store.id, schema, before, after))
        if differences := _differences(first, schema, after):
            raise SweeperError(
                f"{file.name} leaves this store unlike the canary {first.store}:"
                f" {', '.join(differences[:3])}. Often {_FINDS_ANOTHER}"
            )

    def _first_effect(self, key: str, effect: Effect) -> Effect:
        """The file's recorded effect, which is this one if no other store came first.

        It is recorded before the commit, so that no crash leaves a canary with no record.
        """
        with self._lock:
            if key not in self._effects and (stored := self._memo.get(key)):
                self._effects[key] = msgspec.convert(stored, Effect)
            if key not in self._effects:
                self._memo.put({key: msgspec.to_builtins(effect)})
                self._effects[key] = effect
            return self._effects[key]


def _key(file: File, start: int | None) -> str:
    """Names a file, or the part of it that starts at a statement."""
    whole = f"{file.number}:{file.checksum}"
    return whole if start is None else f"{whole}:{start}"


def _execute(editor: SchemaEditor, file: File, statement: Statement, intent: Intent) -> None:
    """Run a statement. One whose test looks in another schema must change this one."""
    elsewhere = intent.looks_in.get(statement, set()) - {editor.schema or ""}
    before = set(editor.describe(statement.text)) if elsewhere else None
    file.execute(editor, statement)
    if elsewhere and before == set(editor.describe(statement.text)):
        raise SweeperError(
            f"{file.name}, line {statement.line}: the block's test looks in the schema"
            f" {min(elsewhere)!r}, and it changes nothing in the store's schema {editor.schema!r};"
            " make the test look in current_schema()"
        )


def _refuse_outside(file: File, verb: str, tables: set[tuple[str, str]], schema: str) -> None:
    if outside := [".".join(table) for table in tables if table[0] != schema]:
        raise SweeperError(
            f"{file.name} {verb} {min(outside)}, which is outside the store's schema"
            f" {schema!r}; {_SHARED}"
        )


def _effect(
    store: str, schema: str, before: list[SchemaObject], after: list[SchemaObject]
) -> Effect:
    versions = {(item.sort, item.name, item.version) for item in before}
    definitions = {(str(item), item.definition) for item in before}
    made = {
        str(item): _digests(item, schema)
        for item in after
        if (item.sort, item.name, item.version) not in versions
        and (str(item), item.definition) not in definitions
    }
    return Effect(store, made, sorted(set(map(str, before)) - set(map(str, after))))


def _differences(effect: Effect, schema: str, objects: list[SchemaObject]) -> list[str]:
    digests = {digest for item in objects for digest in _digests(item, schema)}
    present = set(map(str, objects))
    wrong = [name for name, either in effect.made.items() if digests.isdisjoint(either)]
    return [
        *(f"{name} {'differs' if name in present else 'is missing'}" for name in wrong),
        *(f"{name} is still there" for name in effect.removed if name in present),
    ]


def _digests(item: SchemaObject, schema: str) -> list[str]:
    """Digests of the object as it is, and without the schema's name, which dynamic SQL may put in.

    The names of indexes and constraints do not count, as PostgreSQL often chooses them.
    """
    name = "" if item.sort in ("index", "constraint") else item.name
    text = "\n".join([item.sort, name, item.parent, item.definition])
    neutral = re.sub(rf'"?(?<![^\W_]){re.escape(schema)}(?![^\W_])"?', "\0", text)
    return sorted({hashlib.sha256(each.encode()).hexdigest()[:16] for each in (text, neutral)})

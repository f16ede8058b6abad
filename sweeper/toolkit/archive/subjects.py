"""Says which archived items are a subject's, without holding any of the subject's values."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import IO, Any, Literal

import msgspec

from sweeper.fleet.stores import Store
from sweeper.fleet.units import as_text
from sweeper.toolkit.archive.places import Place

_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)


@dataclass(frozen=True)
class Subject:
    """The items with one of `values` in one of `columns`. With no columns, all of a tenant's."""

    columns: Sequence[str] = ()
    values: Sequence[object] = ()  # as the database holds them
    table: str | None = None  # the subject's own table, if the values are its key
    # Ids repeat between these, so each that is given limits it.
    store: Store | None = None
    tenant_id: str | None = None
    scope_id: str | None = None


class Tombstone(msgspec.Struct, frozen=True, kw_only=True):
    """A subject with its values and ids hashed. It applies only to what was archived by `until`."""

    sweeper_tombstone: Literal[1] = 1
    until: datetime
    salt: str
    hashes: list[str]
    columns: list[str]
    table: str | None
    stores: list[str] | None
    scope: str | None
    tenant: str | None
    tenant_scopes: list[str]
    tenant_column: str | None

    def includes(self, place: Place) -> bool:
        """Whether the subject may be there. Elsewhere, its key is a namesake's."""
        store, tenant, scope = (id and _hashed_id(self.salt, id) for id in place)
        if store and self.stores is not None and store not in self.stores:
            return False
        if scope and self.scope:
            return scope == self.scope and (not tenant or self.tenant in (None, tenant))
        if tenant and self.tenant:
            return tenant == self.tenant or (not self.columns and scope in self.tenant_scopes)
        return not (scope and self.tenant_scopes) or scope in self.tenant_scopes


class Wanted:
    """The subjects to take out of an object, as a kind's `sift` asks about them."""

    def __init__(self, tombstones: Sequence[Tombstone]) -> None:
        self.columns = {name for each in tombstones for name in each.columns}  # in lower case
        self.tables = {each.table for each in tombstones if each.table}
        self.tenant_columns = sorted({t.tenant_column for t in tombstones if t.tenant_column})
        self._salts = {each.salt for each in tombstones}
        self._by_hash: dict[str, list[Tombstone]] = defaultdict(list)
        for each in tombstones:
            for digest in each.hashes:
                self._by_hash[digest].append(each)
        owners = [each for each in tombstones if not each.columns]
        self._tenants = {each.tenant for each in owners}
        self._scopes = {id for each in owners for id in each.tenant_scopes}

    def owns(self, place: Place) -> bool:
        """Whether all that was there is wanted."""
        owners = (place.tenant_id, self._tenants), (place.scope_id, self._scopes)
        return any(
            _hashed_id(salt, id) in ids for id, ids in owners if id and ids for salt in self._salts
        )

    def has(self, place: Place, column: str, value: object, key_of: str | None = None) -> bool:
        """Whether a column's value is a subject's. `key_of` is the table whose key it is."""
        return value is not None and any(
            (each.table == key_of if key_of else column.lower() in each.columns)
            and each.includes(place)
            for salt in self._salts
            for each in self._by_hash.get(hashed(salt, value), ())
        )


@dataclass
class Sifted:
    """What a kind has found in one object, and how to write the object without it."""

    items: int
    write: Callable[[IO[bytes]], None]  # the same items must always give the same bytes
    gone: set[int] = field(default_factory=set)  # the positions of the items that go whole
    found: Counter[Place] = field(default_factory=Counter)  # those, and parts of the others
    going: set[Place] = field(default_factory=set)  # every owner of anything that goes
    staying: set[Place] = field(default_factory=set)  # and of anything that stays
    keys: list[Any] = field(default_factory=list)  # as given to `protect`, if they hold a subject
    doubt: str | None = None  # why it cannot tell whether the object holds a subject

    def renumbered(self, positions: Iterable[int]) -> list[int]:
        """Where these items are in the new object, if they are."""
        wanted, staying = set(positions), (n for n in range(self.items) if n not in self.gone)
        return [new for new, old in enumerate(staying) if old in wanted]


def hashed(salt: str, value: object) -> str:
    text = _spelled(value).encode()
    return hashlib.blake2b(text, key=salt.encode(), digest_size=16).hexdigest()


_hashed_id = lru_cache(4096)(hashed)


def _spelled(value: object) -> str:
    """One spelling of an id, whichever type of column holds it."""
    text = as_text(int(value) if isinstance(value, float) and value.is_integer() else value)
    return text.replace("-", "").lower() if len(text) >= 32 and _UUID.fullmatch(text) else text

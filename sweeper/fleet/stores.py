"""Stores, and the fleet that finds them. This module alone knows how a platform is laid out."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from os.path import realpath
from pathlib import Path

from sweeper.caching import cached_property
from sweeper.config.fleet import FleetSettings, StoresInColumn, TableSpec
from sweeper.config.hooks import AppSettings, HookSettings
from sweeper.config.jobs import JobSettings
from sweeper.config.urls import DatabaseUrl, conceal_credentials, fill_name, fill_url, placeholders
from sweeper.db.database import ConnectionOptions, Database
from sweeper.disk import make_private_file
from sweeper.errors import PassFailed, SweeperError
from sweeper.fleet.directory import Directory
from sweeper.fleet.tables import Tables
from sweeper.fleet.units import Scope, Unit


class Store(Unit, kw_only=True):
    """A database, or a schema in one, that holds scopes' own tables."""

    place: Tables | None  # None if it is out of reach, or `problem` says why it cannot be found
    scope: Scope | None = None  # the scope that has it to itself
    sole: bool = False  # it is the job's only store, so if it fails, the pass does
    # Its name in archives, then the names that it had when it held more or fewer scopes.
    # A job's only store has an empty name, so that it can move.
    names: Sequence[str] = ("",)

    @staticmethod
    def out_of_reach(scope: Scope) -> "Store":
        """The store of a scope that only its app can open."""
        return _store_of_one(scope, None)

    @property
    def tables(self) -> Tables:
        """Its tables. Raises if it cannot be opened."""
        if self.place is None or self.problem:
            raise SweeperError(self.problem or "")
        return self.place

    @property
    def database(self) -> Database:
        return self.tables.database

    @property
    def location(self) -> str:
        """A digest of where it is, which changes when its scope is pointed elsewhere."""
        label = _label(self.place) if self.place else ""
        return hashlib.sha256(label.encode(errors="replace")).hexdigest()[:12]

    def connected(self) -> AbstractContextManager[None]:
        return self.place.database.kept_open() if self.place else nullcontext()


class Fleet:
    """The databases that one pass works on. They are opened when needed, and closed with it."""

    def __init__(
        self,
        settings: FleetSettings | None,
        job: JobSettings,
        specs: Mapping[str, TableSpec],
        folder: Path,
        options: ConnectionOptions,
        unmigrated: Callable[[], set[str]],
    ) -> None:
        self.settings = settings if job.needs_fleet else None
        self._locating_columns = self.settings.locating_columns if self.settings else []
        self._job = job
        self._specs = specs
        self._folder = folder
        self._options = options
        self._unmigrated = unmigrated
        self._pools: dict[str, Database] = {}

    @cached_property
    def directory(self) -> Directory:
        if self.settings is None:
            raise PassFailed("this job needs a [fleet]")
        urls = [hook.url or "" for hook in self._job.find(HookSettings)]
        urls += [app.url for app in self._job.find(AppSettings)]
        hooks = [name for url in urls for name in placeholders(url)]
        tables = Tables(self.database(self.settings.directory), None, self.settings, self._specs)
        columns = self._locating_columns + hooks + self._job.scope_columns
        directory = Directory(tables, self.settings.where, columns, self._unmigrated)
        directory.scopes.require(*self._locating_columns, *self._job.scope_columns)
        return directory

    def stores(self) -> list[Store]:
        """Every store that holds a scope with storage."""
        if not self._locating_columns:
            return [self._sole_store]
        in_use = {
            store.id: store for scope, store in self._stores_by_scope.values() if scope.has_storage
        }
        return list(in_use.values())

    def store_of(self, scope: Scope) -> Store:
        """The store that holds a scope's tables."""
        if not self._locating_columns:
            return self._sole_store
        if scope.id not in self._stores_by_scope:
            raise SweeperError("it joined the directory after this pass began")
        return self._stores_by_scope[scope.id][1]

    def residents(self, store: Store) -> list[str]:
        """The ids of the scopes that live in a store."""
        if store.scope:
            return [store.scope.id]
        if store.sole:
            return [scope.id for scope in self.directory.select()]
        return [scope.id for scope, home in self._stores_by_scope.values() if home.id == store.id]

    def shares_its_file(self, store: Store) -> bool:
        """Whether another store, or the directory, is the same file through a link."""
        return self._uses_of_files[realpath(store.database.url.address)] > 1

    def elsewhere(self, url: DatabaseUrl) -> Tables:
        """The tables of a database that an operator names. A missing file is created."""
        if url.file and not self._options.read_only:
            try:
                make_private_file(url.file)
            except OSError as error:
                raise PassFailed(f"{url} cannot be made: {error.strerror}") from None
        return Tables(self.database(url), None, None, self._specs)

    def is_gone(self, store: Store) -> bool:
        """Whether its scope has been reaped or deleted since this pass listed the stores."""
        if store.scope is None or store.problem:
            return False
        found = self.directory.select(self.directory.is_scope(store.scope))
        return not any(scope.has_storage for scope in list(found))

    def database(self, url: DatabaseUrl) -> Database:
        """The pooled database at a URL, which the whole pass shares."""
        name = str(url)
        return self._pools.get(name) or self._pools.setdefault(name, Database(url, self._options))

    def close(self) -> None:
        for database in self._pools.values():
            database.close()

    @cached_property
    def _sole_store(self) -> Store:
        url = self._job.only_database
        place = (
            Tables(self.database(url), None, None, self._specs)
            if url
            else self._locate(Unit(id=""))
        )
        return Store(id=_label(place), place=place, sole=True)

    @cached_property
    def _stores_by_scope(self) -> dict[str, tuple[Scope, Store]]:
        """Each scope and its store, by its id. Scopes in one place share one store."""
        found: dict[str, tuple[Scope, Store]] = {}
        residents: dict[str, list[tuple[Scope, Tables]]] = defaultdict(list)
        for scope in self.directory.select(excluded_too=True):
            try:
                place = self._locate(scope)
                residents[_label(place)].append((scope, place))
            except (SweeperError, ValueError) as error:
                found[scope.id] = scope, _store_of_one(scope, None, f"no store: {error}")
        for label, group in residents.items():
            first, place = group[0]
            name = self._archive_name(first, place)
            if len(group) == 1:
                store = _store_of_one(first, place, also=[name])
            else:
                store = Store(id=label, place=place, names=[name, *(s.id for s, _ in group)])
            found.update({scope.id: (scope, store) for scope, _ in group})
        return found

    def _archive_name(self, scope: Scope, place: Tables) -> str:
        """A shared store's name: the directory's values for it, unless they may hold a secret."""
        assert self.settings
        in_column = isinstance(self.settings.stores, StoresInColumn)
        if in_column or isinstance(place.database.url, _RedactedUrl):
            return _label(place)
        return "/".join(f"{name}={scope.values[name]}" for name in self._locating_columns)

    @cached_property
    def _uses_of_files(self) -> Counter[str]:
        """How many stores, and the directory, reach each file, through whatever links."""
        places = {store.id: store.place for _, store in self._stores_by_scope.values()}
        databases = [self.directory.database, *(p.database for p in places.values() if p)]
        return Counter(realpath(d.url.address) for d in databases if d.url.file)

    def _locate(self, scope: Unit) -> Tables:
        """The database and schema that the config gives for a scope."""
        assert self.settings
        stores, schema = self.settings.stores, self.settings.schema
        if stores is None:
            database = self.database(self.settings.directory)
        elif isinstance(stores, StoresInColumn):
            database = self._unpooled(fill_name(f"{{{stores.column}}}", scope.values))
        elif placeholders(stores):
            database = self._unpooled(fill_url(stores, scope.values))
        else:
            database = self.database(DatabaseUrl.parse(stores, self._folder))
        # Without schemas, scopes that share a file would each seem to own it.
        if schema is None or database.dialect.schemas is None:
            return Tables(database, None, self.settings, self._specs)
        schema = fill_name(schema, scope.values)
        return Tables(database.in_schema(schema), schema, self.settings, self._specs)

    def _unpooled(self, text: str) -> Database:
        """A store's own database. It has no pool, so only busy threads hold a connection."""
        url = DatabaseUrl.parse(text, self._folder)
        if not url.file:
            conceal_credentials(None, url.address)  # a driver may quote an option that it refuses
            url = _RedactedUrl(url.dialect, url.address, url.password)
        return Database(url, self._options, pooled=False)


class _RedactedUrl(DatabaseUrl):
    """A tenant's URL. It prints as its database's name and a digest, and never its host or user."""

    def __str__(self) -> str:
        name = self.address.partition("?")[0].rpartition("/")[2].rpartition("@")[2]
        return f"{name}~{hashlib.sha256(self.address.encode()).hexdigest()[:12]}"


def _store_of_one(
    scope: Scope, place: Tables | None, problem: str | None = None, also: Sequence[str] = ()
) -> Store:
    return Store(
        id=scope.id,
        scope_id=scope.id,
        tenant_id=scope.tenant_id,
        problem=scope.problem or problem,
        values=scope.values,
        place=place,
        scope=scope,
        names=[scope.id, *also],
    )


def _label(place: Tables) -> str:
    return f"{place.database.url}#{place.schema}" if place.schema else str(place.database.url)

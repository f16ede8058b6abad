"""The sample platform: a directory of tenants, apps and scopes, and a SQLite file a scope."""

import random
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from sweeper.ids import ulid

TENANTS = 60
HEALTHY_APPS = ("billing", "crm", "helpdesk", "shop")
BROKEN_APP = "reports"
OLD_APP = "wiki"
INSTALLS = dict.fromkeys(HEALTHY_APPS, TENANTS) | {BROKEN_APP: 3, OLD_APP: 5}

DIRECTORY_TABLES = """
CREATE TABLE tenants (tenant_id TEXT PRIMARY KEY, status TEXT NOT NULL, deleting_at TEXT);
CREATE TABLE verticals (slug TEXT PRIMARY KEY, serving_ref TEXT, serving_version_id TEXT);
CREATE TABLE scopes (
    scope_id TEXT PRIMARY KEY, tenant_id TEXT NOT NULL REFERENCES tenants,
    status TEXT NOT NULL DEFAULT 'active', kind TEXT NOT NULL, vertical TEXT NOT NULL,
    vertical_version_id TEXT DEFAULT 'v1', provisioned_version_id TEXT DEFAULT 'v1',
    serving_ref TEXT DEFAULT 'stable', forked_from TEXT, expires_at TEXT, archived_at TEXT,
    migration_failed_version TEXT
);
"""


@dataclass(frozen=True)
class Scope:
    id: str
    tenant_id: str
    vertical: str


class Platform:
    """Stands in for the user's product: everything here writes as their own code would."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.random = random.Random(7)  # every demo tells the same story, with fresh ids
        self.installs: list[Scope] = []

    def create(self) -> None:
        (self.folder / "scopes").mkdir()
        tenants = [ulid() for _ in range(TENANTS)]
        with self.directory() as db:
            db.executescript("PRAGMA journal_mode = WAL;" + DIRECTORY_TABLES)
            for tenant in tenants:
                insert(db, "tenants", {"tenant_id": tenant, "status": "active"})
            for app, count in INSTALLS.items():
                row = {"slug": app, "serving_ref": "stable", "serving_version_id": "v1"}
                insert(db, "verticals", row)
                self.installs += [Scope(ulid(), tenant, app) for tenant in tenants[:count]]
            for scope in self.installs:
                self._store_path(scope).touch()
                _register(db, scope, kind="app")

    def fork(self, source: Scope, kind: str, expires_in: timedelta) -> None:
        """Copy a scope with all that it holds, as a platform does for a trial or a review."""
        fork = replace(source, id=ulid())
        self.copy(source, fork, kind=kind, forked_from=source.id, expires_at=ago(-expires_in))

    def copy(self, source: Scope, scope: Scope, **columns: str) -> None:
        with self.store(source) as original, self.store(scope) as copy:
            original.backup(copy)
        with self.directory() as db:
            _register(db, scope, **columns)

    def some(self, count: int) -> list[Scope]:
        return self.random.sample(self.installs, count)

    def directory(self) -> AbstractContextManager[sqlite3.Connection]:
        return _transaction(self.folder / "directory.sqlite")

    def store(self, scope: Scope) -> AbstractContextManager[sqlite3.Connection]:
        return _transaction(self._store_path(scope))

    def _store_path(self, scope: Scope) -> Path:
        return self.folder / "scopes" / f"{scope.tenant_id}__{scope.id}.sqlite"


def insert(db: sqlite3.Connection, table: str, row: Mapping[str, object]) -> None:
    marks = ", ".join("?" * len(row))
    db.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks})", tuple(row.values()))


def ago(age: timedelta) -> str:
    return (datetime.now(UTC) - age).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _register(db: sqlite3.Connection, scope: Scope, **columns: str) -> None:
    row = {"scope_id": scope.id, "tenant_id": scope.tenant_id, "vertical": scope.vertical}
    insert(db, "scopes", row | columns)


@contextmanager
def _transaction(path: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(path, timeout=30)) as db, db:
        db.execute("PRAGMA synchronous = OFF")  # sample data is not worth waiting for the disk
        yield db

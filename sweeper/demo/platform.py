"""The sample platform: a directory of tenants, apps and scopes, and a SQLite file a scope."""

import random
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from sweeper.ids import ulid

TENANTS = 12
HEALTHY_APPS = ("billing", "crm", "helpdesk", "shop")
BROKEN_APP = "reports"
OLD_APP = "wiki"
INSTALLS = dict.fromkeys(HEALTHY_APPS, TENANTS) | {BROKEN_APP: 3, OLD_APP: 5}

_DIRECTORY_TABLES = """
CREATE TABLE tenants (tenant_id TEXT PRIMARY KEY, status TEXT NOT NULL, deleting_at TEXT);
CREATE TABLE verticals (slug TEXT PRIMARY KEY, serving_ref TEXT, serving_version_id TEXT);
CREATE TABLE scopes (
    scope_id TEXT PRIMARY KEY, tenant_id TEXT NOT NULL REFERENCES tenants,
    status TEXT NOT NULL DEFAULT 'active', kind TEXT NOT NULL, vertical TEXT NOT NULL,
    vertical_version_id TEXT DEFAULT 'v1', provisioned_version_id TEXT DEFAULT 'v1',
    serving_ref TEXT DEFAULT 'stable', forked_from TEXT, expires_at TEXT, archived_at TEXT,
    migration_failed_version TEXT
);
CREATE TABLE connections (id INTEGER PRIMARY KEY, provider TEXT, unsynced INTEGER);
CREATE TABLE exports (id TEXT PRIMARY KEY, status TEXT, finished_at TEXT);
CREATE TABLE export_parts (export_id TEXT REFERENCES exports, content BLOB);
CREATE TABLE disputes (export_id TEXT PRIMARY KEY REFERENCES exports);
CREATE INDEX exports_by_age ON exports (finished_at);
CREATE INDEX parts_by_export ON export_parts (export_id);
"""
_STORE_TABLES = """
CREATE TABLE outbox (
    id TEXT PRIMARY KEY, type TEXT, schema_version INTEGER, occurred_at TEXT, tenant_id TEXT,
    scope_id TEXT, actor TEXT, entity_type TEXT, entity_id TEXT, pii_class TEXT, subject_id TEXT,
    payload TEXT, drained_at TEXT
);
CREATE INDEX outbox_pending ON outbox (id) WHERE drained_at IS NULL;
CREATE TABLE schedule_state (
    kind TEXT, schedule_op TEXT, last_run_at TEXT, last_status TEXT, PRIMARY KEY (kind, schedule_op)
);
CREATE TABLE machine_snapshots (run_id TEXT PRIMARY KEY, status TEXT, updated_at TEXT);
CREATE TABLE standing (run TEXT PRIMARY KEY);
"""


@dataclass(frozen=True)
class Install:
    """One install of an app for a tenant."""

    id: str
    tenant_id: str
    vertical: str


class Platform:
    """Stands in for the user's product: everything here writes as their own code would."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.random = random.Random(7)  # every demo makes the same data, with fresh ids
        self.installs: list[Install] = []  # the active ones

    def create(self) -> None:
        (self.folder / "scopes").mkdir()
        tenants = [ulid() for _ in range(TENANTS)]
        with self.directory() as db:
            db.executescript("PRAGMA journal_mode = WAL;" + _DIRECTORY_TABLES)
            for tenant in tenants:
                insert(db, "tenants", tenant_id=tenant, status="active")
            for app in INSTALLS:
                insert(db, "verticals", slug=app, serving_ref="stable", serving_version_id="v1")
        for app, count in INSTALLS.items():
            self.installs += [self.install(tenant, app) for tenant in tenants[:count]]

    def install(self, tenant: str, app: str, **columns: str) -> Install:
        """Add a scope with an empty store."""
        scope = Install(ulid(), tenant, app)
        with self.store(scope) as db:
            db.executescript("BEGIN;" + _STORE_TABLES)
        self.register(scope, kind="app", **columns)
        return scope

    def register(self, scope: Install, **columns: str) -> None:
        """List a scope in the directory."""
        row = {"scope_id": scope.id, "tenant_id": scope.tenant_id, "vertical": scope.vertical}
        with self.directory() as db:
            insert(db, "scopes", **row, **columns)

    def sample(self, count: int) -> list[Install]:
        return self.random.sample(self.installs, count)

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def directory(self) -> AbstractContextManager[sqlite3.Connection]:
        return _transaction(self.folder / "directory.sqlite")

    def store(self, scope: Install) -> AbstractContextManager[sqlite3.Connection]:
        return _transaction(self.folder / "scopes" / f"{scope.tenant_id}__{scope.id}.sqlite")


def insert(db: sqlite3.Connection, table: str, **row: object) -> None:
    marks = ", ".join("?" * len(row))
    db.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks})", tuple(row.values()))


def ago(days: float) -> str:
    moment = datetime.now(UTC) - timedelta(days)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


@contextmanager
def _transaction(path: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(path, timeout=30)) as db, db:
        db.execute("PRAGMA synchronous = OFF")  # sample data is not worth waiting for the disk
        yield db

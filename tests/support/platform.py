"""A platform for the sweeper to work on: a directory, stores and a config, in any layout.

    def test_an_event_ships(platform):
        scope = platform.add_scope()
        ids = scope.add_events(3)
        platform.configure("event-drain", sink="lake")

        run = platform.run("event-drain")

        assert (run.code, run.outcome, run.report["shipped"]) == (0, "ok", 3)
        assert [event["id"] for event in platform.lake()] == ids
        assert scope.store.rows("outbox", drained_at=None) == []

A test usually runs on one SQLite and one PostgreSQL layout; `tests.support.selection` has the
rules. `@pytest.mark.layouts(...)` narrows the choice. Keep tests with many scopes off
`postgres-databases`, where each one costs a CREATE DATABASE.
"""

import json
import shutil
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property

import tomli_w
from freezegun import freeze_time

from tests.support import crash
from tests.support.app import App
from tests.support.database import Database, open_engine
from tests.support.ids import ulid
from tests.support.lake import read_lake
from tests.support.layouts import DIRECTORY_TABLES, STORE_TABLES, TABLES
from tests.support.modules import import_everything
from tests.support.process import Process, Worker, invoke, wait_until


class Run(dict):
    """A line of `run --json`, whose keys are also attributes, and the command's exit `code`."""

    def __init__(self, line, result):
        super().__init__(line)
        vars(self).update(line, code=result.code, stderr=result.stderr)


@dataclass(frozen=True)
class Scope:
    id: str
    tenant_id: str
    store: Database = field(repr=False)
    directory: Database = field(repr=False)

    @property
    def row(self):
        """The scope's row in the directory, or None once it is gone."""
        return next(iter(self.directory.rows("scopes", scope_id=self.id)), None)

    def update(self, **columns):
        self.directory.update("scopes", columns, scope_id=self.id)

    def event(self, **columns):
        """An outbox row that is valid unless `columns` spoil it."""
        return {
            "id": ulid(),
            "type": "order.placed",
            "schema_version": 1,
            "occurred_at": datetime(2026, 1, 5, 10, tzinfo=UTC),
            "tenant_id": self.tenant_id,
            "scope_id": self.id,
            "actor": {"system": "checkout"},
            "entity_type": "order",
            "entity_id": "order-1",
            "pii_class": "none",
            "payload": {"total": 1},
        } | columns

    def add_events(self, count, **columns):
        """Add events to the outbox and return their ids, oldest first."""
        events = [self.event(**columns) for _ in range(count)]
        self.store.insert("outbox", *events)
        return [event["id"] for event in events]

    def add_event(self, **columns):
        return self.add_events(1, **columns)[0]


class Platform(ExitStack):
    """`config` is a plain dict, written to `sweeper.toml` in `root` before every command."""

    def __init__(self, layout, root, postgres, monkeypatch, state_template=None):
        super().__init__()
        self.layout = layout
        self.root = root
        self.tenant_id = ulid()
        self._postgres = postgres
        self._monkeypatch = monkeypatch
        self._offset = timedelta()

        self.state = self.create_database("state", state_template)
        self.directory = self.create_database("directory")
        self.directory.create(TABLES if layout.shared else DIRECTORY_TABLES)
        self.directory.insert("tenants", tenant_id=self.tenant_id, status="active")
        self._stores = [self.directory] if layout.shared else []
        self._store_tables = list(STORE_TABLES)
        if layout.schemas:
            self._lay_decoys()
        self.config = {
            "state": {"url": self.state.url},
            "fleet": self._fleet_config(),
            "sinks": {"lake": {"url": "lake"}},
            "jobs": {},
        }

    # The user's data

    def create_database(self, name, template=None):
        """A new database of the layout's dialect, empty or a copy, as for a job's `database`."""
        if self._postgres:
            return self._open(self._postgres.create_database(template=template))
        if template:
            shutil.copy(template, self.root / f"{name}.db")
        return self._open(f"sqlite:///{self.root / name}.db")

    def add_scope(self, *, storage=True, **columns):
        """Add an active, primary scope, with an empty store unless `storage` is false."""
        return self.add_scopes(1, storage=storage, **columns)[0]

    def add_scopes(self, count, *, storage=True, **columns):
        """Add scopes in id order. They run `v1` and were provisioned at `v1`."""
        defaults = {
            "tenant_id": self.tenant_id,
            "status": "active",
            "kind": "app",
            "vertical": "shop",
            "vertical_version_id": "v1",
            "provisioned_version_id": "v1",
        }
        rows = [{"scope_id": ulid()} | defaults | columns for _ in range(count)]
        # Storage comes first, so that a running worker never meets a scope without it.
        stores = [self._store(row, storage) for row in rows]
        self.directory.insert("scopes", *rows)
        return [
            Scope(row["scope_id"], row["tenant_id"], store, self.directory)
            for row, store in zip(rows, stores, strict=True)
        ]

    @cached_property
    def delete_hook(self):
        """A hook that drops a scope's own schema or server database. None if it has neither."""
        if self.layout.shared or not self._postgres:
            return None
        app = self.enter_context(App())
        app.respond = lambda request: self._drop_store(self._store_name(request.scope_id))
        return {"url": app.url}

    def drop_table(self, table):
        """Make this a platform that never had the table: not in a database, nor in the config."""
        for database in [self.directory] if table in DIRECTORY_TABLES else self._stores:
            database.execute(f"DROP TABLE {{{table}}}")
        fleet = self.config["fleet"]
        fleet.get("tables", {}).pop(table, None)
        for names in (self._store_tables, fleet.get("scope_tables", [])):
            if table in names:
                names.remove(table)

    def lake(self, parse=json.loads):
        """What has reached the sink `lake`."""
        return read_lake(self.root / "lake", parse)

    # The sweeper

    def configure(self, job, **settings):
        """Add to a job's settings. None removes one."""
        merged = self.config["jobs"].get(job, {}) | settings
        self.config["jobs"][job] = {k: v for k, v in merged.items() if v is not None}

    def write_config(self):
        path, draft = self.root / "sweeper.toml", self.root / f"{ulid()}.toml"
        draft.write_text(tomli_w.dumps(self.config))
        return draft.replace(path)  # a process that is starting must not read half of it

    def sweeper(self, *argv):
        """Run any command in this process and return its `Result`."""
        return invoke("-c", self.write_config(), *argv)

    def passes(self, job, *flags):
        """Every `Run` that `sweeper run JOB --json` prints."""
        result = self.sweeper("run", job, "--json", *flags)
        assert result.stdout, f"no run, exit {result.code}:\n{result.stderr}"
        return [Run(line, result) for line in result.lines]

    def run(self, job, *flags):
        """The last, and usually only, `Run` of `sweeper run JOB`."""
        return self.passes(job, *flags)[-1]

    def spawn(self, *argv, env=None, cold=False):
        """Start any command as a real `Process`, which is killed when the test ends."""
        return self._own(Process(["-c", self.write_config(), *argv], self.root, env, cold))

    def worker(self, *flags, env=None, wait=True, cold=False, reloads=False):
        """Start a real `Worker` on a free port and wait until it is healthy.

        It has its own copy of the config, unless it `reloads` what `write_config` writes.
        """
        path = self.write_config()
        config = path if reloads else shutil.copy(path, self.root / f"{ulid()}.toml")
        argv = ["-c", config, "worker", *flags]
        worker = self._own(Worker(argv, self.root, env, cold))
        if wait:
            wait_until(worker.is_healthy)
        return worker

    def fork(self, *argv, **options):
        """Start any command as a `crash.Child`: a cheap process, on the time `advance` has set."""
        log = self.root / f"{ulid()}.log"
        child = crash.Child(["-c", self.write_config(), *argv], log, self._offset, **options)
        self.callback(child.kill)
        return child

    # Time

    def now(self):
        """The time as the sweeper sees it."""
        return datetime.now(UTC) + self._offset

    def ago(self, **duration):
        return self.now() - timedelta(**duration)

    def freeze(self, moment):
        """Stop the clock of commands run in this process, until the test ends."""
        from sweeper.state import clock

        import_everything()  # a module imported while frozen would keep freezegun's types
        # SQLAlchemy must go on returning real datetimes, since msgspec takes no subclass.
        self.enter_context(freeze_time(moment, ignore=["sqlalchemy"]))
        if self._postgres:  # the state's clock is then the server's, which freezegun cannot reach
            self._monkeypatch.setattr(clock, "read", lambda connection: datetime.now(UTC))

    def advance(self, duration):
        """Move the clock of commands run in this process. Spawned ones keep the real time."""
        from sweeper.state import clock

        read = clock.read
        self._monkeypatch.setattr(clock, "read", lambda connection: read(connection) + duration)
        self._offset += duration

    # What differs between layouts

    def _fleet_config(self):
        fleet = {"directory": self.directory.url}
        if self.layout.shared:
            fleet["scope_tables"] = ["outbox", "schedule_state", "machine_snapshots"]
        elif self.layout.schemas:
            fleet["schema"] = self._store_name("{scope_id}")
        elif self._postgres:
            fleet["stores"] = self._postgres.url(self._store_name("{scope_id}"))
        else:
            (self.root / "scopes").mkdir()
            fleet["stores"] = "sqlite:///scopes/{tenant_id}__{scope_id}.sqlite"
        if self.layout.renamed:
            fleet["tables"] = {table: self.layout.mapping(table) for table in TABLES}
        return fleet

    def _store(self, row, storage):
        if self.layout.shared:
            return self.directory.seen_by(row["scope_id"])
        store = self._own_store(row, storage)
        if storage:
            store.create(self._store_tables)
            self._stores.append(store)
        return store.seen_by(row["scope_id"])

    def _own_store(self, row, create):
        name = self._store_name(row["scope_id"])
        if self.layout.schemas:
            if create:
                self.directory.execute(f'CREATE SCHEMA "{name}"')
            return self.directory.in_schema(name)
        if self._postgres:
            if create:
                self._postgres.create_database(name)
            return self._open(self._postgres.url(name), pooled=False)
        return self._open(
            f"sqlite:///{self.root}/scopes/{row['tenant_id']}__{row['scope_id']}.sqlite"
        )

    def _store_name(self, scope_id):
        return f"Shop-{self.tenant_id[-8:]}-{scope_id}"  # it means nothing unless quoted

    def _drop_store(self, name):
        if self.layout.schemas:
            self.directory.execute(f'DROP SCHEMA IF EXISTS "{name}" CASCADE')
        else:
            self._postgres.execute(f'DROP DATABASE IF EXISTS "{name}" WITH (FORCE)')

    def _lay_decoys(self):
        """Put work for each job in `public`, and fail the test in which any of it is done."""
        public = self.directory
        bait = {
            "outbox": Scope(ulid(), self.tenant_id, public, public).event(),
            "schedule_state": {"schedule_op": "decoy"},
            "machine_snapshots": {"run_id": "decoy", "status": "done", "updated_at": "2001-01-01"},
        }
        public.create(STORE_TABLES)
        for table, row in bait.items():
            public.insert(table, row)
        query = " UNION ALL ".join(f"SELECT CAST(t AS text) FROM {{{name}}} t" for name in bait)
        laid = public.execute(query)

        @self.callback
        def check():
            assert public.execute(query) == laid, "the tables in `public` were changed"

    def _open(self, url, pooled=True):
        engine = open_engine(url, pooled)
        self.callback(engine.dispose)
        return Database(url, engine, self.layout)

    def _own(self, process):
        self.callback(process.wait)
        self.callback(process.kill)
        return process

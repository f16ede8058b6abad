"""What the user's databases know of a tenant's or a scope's id."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

import msgspec
import sqlalchemy as sa

from sweeper.config.fleet import DIRECTORY_TABLES, FleetSettings
from sweeper.config.jobs import DestructiveTableSettings, JobSettings
from sweeper.db.database import ConnectionOptions, Database
from sweeper.db.sql import Condition
from sweeper.db.table import Table
from sweeper.engine.job import Job
from sweeper.engine.owners import spellings
from sweeper.errors import Mistake
from sweeper.fleet.directory import Directory
from sweeper.fleet.stores import Fleet
from sweeper.retry import Retry
from sweeper.service.session import Session

_TIMEOUT = 5  # seconds for one statement, since a person is waiting
_MOST_STORES = 20


class Listing(msgspec.Struct):
    """What the directory has under one id."""

    is_tenant: bool = False
    scopes: list[str] = []  # that tenant's
    is_scope: bool = False
    tenants: list[str] = []  # that scope's


def checked_id(id: str) -> str:
    """An id as it was typed, without the spaces around it."""
    if not id.strip():
        raise Mistake("the id is empty")
    if "\0" in id or id != id.encode(errors="replace").decode():
        raise Mistake(f"the id {id!r} is not valid text")
    return id.strip()


def look_up(session: Session, id: str) -> Listing:
    """Ask the directory, whatever is wrong with the config's jobs. Empty if there is no fleet."""
    settings = session.file.section("fleet", FleetSettings)
    if settings is None:
        return Listing()
    with _directory(session, settings) as directory:
        owned, named = (
            list(directory.select(_is(directory.scopes, column, id), excluded_too=True))
            for column in ("tenant_id", "scope_id")
        )
        tenants = directory.tables.find("tenants")
        return Listing(
            is_tenant=bool(owned) or _has(directory.database, tenants, "tenant_id", id),
            scopes=sorted(scope.id for scope in owned),
            is_scope=bool(named),
            tenants=sorted({scope.tenant_id for scope in named if scope.tenant_id}),
        )


def has_rows(session: Session, tenant: str) -> bool:
    """Whether the `tenant_column` of some job's table holds the id."""
    return any(_job_has_rows(job, tenant) for job in session.jobs().values())


def _job_has_rows(job: Job, tenant: str) -> bool:
    settings = job.settings
    if not isinstance(settings, DestructiveTableSettings):
        return False
    if not (settings.table and settings.tenant_column):
        return False
    access = replace(job.access(Retry(deadline=0), read_only=True), statement_timeout=_TIMEOUT)
    with closing(Fleet(job.fleet, settings, job.tables, job.folder, access, set)) as fleet:
        mapping = settings.mapping(job.fleet, settings.table)
        for store in fleet.stores()[:_MOST_STORES]:
            table = store.tables.find(settings.table, mapping)
            if _has(store.database, table, settings.tenant_column, tenant):
                return True
    return False


@contextmanager
def _directory(session: Session, settings: FleetSettings) -> Iterator[Directory]:
    specs = {spec.name: spec for spec in DIRECTORY_TABLES}
    access = ConnectionOptions(_TIMEOUT, read_only=True, retry=Retry(deadline=0))
    with closing(Fleet(settings, JobSettings(), specs, session.file.folder, access, set)) as fleet:
        yield fleet.directory


def _is(table: Table, column: str, id: str) -> Condition:
    return table.dialect.text_among(sa.func.lower(table.id_text(column)), sorted(spellings(id)))


def _has(database: Database, table: Table | None, column: str, id: str) -> bool:
    if table is None or column not in table:
        return False
    query = sa.select(sa.literal(1)).select_from(table.sql).where(_is(table, column, id))
    return database.value(query.limit(1)) is not None

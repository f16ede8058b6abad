"""The catalog of archived objects. Each is recorded before it is written."""

from collections.abc import Sequence
from datetime import datetime

import msgspec
import sqlalchemy as sa

from sweeper.state.database import Tx, matching
from sweeper.state.tables import archives


class Entry(msgspec.Struct, kw_only=True):
    """One object. A fact is None where the state is lost and the object has no receipt."""

    job: str
    name: str
    archived_at: datetime
    origin: str | None = None  # the run of the job's first object in the state that recorded this
    run_id: str | None = None
    store: str | None = None
    scope_id: str | None = None
    labels: dict[str, str] = {}
    items: int | None = None
    size: int | None = None
    sha256: str | None = None
    verified: bool = True  # it was read back equal, without which nothing is deleted
    deleted: int | None = None  # None until it is known which of its items went
    kept: list[int] = []  # the places, from 0, of the items that did not
    checked: bool = False  # it was read again for its month's manifest

    @property
    def is_void(self) -> bool:
        """Whether nothing was deleted because of it, so that it may be missing or damaged."""
        return not self.verified or self.deleted == 0


def month_of(moment: datetime) -> str:
    return f"{moment:%Y-%m}"


def put(tx: Tx, entry: Entry) -> None:
    tx.put(archives, [msgspec.structs.asdict(entry) | {"month": month_of(entry.archived_at)}])


def of(tx: Tx, job: str, month: str | None = None) -> list[Entry]:
    query = archives.select().where(matching(archives, job=job, month=month))
    return tx.all(query.order_by(archives.c.name), Entry)


def named(tx: Tx, job: str, names: Sequence[str]) -> list[Entry]:
    query = archives.select().where(archives.c.job == job, archives.c.name.in_(names))
    return tx.all(query, Entry)


def names_in(tx: Tx, job: str, folder: str) -> set[str]:
    """The names in one day's folder. Each begins with a ULID, and so with a 0."""
    within = archives.c.name.between(f"{folder}0", f"{folder}1")
    query = sa.select(archives.c.name).where(archives.c.job == job, within)
    return set(tx.execute(query).scalars())


def folders(tx: Tx, job: str) -> list[str]:
    """The days' folders that have an object, with one index lookup for each."""
    found: list[str] = []
    query = first = sa.select(sa.func.min(archives.c.name)).where(archives.c.job == job)
    while name := tx.scalar(query):
        found.append(name.rpartition("/")[0] + "/")
        query = first.where(archives.c.name > f"{found[-1]}1", archives.c.name > name)
    return found


def older(tx: Tx, job: str, month: str, cutoff: datetime, after: str, limit: int) -> list[Entry]:
    """A page of the month's objects that were archived before `cutoff`, by name."""
    query = archives.select().where(
        matching(archives, job=job, month=month),
        archives.c.archived_at < cutoff,
        archives.c.name > after,
    )
    return tx.all(query.order_by(archives.c.name).limit(limit), Entry)


def count_items(tx: Tx, job: str) -> int:
    query = sa.select(sa.func.sum(archives.c["items"])).where(archives.c.job == job)
    return int(tx.scalar(query) or 0)


def remove(tx: Tx, job: str, names: Sequence[str]) -> None:
    tx.remove(archives, [{"job": job, "name": name} for name in names])


def first(tx: Tx, job: str) -> Entry | None:
    query = archives.select().where(archives.c.job == job).order_by(archives.c.name)
    return tx.first(query.limit(1), Entry)


def newest(tx: Tx, job: str) -> datetime | None:
    """When the job last archived anything."""
    query = archives.select().where(archives.c.job == job).order_by(archives.c.name.desc())
    entry = tx.first(query.limit(1), Entry)
    return entry.archived_at if entry else None


def newest_first(tx: Tx, job: str, before: str | None, limit: int) -> list[Entry]:
    query = archives.select().where(archives.c.job == job)
    if before:
        query = query.where(archives.c.name < before)
    return tx.all(query.order_by(archives.c.name.desc()).limit(limit), Entry)


def without_receipt(tx: Tx, job: str) -> list[Entry]:
    query = archives.select().where(archives.c.job == job, archives.c.deleted.is_(None))
    return tx.all(query, Entry)


def months(tx: Tx, job: str) -> list[str]:
    """Those that have an object, oldest first, with one index lookup for each."""
    found = [""]
    first = sa.select(sa.func.min(archives.c.month)).where(archives.c.job == job)
    while month := tx.scalar(first.where(archives.c.month > found[-1])):
        found.append(month)
    return found[1:]

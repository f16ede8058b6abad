"""Tasks: work that an operator has asked of a job, with arguments, and its receipt.

A task outlives runs. Its arguments may be personal data, so they go when it ends.
"""

from datetime import datetime
from typing import Any

import msgspec
import sqlalchemy as sa

from sweeper.errors import NotFound
from sweeper.state.database import Tx, abbreviated, matching
from sweeper.state.tables import tasks

# SQLite may leave copies of a row in its table's pages, but not of the part that overflows a page.
# PostgreSQL keeps no value so long in its statistics.
_PADDING = " " * 4096


class Task(msgspec.Struct, kw_only=True):
    """The record of a task, which anyone may be shown."""

    id: str
    job: str
    actor: str
    reference: str | None = None
    requested_at: datetime
    status: str = "pending"  # then "done", "failed" or "cancelled"
    reason: str | None = None  # why it waits, or did not succeed
    finished_at: datetime | None = None
    run_id: str | None = None  # of the last pass that worked on it
    receipt: dict[str, Any] = {}
    owners: list[tuple[str | None, str | None]] = []  # the tenant and scope of its data, once known


class Private(msgspec.Struct):
    """What a task has only until it ends."""

    arguments: dict[str, Any]
    progress: dict[str, Any] = {}  # for the job's later passes


def add(tx: Tx, task: Task, private: Private) -> None:
    tx.add(tasks, msgspec.structs.asdict(task) | {"private": _encode(private)})


def save(tx: Tx, task: Task, private: Private | None) -> bool:
    """Update a task. Return False, changing nothing, if it has finished meanwhile."""
    row = msgspec.structs.asdict(task) | {"private": private and _encode(private)}
    this = tasks.update().where(tasks.c.id == task.id, tasks.c.finished_at.is_(None))
    return tx.execute(this.values(row)).rowcount > 0


def unfinished(tx: Tx, job: str) -> list[tuple[Task, Private | None]]:
    """Oldest first. One with nothing private has ended, but for clearing the state's log."""
    query = tasks.select().where(tasks.c.job == job, tasks.c.finished_at.is_(None))
    return [
        (
            msgspec.convert({str(name): value for name, value in row.items()}, Task),
            msgspec.json.decode(row["private"], type=Private) if row["private"] else None,
        )
        for row in tx.execute(query.order_by(tasks.c.id)).mappings()
    ]


def count_by_job(tx: Tx) -> dict[str, tuple[int, datetime]]:
    """How many tasks of each job have not finished, and when the oldest was requested."""
    query = sa.select(tasks.c.job, sa.func.count(), sa.func.min(tasks.c.requested_at))
    rows = tx.execute(query.where(tasks.c.finished_at.is_(None)).group_by(tasks.c.job))
    return {job: (count, oldest) for job, count, oldest in rows}


def history(tx: Tx, job: str | None, limit: int) -> list[Task]:
    """Newest first, after those that have not finished."""
    order = tasks.c.finished_at.is_not(None), tasks.c.id.desc()
    return tx.all(_public().where(matching(tasks, job=job)).order_by(*order).limit(limit), Task)


def find(tx: Tx, abbreviation: str) -> Task:
    """The one task whose id starts or ends with `abbreviation`."""
    found = tx.all(_public().where(abbreviated(tasks.c.id, abbreviation)).limit(2), Task)
    if len(found) == 1:
        return found[0]
    problem = "more than one request matches" if found else "there is no request"
    raise NotFound(f"{problem} {abbreviation!r}")


def _public() -> sa.Select[Any]:
    return sa.select(*(column for column in tasks.c if column.name != "private"))


def _encode(private: Private) -> str:
    return _PADDING + msgspec.json.encode(private).decode()

"""Memos: what a job tells its own later passes, as JSON under a topic and a key."""

from collections.abc import Iterable, Mapping
from typing import Any

import sqlalchemy as sa

from sweeper.state.database import Tx, matching
from sweeper.state.tables import memos


def read(tx: Tx, job: str, topic: str, key: str | None = None) -> dict[str, Any]:
    query = sa.select(memos.c.key, memos.c.value)
    chosen = matching(memos, job=job, topic=topic, key=key)
    return {row.key: row.value for row in tx.execute(query.where(chosen))}


def by_job(tx: Tx, topic: str, key: str) -> dict[str, Any]:
    query = sa.select(memos.c.job, memos.c.value).where(matching(memos, topic=topic, key=key))
    return {row.job: row.value for row in tx.execute(query)}


def put(tx: Tx, job: str, topic: str, values: Mapping[str, Any]) -> None:
    tx.put(memos, [{"job": job, "topic": topic, "key": k, "value": v} for k, v in values.items()])


def remove(tx: Tx, job: str, topic: str, keys: Iterable[str]) -> None:
    tx.remove(memos, [{"job": job, "topic": topic, "key": key} for key in keys])

"""Keeps drains that share a table, each with its own `where`, from taking each other's rows."""

from collections.abc import Sequence

import sqlalchemy as sa

from sweeper import Database, Pass, SweeperError, sql

from .queries import Position, Queries
from .settings import Settings


def conditions(sweep: Pass, settings: Settings) -> dict[str, str]:
    """The `where` of each other drain that ships from the same table, by its job's name."""
    table = settings.outbox(sweep.job.fleet)
    return {
        name: job.settings.where
        for name, job in sweep.job.configured.items()
        if name != sweep.job.name
        and isinstance(job.settings, Settings)
        and job.settings.mode == "on"
        and job.settings.where
        and job.settings.outbox(job.fleet) == table
    }


def own_keys(
    database: Database, queries: Queries, keys: Sequence[Position], rivals: dict[str, str]
) -> set[Position]:
    """The keys of the rows that meet `where`. Raises if one of them meets a rival's too."""
    table = queries.table
    chosen = sa.select(*queries.key_columns).where(table.among(queries.key, keys), queries.covered)
    for name, where in rivals.items():
        if database.rows(chosen.where(sql.fragment(where)).limit(1)):
            raise SweeperError(
                f"some rows of {table} also meet the `where` of {name}, and only one of the two"
                " drains would ship each; make the conditions exclude each other"
            )
    return set(database.tuples(chosen))

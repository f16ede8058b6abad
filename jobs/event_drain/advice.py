"""What `sweeper doctor` checks for a drain."""

from datetime import UTC, datetime

import sqlalchemy as sa

from sweeper import Checkup, Database, Store, Table, relations, samples, sql

from . import stamps
from .payload_samples import seen_format
from .payloads import Payloads
from .queries import Queries
from .removal import Remover
from .settings import Settings


def check(checkup: Checkup, settings: Settings) -> None:
    payloads, mapping = None, settings.mapping(checkup.fleet.settings, "outbox")
    with checkup.trying("correct that schema, or take it out of the folder"):
        payloads = Payloads(settings)
        if settings.schemas and not payloads.schemas.validators:
            fix = "add one for each type, as TYPE.json"
            checkup.warn(f"{settings.schemas} holds no schema", fix)
    if payloads is None or settings.source:
        return

    def check_store(store: Store) -> None:
        table, database = store.tables.get("outbox", mapping), store.database
        queries = Queries(database, table, settings, payloads)
        checkup.may(database, table, "SELECT")
        if settings.where:
            with checkup.trying("correct `where`"):
                database.rows(sa.select(table["id"]).where(queries.covered).limit(0))
        if queries.last_stamps is not None:
            stamps.read(database, table, stamps.first_stamps(table, samples.ROWS))
            stamps.read(database, table, queries.last_stamps)
        if settings.removes_rows:
            checkup.may(database, table, "DELETE")
            with checkup.trying("only stamp its rows, and prune with a retention job's `children`"):
                Remover(database, table)
        _check_index(checkup, settings, store, queries)
        if settings.payload_format == "json" and "payload" in table:
            _check_payloads(checkup, database, table)
        if settings.envelope == "platform":
            checkup.times(database, table, "occurred_at")
        if settings.after_ship == "stamp" and queries.status:
            checkup.may(database, table, "UPDATE", queries.status.column.name)
        if settings.after_ship == "stamp" and "drained_at" in table:
            _check_stamp(checkup, settings, database, table)

    checkup.each_store(check_store)


def _check_payloads(checkup: Checkup, database: Database, table: Table) -> None:
    if (seen := seen_format(database, table, "payload")) not in (None, "json"):
        problem = f"the first payloads of {table} are not JSON, so they would be quarantined"
        checkup.warn(problem, f'set payload_format = "{seen}"')


def _check_stamp(checkup: Checkup, settings: Settings, database: Database, table: Table) -> None:
    checkup.may(database, table, "UPDATE", "drained_at")
    time = table.time("drained_at")
    with checkup.trying("set `time_format` to the unit of its numbers, such as epoch_ms"):
        earlier = samples.first_values(database, table, time.stored)
        time.write(datetime.now(UTC), next(iter(earlier), None))
    if settings.prune_after:
        checkup.times(database, table, time)


def _check_index(checkup: Checkup, settings: Settings, store: Store, queries: Queries) -> None:
    table, status = queries.table, queries.status
    database, info = store.database, table.info
    shared = not (store.scope or settings.database) and "scope_id" in table
    order = dict.fromkeys([*(["scope_id"] if shared else []), settings.order_by, "id"])
    columns = [table.column(name).name for name in order]
    if status and status.index_condition:
        indexed = relations.is_in_an_index(database, info, status.column.name)
        pending = f" WHERE {status.index_condition}"
    elif "drained_at" in table and not status:
        stamp = table.column("drained_at").name
        indexed = relations.is_in_an_index(database, info, stamp)
        pending = f" WHERE {sql.quoted(stamp)} IS NULL"
    else:
        indexed, pending = relations.is_indexed(database, info, columns[:1]), ""
    if not indexed:
        statement = relations.create_index(database, info, columns) + pending
        checkup.warn(f"no index finds the pending rows of {table}, so all are read", statement)

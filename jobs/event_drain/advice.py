"""What the drain tells `sweeper doctor` of a job, and `sweeper init` of a table."""

import re
from datetime import UTC, datetime

from sweeper import (
    Checkup,
    Database,
    SinkName,
    Store,
    Suggestion,
    SweeperError,
    Table,
    Tables,
    refuse_cascades,
    relations,
    samples,
    sql,
)

from .envelopes import PLATFORM_COLUMNS
from .payloads import Payloads
from .queries import Queries
from .schemas import Schemas
from .settings import Settings

# What outboxes call our columns, in lower case and without underscores. The likeliest is first.
_STAMPS = "drained|published|dispatched|processed|relayed|sent|delivered|shipped"
_ALIASES = {
    "id": ["id", "eventid", "messageid", "uuid"],
    "type": ["type", "eventtype", "messagetype", "eventname", "topic"],
    "payload": ["payload", "eventdata", "data", "body", "content", "message"],
    "occurred_at": ["occurred(at|on)(utc)?", "(created|inserted)(at|on)?(utc)?", "timestamp"],
    "drained_at": [f"{verb}(at|on|date|time)(utc)?" for verb in _STAMPS.split("|")],
}


def check(checkup: Checkup, settings: Settings) -> None:
    payloads, mapping = None, settings.mapping(checkup.fleet.settings, "outbox")
    with checkup.trying("correct that schema, or take it out of the folder"):
        payloads = Payloads(settings)
        _check_schemas(checkup, settings, payloads.schemas)
    if payloads is None or settings.source:
        return

    sink = checkup.job.sinks[settings.sink]

    def look(store: Store) -> None:
        table, database = store.tables.get("outbox", mapping), store.database
        Queries(table, settings, payloads)
        checkup.may(database, table, "SELECT")
        if settings.after_ship == "delete" or settings.prune_after:
            checkup.may(database, table, "DELETE")
            with checkup.trying("only stamp its rows, and prune with a retention job's `children`"):
                refuse_cascades(database, table)
            if relations.reuses_ids(database, table.shape, table.column("id")):
                checkup.warn(
                    f"{table} reuses deleted rows' ids, so new events would pass for duplicates",
                    "declare its id AUTOINCREMENT, or stamp its rows and keep them",
                )
        if not table.shape.unique_keys:
            checkup.warn(f"{table} has no unique key", "make its id the primary key")
        _check_index(checkup, settings, store, table)
        if settings.envelope == "platform":
            checkup.times(database, table, "occurred_at")
        elif store.scope and "scope_id" not in table and "scope" not in sink.partition_by:
            checkup.warn(
                "the events do not say which scope they are of, and scopes share objects",
                'give the outbox a scope_id, or a folder or bucket sink partition_by = ["scope"]',
            )
        if settings.after_ship == "stamp":
            _check_stamp(checkup, settings, database, table)

    checkup.each_store(look)


def _check_schemas(checkup: Checkup, settings: Settings, schemas: Schemas) -> None:
    for doubt in schemas.doubts:
        checkup.warn(doubt, "correct it, or begin a key of your own with x-")
    if settings.schemas and not schemas.validators:
        checkup.warn(f"{settings.schemas} holds no schema", "add one for each type, as TYPE.json")


def _check_stamp(checkup: Checkup, settings: Settings, database: Database, table: Table) -> None:
    checkup.may(database, table, "UPDATE", "drained_at")
    time = table.time("drained_at")
    with checkup.trying("set `time_format` to epoch_s, epoch_ms or epoch_us"):
        earlier = samples.first_values(database, table, time.stored)
        time.write(datetime.now(UTC), next(iter(earlier), None))
    if settings.prune_after:
        checkup.times(database, table, time)


def _check_index(checkup: Checkup, settings: Settings, store: Store, table: Table) -> None:
    database, shape = store.database, table.shape
    shared = not (store.scope or settings.database) and "scope_id" in table
    order = dict.fromkeys([*(["scope_id"] if shared else []), settings.order_by, "id"])
    columns = [table.column(name).name for name in order]
    if "drained_at" in table:
        stamp = table.column("drained_at").name
        indexed = relations.is_in_an_index(database, shape, stamp)
        pending = f" WHERE {sql.quoted(stamp)} IS NULL"
    else:
        indexed, pending = relations.is_indexed(database, shape, columns[:1]), ""
    if not indexed:
        statement = relations.create_index(database, shape, columns) + pending
        checkup.warn(f"no index finds the pending rows of {table}, so all are read", statement)


def suggest(tables: Tables, table: Table) -> Suggestion | None:
    columns = _recognise(table)
    if "outbox" not in table.shape.name.lower() and not {"payload", "drained_at"} <= columns.keys():
        return None
    if "drained_at" not in columns and (flag := _flag(table)):
        raise SweeperError(
            f"it looks like an outbox whose {flag} says what was sent, which a drain cannot go by."
            " Add a nullable drained_at, and set it on the rows that were sent"
        )
    if "id" not in columns:
        raise SweeperError("it looks like an outbox, but has no id and no key of one column")
    samples.first_values(tables.database, table, table[columns["id"]])  # it must be readable
    platform = all(name in columns or name in table for name in [*PLATFORM_COLUMNS, "payload"])
    stamp = columns.get("drained_at")
    fate = f"sets their {stamp}" if stamp else "deletes them"
    job = Suggestion(f"Ships the events of {table} to a sink, and then {fate}.")
    job.set("every", "1m")
    job.set("sink", SinkName("events"))
    if platform:
        job.set("envelope", "platform", "Events that break the platform's rules are quarantined.")
    else:
        job.set("envelope", "plain", "Each row ships as it is, as one line of JSON.")
    renamed = {ours: theirs for ours, theirs in columns.items() if ours != theirs.lower()}
    job.set("columns", renamed, "Sweeper's names for columns, each with yours.")
    if not platform and table.column(columns["id"]).family != "integer":
        job.set("order_by", columns.get("occurred_at"), "The ids may not sort by age.")
    rival = "If another relay reads this table, each would miss the other's events."
    if stamp:
        job.set("after_ship", "stamp", f"Rows with no {stamp} are pending. {rival}")
    else:
        job.set("after_ship", "delete", f"No column takes a stamp, so all are pending. {rival}")
    job.set("time_format", _time_format(tables, table, stamp), "A guess at what its numbers mean.")
    return job


def _recognise(table: Table) -> dict[str, str]:
    """Those of our columns that the table seems to have, each with its own name."""
    plain = {column.name.lower().replace("_", ""): column for column in table.shape.columns}
    found = {name: plain.get(name.replace("_", "")) for name in PLATFORM_COLUMNS}
    for ours, aliases in _ALIASES.items():
        alike = (plain[name] for alias in aliases for name in plain if re.fullmatch(alias, name))
        found[ours] = next((c for c in alike if c.nullable or ours != "drained_at"), None)
    if not found["id"] and table.shape.unique_keys and len(table.key) == 1:
        found["id"] = table.key[0]
    return {ours: column.name for ours, column in found.items() if column}


def _flag(table: Table) -> str | None:
    """A column that tells sent rows from pending ones, but is no time."""
    flag = re.compile(f"status|state|(is_?)?({_STAMPS})", re.I)
    return next((c.name for c in table.shape.columns if flag.fullmatch(c.name)), None)


def _time_format(tables: Tables, table: Table, stamp: str | None) -> str | None:
    formats = samples.time_columns(tables.database, table)
    own = formats.get(table.column(stamp)) if stamp else None
    numeric = stamp and table.column(stamp).family in ("integer", "number")
    return own or next(filter(None, formats.values()), "epoch_s" if numeric else None)

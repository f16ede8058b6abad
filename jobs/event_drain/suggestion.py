"""The drain that `sweeper init` proposes for a table."""

import re

from sweeper import (
    SinkName,
    Suggestion,
    SweeperError,
    Table,
    Tables,
    samples,
)

from .envelopes import PLATFORM_COLUMNS

# What outboxes call our columns, in lower case and without underscores. The likeliest is first.
_STAMPS = "drained|published|dispatched|processed|relayed|sent|delivered|shipped"
_ALIASES = {
    "id": ["id", "eventid", "messageid", "uuid"],
    "type": ["type", "eventtype", "messagetype", "eventname", "topic"],
    "payload": ["payload", "eventdata", "data", "body", "content", "message"],
    "occurred_at": ["occurred(at|on)(utc)?", "(created|inserted)(at|on)?(utc)?", "timestamp"],
    "drained_at": [f"{verb}(at|on|date|time)(utc)?" for verb in _STAMPS.split("|")],
}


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

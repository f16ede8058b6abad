"""The drain that `sweeper init` proposes for a table."""

import json
import re
from collections import Counter

from sweeper import SinkName, Suggestion, SweeperError, Table, Tables, relations, samples

from .envelopes import PLATFORM_COLUMNS
from .payload_samples import seen_format

# What outboxes call our columns, in lower case and without underscores. The likeliest is first.
_STAMP_VERBS = "drained|published|dispatched|processed|relayed|sent|delivered|shipped"
_ALIASES = {
    "id": ["id", "eventid", "messageid", "uuid"],
    "type": ["type", "eventtype", "messagetype", "eventname", "topic"],
    "payload": ["payload", "eventdata", "data", "body", "content", "message"],
    "occurred_at": ["occurred(at|on)(utc)?", "(created|inserted)(at|on)?(utc)?", "timestamp"],
    "drained_at": [f"{verb}(at|on|date|time)(utc)?" for verb in _STAMP_VERBS.split("|")],
}
# These are matched against names in snake case.
_OUTBOX = re.compile(r"outbox(?!.*(log|history|archive|state|offset|lock|config|setting)s?$)")
_SENT_FLAG = re.compile(
    rf"(^|_)(status|state|pending|done|acked|handled|complet\w+|{_STAMP_VERBS})(_|$)"
)
_SEQUENCE = re.compile(r"(^|_)(seq|sequence|serial|offset|position|ordinal)(_|$)")
_RELAY_COLUMN = re.compile(r"(^|_)(attempts?|retr(y|ies)|lock(ed)?|error|available|scheduled)(_|$)")
_MOST_STATUSES = 20  # a column with more values is no status, and may be private


def suggest(tables: Tables, table: Table) -> Suggestion | None:
    columns = _map_columns(table)
    stamp = columns.get("drained_at")
    is_our_stamp = samples.snake_case(stamp or "") == "drained_at"
    named = bool(_OUTBOX.search(samples.snake_case(table.info.name)))
    shaped = {"type", "payload", "drained_at"} <= columns.keys()
    if not (named or shaped or (is_our_stamp and "payload" in columns)):
        return None
    sample = samples.Sample(tables.database, table)
    times = {time.column.name: time for time in sample.time_columns()}
    status = None
    if problem := _why_unsuitable(sample, stamp, times):
        if not (named or is_our_stamp):
            return None
        if not (status := _status_column(sample, times)):
            raise SweeperError(f"it looks like an outbox, but {problem}")
        if stamp and not is_our_stamp and _why_no_stamp(sample, stamp, times):
            del columns["drained_at"]  # it may say when the row was written
            stamp = None
    if "id" not in columns:
        raise SweeperError("it looks like an outbox, but has no id and no key of one column")
    marks = " and ".join(filter(None, [status, stamp]))
    if not marks and relations.reuses_ids(tables.database, table.info, table.column(columns["id"])):
        raise SweeperError(
            "it looks like an outbox, but would reuse the ids of deleted rows. Declare its id"
            " AUTOINCREMENT, or add a nullable drained_at"
        )
    platform = all(name in columns or name in table for name in [*PLATFORM_COLUMNS, "payload"])
    fate = f"sets their {marks}" if marks else "deletes them"
    job = Suggestion(f"Ships the events of {tables.spelling(table)} to a sink, and then {fate}.")
    if not (named or is_our_stamp):
        job.ask(f"Is it an outbox? If {stamp} means something else, a drain would falsify it.")
    if status:
        _ask_about_status(job, sample, status)
    else:
        if not is_our_stamp:
            _ask_about_other_relays(job, sample, stamp)
        job.note(_evidence(sample, stamp, times.get(columns.get("occurred_at", ""))))
    job.set("every", "1m")
    job.set("sink", SinkName("events"))
    if platform:
        job.set("envelope", "platform", "Events that break the platform's rules are quarantined.")
    else:
        job.set("envelope", "plain", "Each row ships as it is, as one line of JSON.")
    renamed = {name: theirs for name, theirs in columns.items() if name != theirs.lower()}
    job.set("columns", renamed, "Sweeper's names for columns, each with yours.")
    if not platform and table.column(columns["id"]).family != "integer":
        order = _sequence(sample) or columns.get("occurred_at")
        job.set("order_by", order, "The ids may not sort by age.")
    if status:
        how = "Fill in `pending`, and add `shipped`, the value to set."
        job.set("status", {"column": status, "pending": []}, how)
    if "payload" in columns and not platform:
        _set_payload_format(job, tables, table, columns["payload"])
    job.set("after_ship", "stamp" if marks else "delete")
    _set_time_format(job, table, stamp, times)
    return job


def _map_columns(table: Table) -> dict[str, str]:
    """Map Sweeper's names for an outbox's columns to those that the table seems to use."""
    plain = {column.name.lower().replace("_", ""): column for column in table.info.columns}
    found = {name: plain.get(name.replace("_", "")) for name in PLATFORM_COLUMNS}
    for ours, aliases in _ALIASES.items():
        alike = (plain[name] for alias in aliases for name in plain if re.fullmatch(alias, name))
        found[ours] = next(alike, None)
    if not found["id"] and table.info.unique_keys and len(table.key) == 1:
        found["id"] = table.key[0]
    return {ours: column.name for ours, column in found.items() if column}


def _why_unsuitable(
    sample: samples.Sample, stamp: str | None, times: dict[str, samples.Times]
) -> str | None:
    """Why a drain could not tell the table's pending rows from those that were sent."""
    way_out = (
        "Write a drain that names a status under `status`, or under `columns` a drained_at that is"
        ' NULL until its row is sent, or that has after_ship = "delete" if no row has been sent'
    )
    if stamp and (why := _why_no_stamp(sample, stamp, times)):
        return f"{why}. {way_out}"
    if stamp and samples.snake_case(stamp) == "drained_at":
        return None
    for name in _possible_marks(sample.table):
        if name != stamp:
            return f"its {name} may say what was sent, which would ship again. {way_out}"
    return None


def _why_no_stamp(
    sample: samples.Sample, stamp: str, times: dict[str, samples.Times]
) -> str | None:
    column = sample.table.column(stamp)
    if not column.nullable or column.default is not None:
        return f"its {stamp} is set on every new row, so none would ship"
    if stamp not in times and any(value is not None for value in sample[stamp]):
        return f"its {stamp} holds no times"
    return None


def _possible_marks(table: Table) -> list[str]:
    """The columns that may say which rows were sent, the likeliest first."""
    names = {column.name: samples.snake_case(column.name) for column in table.info.columns}
    statuses = [name for name in names if re.search(r"(^|_)(status|state)(_name)?$", names[name])]
    named = [name for name in names if _SENT_FLAG.search(names[name])]
    flags = [name for name in names if _is_flag(table, name)]
    return list(dict.fromkeys([*statuses, *named, *flags]))


def _is_flag(table: Table, name: str) -> bool:
    return table.column(name).type.lower().startswith("bool")


def _status_column(sample: samples.Sample, times: dict[str, samples.Times]) -> str | None:
    for name in _possible_marks(sample.table):
        column = sample.table.column(name)
        is_time = name in times or re.search("time|date", column.type, re.I)
        readable = column.family not in ("json", "bytes")
        if readable and not is_time and len(set(sample[name])) <= _MOST_STATUSES:
            return name
    return None


def _ask_about_status(job: Suggestion, sample: samples.Sample, status: str) -> None:
    """Offer the values and no meaning: in some frameworks PUBLISHED is the starting state."""
    job.ask(f"Which values of {status} mean that a row is still to be sent, and which that it was?")
    job.ask(f"Has the relay that sets {status} stopped? Each would miss the other's events.")
    if not sample.size:
        job.note(f"It has no rows yet to show the values of {status}.")
        return
    is_flag = _is_flag(sample.table, status)
    counts = Counter(_spelling(value, is_flag) for value in sample[status]).most_common()
    seen = ", ".join(f"{value} ({count})" for value, count in counts)
    job.note(f"In {sample.extent}, {status} is {seen}.")


def _spelling(value: object, is_flag: bool) -> str:
    """A value as the config would have it."""
    if value is None:
        return "NULL"
    return str(value) if is_flag and value in ("true", "false") else json.dumps(value)


def _set_payload_format(job: Suggestion, tables: Tables, table: Table, payload: str) -> None:
    seen = seen_format(tables.database, table, payload)
    if seen is None and table.column(payload).family == "bytes":
        seen = "base64"
    if seen != "json":
        job.set("payload_format", seen, "None of its payloads was seen to be JSON.")


def _ask_about_other_relays(job: Suggestion, sample: samples.Sample, stamp: str | None) -> None:
    """Two relays on one table would each miss the events that the other took."""
    names = [column.name for column in sample.table.info.columns]
    if not stamp:
        job.ask(
            "Is every row still to be sent, and does nothing else read this table? No column says"
            " what was sent, so all would ship and then be deleted."
        )
    elif any(value is not None for value in sample[stamp]):
        job.ask(f"Has the relay that sets {stamp} stopped? Each would miss the other's events.")
    elif column := next(
        (name for name in names if _RELAY_COLUMN.search(samples.snake_case(name))), None
    ):
        job.ask(f"Has the relay that uses {column} stopped? Each would miss the other's events.")


def _evidence(sample: samples.Sample, stamp: str | None, occurred: samples.Times | None) -> str:
    if not sample.size:
        return "It has the columns of an outbox, and no rows yet."
    pending = [n for n in range(sample.size) if not stamp or sample[stamp][n] is None]
    text = f"In {sample.extent}, {len(pending)} ({len(pending) / sample.size:.0%}) would ship"
    if stamp:
        text += f", having no {stamp}"
    if occurred and (moments := [moment for n in pending if (moment := occurred.moments[n])]):
        text += (
            f"; their {occurred.column.name} runs from {min(moments):%Y-%m-%d %H:%M} to"
            f" {max(moments):%Y-%m-%d %H:%M} UTC"
        )
    return f"{text}."


def _sequence(sample: samples.Sample) -> str | None:
    """A column that numbers the rows as they are written."""
    table = sample.table
    for column in table.info.columns:
        values = sample[column.name]
        if column.family != "integer" or None in values or len(set(values)) < len(values):
            continue
        named = _SEQUENCE.search(samples.snake_case(column.name))
        counted = "nextval(" in (column.default or "")
        unique = table.is_unique(column.name) and not column.name.lower().endswith("id")
        if named or counted or unique or table.info.primary_key == (column.name,):
            return column.name
    return None


def _set_time_format(
    job: Suggestion, table: Table, stamp: str | None, times: dict[str, samples.Times]
) -> None:
    own = times[stamp].time_format if stamp in times else None
    found = own or next((time.time_format for time in times.values() if time.time_format), None)
    if stamp and not found and table.column(stamp).family in ("integer", "number"):
        job.ask(f"Does {stamp} take Unix seconds? No row shows its unit yet.")
        found = "epoch_s"
    job.set("time_format", found, "The unit in which its numbers read as times.")

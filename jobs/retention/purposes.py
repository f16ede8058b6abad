"""Tells from its names what a table is for, and so which of its times says that a row may go.

Every pattern is matched against a name in snake case. A table is what its last word says:
`user_sessions` holds sessions, and `session_users` holds users.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from sweeper import SweeperError, Table, samples


def _last_word(words: str) -> str:
    return rf"(^z?|_)({words})(e?s)?$"  # Core Data puts a Z before every name


# Django runs a model's words together, so those that end no other word may follow any letters.
_MONEY = (
    "order|[a-z]*(invoice|payment)|payout|ledger|transaction|transfer|subscription|price|refund|charge"
    "|wallet|balance|billing|bill|receipt|purchase|sale|credit|tax|coupon|payroll|expense"
)
_ACCOUNTS = (
    "[a-z]*(user|account|profile)|customer|client|member|membership|person|people|employee|org"
    "|organi[sz]ation|compan(y|ie)|team|group|role|permission|credential|password|identit(y|ie)"
    "|tenant|admin|key|secret|consent|emailaddress|socialaccount|domain"
)
_CONFIGURATION = (
    "[a-z]*(setting|config|configuration|preference)|option|parameter|flag|feature|polic(y|ie)"
    "|rule|schedule|periodic_?task|template|meta|metadata|offset|checkpoint|site"
)
# A log or a history of these is itself what enforces a rule or proves a fact.
_PROOF = r"(^|_|historical)(password|credential|consent|secret)s?(_|$)"
_MIGRATIONS = r"(^|_)(migration|schema)s?(_|$)|^databasechange"
_SECRET_COLUMN = r"password|passwd|^(is_superuser|last_login(_at)?)$"
_MONEY_COLUMN = (
    r"(^|_)(amount|price|balance|currency|cents|debit|credit|subtotal|iban)(_|$)|^total$"
)

_LOG = _last_word("log|log_?entr(y|ie)|(audit|access|error|event)log|attempt|page_?view|trace")
_HISTORY = r"(^|_)historical|" + _last_word("histor(y|ie)|audit|aud|audit_trail|version|revision")
_SESSION = _last_word("session|cache|cache_(table|entr(y|ie)|item|lock)")
_WORK = _last_word(r"\w*(job|task|run|result|execution|publication|export|import|inbox)|taskmeta")
# What only a machine's work has, and a person's list of tasks does not.
_WORK_COLUMN = r"traceback|listener|worker|queue|retr(y|ies)|attempts|^(args|payload|error)$"
_CURRENT_COLUMN = r"^((valid|effective)_(to|until)|(is_)?(current|latest))$"
_DELIVERY_COLUMN = (
    r"(^|_)(sent|delivered|published|dispatched|processed|acked|retr(y|ies)|attempts)(_|$)"
)
_EVENT_STORE_COLUMN = r"^(aggregate|stream)_?(id|name)$"
_STATUS = (
    r"(^|_)(status|state)(_name)?$|^((is|was|has)_)?"
    r"(sent|processed|published|delivered|dispatched|handled|done|completed|acked|pending)$"
)

_EXPIRY = r"expir|valid_until"
_END = r"^(date_)?(complet|finish|done|ended|processed|handled|consumed)|^end_(time|date)$"
_DELIVERY = r"(^|_)(delivered|published|sent|dispatched|drained|acked|acknowledged)(_|$)"
_HISTORY_TIME = r"^(history|audit)_(date|time|at)"
_RECORDED = r"^(action|change|event|attempt)_(date|time)|^(changed|logged|recorded)"
_CHANGE = r"updated|modified|last_(activity|access|seen|used)"
_CREATION = r"creat|insert|occurred|added|^z?(at|ts|time|timestamp|date|datetime)$"
# These say nothing of how old a row is, or that it is no longer needed.
_NO_AGE = r"birth|^dob$|last_login|(^|_)(due|scheduled|next)(_|$)"


@dataclass
class Purpose:
    time: samples.Times
    reason: str = ""  # why its rows are thought to be disposable
    expires: bool = False
    doubts: list[str] = field(default_factory=list)


def of(table: Table, times: Sequence[samples.Times]) -> Purpose | None:
    """None if no time says how old its rows are. Raises if they must stay however old."""
    times = [time for time in times if not _has(_NO_AGE, time.column.name)]
    if not times:
        return None
    if held := protection(table):
        raise SweeperError(f"it seems to hold {held}")
    name = table.info.name
    if _has(_HISTORY, name):
        purpose = _history(table, times)
    elif _has(_SESSION, name):
        purpose = _session(table, times)
    elif _has(_LOG, name):
        purpose = _log(table, times)
    else:
        purpose = _other(table, times)
    purpose.doubts += _doubts(table, purpose.time, times)
    return purpose


def _doubts(table: Table, time: samples.Times, times: Sequence[samples.Times]) -> Iterator[str]:
    """The questions that a table of any purpose may raise."""
    if _has(rf"(^|_|historical)({_MONEY})(e?s)?(_|$)", table.info.name) or _column(
        table, _MONEY_COLUMN
    ):
        yield "Must these rows be kept for your books? They speak of money."
    known = [other.column.name for other in times] + statuses(table)
    if _is_log_or_history(table):
        yield from _log_doubts(table, [c.name for c in table.info.columns if c.name not in known])
    for other in times:
        pairs = zip(time.moments, other.moments, strict=True)
        if _has(f"{_END}|{_DELIVERY}", other.column.name) and any(a and not b for a, b in pairs):
            yield f"Are rows with no {other.column.name} still waiting?"
    if time.time_format and not time.declared:
        column = time.column.name
        yield f"Does {column} hold times? Only the size of its numbers says so."


def _log_doubts(table: Table, other_columns: Sequence[str]) -> Iterator[str]:
    """A log's name does not show that nothing reads it: some are outboxes, or hold secrets."""
    for column in other_columns:
        if _has(_DELIVERY_COLUMN, column):
            yield f"Does {column} show that a row still waits? Spare such rows with `where`."
        if _has(r"password|passwd", column):
            yield f"Does your app check new passwords against {column} in old rows?"
    if _has(r"(^|_)(outbox|inbox|queue|integration_event)s?(_|$)", table.info.name):
        yield "Has every old row been delivered or dealt with? It is named as a queue."


def _is_log_or_history(table: Table) -> bool:
    return _has(_LOG, table.info.name) or _has(_HISTORY, table.info.name)


def protection(table: Table) -> str | None:
    """What the table holds, if that is something that age is no reason to delete."""
    name = table.info.name
    if _is_log_or_history(table):
        if _has(_PROOF, name):
            return "accounts"
        return "configuration" if _has(_MIGRATIONS, name) else None
    if _has(_SESSION, name):
        return None
    if _has(_last_word(_CONFIGURATION), name):
        return "configuration"
    if _has(_last_word(_ACCOUNTS), name) or _column(table, _SECRET_COLUMN):
        return "accounts"
    if _has(_last_word(r"\w*token"), name) and not _column(table, _EXPIRY):
        return "accounts"
    parts = r"(_?(item|line|entr(y|ie)|detail|method))?"
    if _has(_last_word(f"({_MONEY}){parts}"), name) or _column(table, _MONEY_COLUMN):
        return "money"
    return None


def statuses(table: Table) -> list[str]:
    """The columns that may say whether a row has been dealt with, and are no times."""
    columns = [c for c in table.info.columns if not re.search("date|time", c.type, re.I)]
    return [column.name for column in columns if _has(_STATUS, column.name)]


def _history(table: Table, times: Sequence[samples.Times]) -> Purpose:
    own = _first(times, _HISTORY_TIME, _RECORDED)
    purpose = Purpose(
        own or _first(times, _CHANGE, _CREATION) or times[0], "It is named as a history."
    )
    if not own:
        purpose.doubts.append(
            f"Is {purpose.time.column.name} when the entry was made? It may be copied from the"
            " tracked row."
        )
    if _has(_last_word("version|revision"), table.info.name) or _column(table, _CURRENT_COLUMN):
        purpose.doubts.append("Is an old row ever the current version? `keep_newest` spares those.")
    return purpose


def _session(table: Table, times: Sequence[samples.Times]) -> Purpose:
    reason = "It is named as sessions or a cache."
    if expiry := _first(times, _EXPIRY):
        return Purpose(expiry, reason, expires=True)
    used = _first(times, _CHANGE)
    if used and _column(table, r"^(session_)?(data|payload)$"):
        return Purpose(used, reason)
    time = used or _first(times, _CREATION) or times[0]
    return Purpose(
        time, reason, doubts=["Are old rows out of use? No column says when they expire."]
    )


def _log(table: Table, times: Sequence[samples.Times]) -> Purpose:
    # Going by the time that a row was dealt with spares those that still wait.
    time = _first(times, _END, _DELIVERY, _HISTORY_TIME, _RECORDED, _CHANGE, _CREATION)
    purpose = Purpose(time or times[0], "It is named as a log.")
    if not time and len(times) > 1:
        purpose.doubts.append(f"Is {times[0].column.name} when a row was logged?")
    if _column(table, _EVENT_STORE_COLUMN):
        purpose.doubts.append("Does your app rebuild its state from these events?")
    return purpose


def _other(table: Table, times: Sequence[samples.Times]) -> Purpose:
    if finish := _first(times, _END, _DELIVERY):
        column = finish.column.name
        is_work = _has(_WORK, table.info.name) and _column(table, _WORK_COLUMN)
        tells_unfinished = finish.column.nullable or statuses(table)
        if is_work and tells_unfinished and _has(_END, column):
            return Purpose(finish, f"It records work, and a row with no {column} stays.")
        return Purpose(finish, doubts=[f"Is a row of no more use a year after its {column}?"])
    if expiry := _first(times, _EXPIRY):
        doubt = f"Is a row of no more use once its {expiry.column.name} has passed?"
        return Purpose(expiry, expires=True, doubts=[doubt])
    time = _first(times, _RECORDED, _CHANGE, _CREATION) or times[0]
    if _column(table, r"^(payload|queue|handler|serialized_event|event_data)$"):
        doubt = "Has every old row been delivered or dealt with? No time in it says so."
    else:
        doubt = "May old rows go? Nothing shows a log, a history, a cache or finished work."
    return Purpose(time, doubts=[doubt])


def _first(times: Sequence[samples.Times], *patterns: str) -> samples.Times | None:
    """The column that matches the earliest pattern."""
    return next((t for pattern in patterns for t in times if _has(pattern, t.column.name)), None)


def _column(table: Table, pattern: str) -> bool:
    return any(_has(pattern, column.name) for column in table.info.columns)


def _has(pattern: str, name: str) -> bool:
    return bool(re.search(pattern, samples.snake_case(name)))

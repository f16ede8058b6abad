"""Guesses from its names what a table is for, and which time column its rows expire by.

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
    "|schema_change"
)
# Applications read a log or history of these, to enforce a rule or to prove consent.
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
_PREDECESSOR = r"(^|_)(old|prev|previous|prior|last|predecessor)(_|$)"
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
_CREATION = r"creat|insert|occurred|added|^z?(at|ts|time|timestamp|date|datetime|dttm)$"
# These say nothing of how old a row is, or that it is no longer needed.
_NO_AGE = r"birth|^dob$|last_(login|expired)|(^|_)(due|scheduled|next)(_|$)"


@dataclass
class Purpose:
    """The time by which a table's rows may be deleted, and what to ask the user first."""

    time: samples.Times
    reason: str = ""  # why its rows are thought to be disposable
    expires: bool = False
    questions: list[str] = field(default_factory=list)


def of(table: Table, times: Sequence[samples.Times]) -> Purpose | None:
    """The table's purpose, or None if no column gives its rows an age. Raises if protected."""
    times = [time for time in times if not _matches(_NO_AGE, time.column.name)]
    if not times:
        return None
    if content := protected_content(table):
        raise SweeperError(f"it seems to hold {content}")
    name = table.info.name
    if _matches(_HISTORY, name):
        purpose = _history(table, times)
    elif _matches(_SESSION, name):
        purpose = _session(table, times)
    elif _matches(_LOG, name):
        purpose = _log(table, times)
    else:
        purpose = _other(table, times)
    purpose.questions += _questions(table, purpose.time, times)
    return purpose


def _questions(table: Table, time: samples.Times, times: Sequence[samples.Times]) -> Iterator[str]:
    """The questions that a table of any purpose may raise."""
    named_for_money = _matches(rf"(^|_|historical)({_MONEY})(e?s)?(_|$)", table.info.name)
    if named_for_money or _has_column(table, _MONEY_COLUMN):
        yield "Must these rows be kept for your books? They speak of money."
    if _is_log_or_history(table):
        yield from _log_questions(table, times)
    for other in times:
        name = other.column.name
        some_unset = any(a and not b for a, b in zip(time.moments, other.moments, strict=True))
        if some_unset and _matches(f"{_END}|{_DELIVERY}", name):
            yield f"Are rows with no {name} still waiting?"
    if time.time_format and not time.declared:
        yield f"Does {time.column.name} hold times? Only the size of its numbers says so."


def _log_questions(table: Table, times: Sequence[samples.Times]) -> Iterator[str]:
    """A log's name does not show that nothing reads it: some are outboxes, or hold secrets."""
    asked_elsewhere = [time.column.name for time in times] + status_columns(table)
    for name in (c.name for c in table.info.columns if c.name not in asked_elsewhere):
        if _matches(_DELIVERY_COLUMN, name):
            yield f"Does {name} show that a row still waits? Spare such rows with `where`."
        if _matches("password|passwd", name):
            yield f"Does your app check new passwords against {name} in old rows?"
    if _matches(r"(^|_)(outbox|inbox|queue|integration_event)s?(_|$)", table.info.name):
        yield "Has every old row been delivered or dealt with? It is named as a queue."


def _is_log_or_history(table: Table) -> bool:
    return _matches(f"{_LOG}|{_HISTORY}", table.info.name)


def protected_content(table: Table) -> str | None:
    """What the table holds, if that is something that age is no reason to delete."""
    name = table.info.name
    if _is_log_or_history(table):
        if _matches(_PROOF, name):
            return "accounts"
        return "configuration" if _matches(_MIGRATIONS, name) else None
    if _matches(_SESSION, name):
        return None
    if _matches(_last_word(_CONFIGURATION), name):
        return "configuration"
    if _matches(_last_word(_ACCOUNTS), name) or _has_column(table, _SECRET_COLUMN):
        return "accounts"
    if _matches(_last_word(r"\w*token"), name) and not _has_column(table, _EXPIRY):
        return "accounts"
    parts = r"(_?(item|line|entr(y|ie)|detail|method))?"
    if _matches(_last_word(f"({_MONEY}){parts}"), name) or _has_column(table, _MONEY_COLUMN):
        return "money"
    return None


def status_columns(table: Table) -> list[str]:
    """The columns that may say whether a row has been dealt with, and are no times."""
    columns = [c for c in table.info.columns if not re.search("date|time", c.type, re.I)]
    return [column.name for column in columns if _matches(_STATUS, column.name)]


def is_predecessor(column: str) -> bool:
    """Whether a key is named as one by which each row refers to the row before it."""
    return _matches(_PREDECESSOR, column)


def _history(table: Table, times: Sequence[samples.Times]) -> Purpose:
    own = _first_match(times, _HISTORY_TIME, _RECORDED)
    purpose = Purpose(
        own or _first_match(times, _CHANGE, _CREATION) or times[0], "It is named as a history."
    )
    if not own:
        purpose.questions.append(
            f"Is {purpose.time.column.name} when the entry was made? It may be copied from the"
            " tracked row."
        )
    if _matches(_last_word("version|revision"), table.info.name) or _has_column(
        table, _CURRENT_COLUMN
    ):
        purpose.questions.append(
            "Is an old row ever the current version? `keep_newest` spares those."
        )
    return purpose


def _session(table: Table, times: Sequence[samples.Times]) -> Purpose:
    reason = "It is named as sessions or a cache."
    if expiry := _first_match(times, _EXPIRY):
        return Purpose(expiry, reason, expires=True)
    used = _first_match(times, _CHANGE)
    if used and _has_column(table, r"^(session_)?(data|payload)$"):
        return Purpose(used, reason)
    time = used or _first_match(times, _CREATION) or times[0]
    return Purpose(
        time, reason, questions=["Are old rows out of use? No column says when they expire."]
    )


def _log(table: Table, times: Sequence[samples.Times]) -> Purpose:
    # Going by the time that a row was dealt with spares those that still wait.
    time = _first_match(times, _END, _DELIVERY, _HISTORY_TIME, _RECORDED, _CHANGE, _CREATION)
    purpose = Purpose(time or times[0], "It is named as a log.")
    if not time and len(times) > 1:
        purpose.questions.append(f"Is {times[0].column.name} when a row was logged?")
    if _has_column(table, _EVENT_STORE_COLUMN):
        purpose.questions.append("Does your app rebuild its state from these events?")
    return purpose


def _other(table: Table, times: Sequence[samples.Times]) -> Purpose:
    if finish := _first_match(times, _END, _DELIVERY):
        column = finish.column.name
        is_work = _matches(_WORK, table.info.name) and _has_column(table, _WORK_COLUMN)
        shows_unfinished = finish.column.nullable or status_columns(table)
        if is_work and shows_unfinished and _matches(_END, column):
            return Purpose(finish, f"It records work, and a row with no {column} stays.")
        return Purpose(finish, questions=[f"Is a row of no more use a year after its {column}?"])
    if expiry := _first_match(times, _EXPIRY):
        question = f"Is a row of no more use once its {expiry.column.name} has passed?"
        return Purpose(expiry, expires=True, questions=[question])
    time = _first_match(times, _RECORDED, _CHANGE, _CREATION) or times[0]
    if _has_column(table, r"^(payload|queue|handler|serialized_event|event_data)$"):
        question = "Has every old row been delivered or dealt with? No time in it says so."
    else:
        question = "May old rows go? Nothing shows a log, a history, a cache or finished work."
    return Purpose(time, questions=[question])


def _first_match(times: Sequence[samples.Times], *patterns: str) -> samples.Times | None:
    """The column that matches the earliest pattern."""
    return next(
        (t for pattern in patterns for t in times if _matches(pattern, t.column.name)), None
    )


def _has_column(table: Table, pattern: str) -> bool:
    return any(_matches(pattern, column.name) for column in table.info.columns)


def _matches(pattern: str, name: str) -> bool:
    return bool(re.search(pattern, samples.snake_case(name)))

"""The state's tables. Their names carry a prefix, so that they can share a database.

Only add to them, and raise `migrations.HEAD` when you do.
"""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy import JSON, BigInteger, Boolean, Column, Float, Index, Integer, Text

metadata = sa.MetaData()


class Instant(sa.TypeDecorator[datetime]):
    """A time, stored in UTC, since SQLite drops an offset without converting."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: object) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: object) -> datetime | None:
        if value is None:
            return None
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


def _table(name: str, *columns: Any) -> sa.Table:
    return sa.Table(f"sweeper_{name}", metadata, *columns)


def _key(*names: str) -> list[Column[str]]:
    return [Column(name, Text, primary_key=True) for name in names]


def _shard_key() -> list[Column[Any]]:
    numbers = [Column(name, Integer, primary_key=True) for name in ("shards", "shard")]
    return [*_key("job"), *numbers]


version = _table(
    "version",
    Column("version_num", sa.String(32)),
    sa.PrimaryKeyConstraint("version_num", name="sweeper_version_pkc"),
)

jobs = _table(
    "jobs",
    *_key("name"),
    Column("kind", Text, nullable=False),
    Column("mode", Text, nullable=False),
    Column("schedule", JSON),
    Column("shards", Integer, nullable=False),
    Column("budget", Float, nullable=False),
    Column("destroys", Boolean, nullable=False),
    Column("since", Instant, nullable=False),
    Column("served", Boolean, nullable=False),
    Column("retired", Boolean, nullable=False),
    Column("filters_by_scope", Boolean),
    Column("filters_by_tenant", Boolean),
    Column("awaited_until", Instant),
    Column("urgent", Boolean),
    Column("after", Text),
    Column("start_delay", Float),
    Column("pause_after", Integer),
    Column("follows", Text),
    Column("hours", JSON),
    Column("once_per_slot", Boolean),
    Column("ownerless", Boolean),
)

workers = _table(
    "workers",
    *_key("id"),
    Column("jobs", JSON, nullable=False),
    Column("started_at", Instant, nullable=False),
    Column("expires_at", Instant, nullable=False),
    Column("settings", JSON, nullable=False, server_default="{}"),
    Column("obeys_legal_holds", Boolean),
)

leases = _table(
    "leases",
    *_shard_key(),
    Column("generation", BigInteger, nullable=False),
    Column("run_id", Text),
    Column("expires_at", Instant, nullable=False),
    Column("destroying", Boolean),
    Column("bound_generation", BigInteger),  # the last whose holder obeys legal holds
)

slots = _table(
    "slots",
    *_shard_key(),
    Column("taken", Instant),
    Column("unfinished", Boolean, nullable=False),
    Column("left_by", Text),
)

health = _table(
    "health",
    *_shard_key(),
    Column("last_success_at", Instant),
    Column("last_completed_at", Instant),
    Column("measured_at", Instant),
    Column("backlog", BigInteger),
    Column("oldest_pending_at", Instant),
    Column("levels", JSON),
    Column("first_completed_at", Instant),
    Column("round_done", Boolean),
)

runs = _table(
    "runs",
    *_key("id"),
    Column("job", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("trigger", Text, nullable=False),
    Column("actor", Text, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("reason", Text),
    Column("more", Boolean, nullable=False),
    Column("plan", Boolean, nullable=False),
    Column("scope", Text),
    Column("tenant", Text),
    Column("shard", Integer, nullable=False),
    Column("shards", Integer, nullable=False),
    Column("slot", Instant),
    Column("requested_at", Instant, nullable=False),
    Column("started_at", Instant),
    Column("finished_at", Instant),
    Column("cancelled_by", Text),
    Column("error_count", Integer, nullable=False),
    Column("report", JSON),
    Column("errors", JSON, nullable=False),
    Column("warnings", JSON, nullable=False),
    Column("notes", JSON, nullable=False),
    Column("idempotency_key", Text),
    Column("root_request_key", Text),
    Column("caused_by", Text),
    Column("parent", Text),
    Column("progress", JSON),
    Index("sweeper_runs_by_parent", "parent"),
    Index("sweeper_runs_by_root", "root_request_key", "id"),
    Index("sweeper_runs_by_key", "job", "idempotency_key", unique=True),
    Index("sweeper_runs_by_job", "job", "id"),
    Index("sweeper_runs_by_outcome", "outcome", "job", "id"),
    Index("sweeper_runs_by_outcome_alone", "outcome", "id"),
)

parents = _table("parents", *_key("run_id"), Column("expires_at", Instant, nullable=False))

references = _table(
    "references",
    *_key("run_id", "reference"),
    Column("actor", Text, nullable=False),
    Column("attached_at", Instant, nullable=False),
)

pauses = _table(
    "pauses",
    *_key("target", "job", "scope"),
    Column("actor", Text, nullable=False),
    Column("reason", Text),
    Column("since", Instant, nullable=False),
    Column("until", Instant),
    Column("run_id", Text),
)

holds = _table(
    "holds",
    *_key("job", "observer", "name"),
    Column("reason", Text, nullable=False),
    Column("expires_at", Instant, nullable=False),
)

unit_failures = _table(
    "setbacks",
    *_key("job", "unit"),
    Column("target", Text),
    Column("tries", Integer, nullable=False),
    Column("unsupported", Boolean, nullable=False),
    Column("error", Text, nullable=False),
    Column("since", Instant, nullable=False),
    Column("tried_at", Instant, nullable=False),
    Column("retry_at", Instant, nullable=False),
    Column("fatal", Boolean, nullable=False),
)

attempts = _table("attempts", *_key("run_id", "unit"), Column("target", Text))

quarantine = _table(
    "quarantine",
    *_key("job", "scope_id", "event_id"),
    Column("tenant_id", Text),
    Column("field", Text, nullable=False),
    Column("rule", Text, nullable=False),
    Column("fingerprint", Text, nullable=False),
    Column("rules", Text, nullable=False),
    Column("since", Instant, nullable=False),
    Column("recheck_at", Instant, nullable=False),
    Column("discarded_by", Text),
)

memos = _table("memos", *_key("job", "topic", "key"), Column("value", JSON, nullable=False))

deliveries = _table(
    "deliveries",
    *_key("id"),
    Column("webhook", Text, nullable=False),
    Column("delivery_id", Text),
    Column("digest", Text),
    Column("verdict", Text, nullable=False),
    Column("reason", Text),
    Column("run_id", Text),
    Column("received_at", Instant, nullable=False),
    Index("sweeper_deliveries_by_run", "run_id"),
    Index("sweeper_deliveries_by_id", "webhook", "delivery_id"),
    Index("sweeper_deliveries_by_digest", "webhook", "digest"),
)

archives = _table(
    "archives",
    *_key("job", "name"),
    Column("month", Text, nullable=False),
    Column("archived_at", Instant, nullable=False),
    Column("run_id", Text, nullable=False),
    Column("store", Text, nullable=False),
    Column("scope_id", Text),
    Column("labels", JSON, nullable=False),
    Column("items", BigInteger, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("sha256", Text, nullable=False),
    Column("verified", Boolean, nullable=False),
    Column("deleted", BigInteger),
    Column("kept", JSON, nullable=False),
    Column("checked", Boolean, nullable=False),
    Column("origin", Text),
    Index("sweeper_archives_by_month", "job", "month"),
    Index("sweeper_archives_by_deleted", "job", "deleted"),
    Index("sweeper_archives_by_run", "run_id"),
    Index("sweeper_archives_by_scope", sa.text("lower(scope_id)")),
    Index("sweeper_archives_by_store", sa.text("lower(store)")),
)

incidents = _table(
    "incidents",
    *_key("id"),
    Column("job", Text, nullable=False),
    Column("topic", Text, nullable=False),
    Column("key", Text, nullable=False),
    Column("open", Boolean),  # true or NULL, so that the unique index binds open ones alone
    Column("message", Text, nullable=False),
    Column("causes", JSON, nullable=False),
    Column("run_id", Text),
    Column("began_at", Instant, nullable=False),
    Column("told_at", Instant, nullable=False),
    Column("ended_at", Instant),
    Column("ending", Text),
    Index("sweeper_incidents_open", "open", "job", "topic", "key", unique=True),
)

notifications = _table(
    "notifications",
    *_key("incident_id"),
    Column("number", Integer, primary_key=True),
    Column("event", Text, nullable=False),
    Column("message", Text, nullable=False),
    Column("at", Instant, nullable=False),
    Column("routed", Boolean, nullable=False),
    Index("sweeper_notifications_by_routed", "routed"),
)

dispatches = _table(
    "dispatches",
    *_key("incident_id"),
    Column("number", Integer, primary_key=True),
    *_key("channel"),
    Column("status", Text, nullable=False),
    Column("tries", Integer, nullable=False),
    Column("error", Text),
    Column("tried_at", Instant),
    Column("due_at", Instant),
    Index("sweeper_dispatches_by_due", "due_at"),
)

approvals = _table(
    "approvals",
    *_key("id"),
    Column("job", Text, nullable=False),
    Column("scope", Text),
    Column("tenant", Text),
    Column("run_id", Text, nullable=False),
    Column("root_request_key", Text),
    Column("plan", Text, nullable=False),
    Column("as_of", Instant, nullable=False),
    Column("cutoff", Instant, nullable=False),
    Column("counts", JSON, nullable=False),
    Column("uncounted", JSON, nullable=False, server_default="[]"),
    Column("units", JSON, nullable=False, server_default="[]"),
    Column("settings", Text, nullable=False),
    Column("digest", Text, nullable=False),
    Column("asked_at", Instant, nullable=False),
    Column("deadline", Instant, nullable=False),
    Column("default", Text),
    Column("status", Text, nullable=False),
    Column("answer", Text),
    Column("decided_by", Text),
    Column("decided_at", Instant),
    Column("channel", Text),
    Column("comment", Text),
    Column("continuation", Text),
    Column("used", JSON, nullable=False),
    Column("ended_at", Instant),
    Column("ending", Text),
    Index("sweeper_approvals_by_status", "status", "job"),
)

answers = _table(
    "answers",
    *_key("id"),
    Column("approval_id", Text, nullable=False),
    Column("job", Text, nullable=False),
    Column("answer", Text, nullable=False),
    Column("actor", Text, nullable=False),
    Column("channel", Text, nullable=False),
    Column("comment", Text),
    Column("digest", Text),
    Column("idempotency_key", Text),
    Column("at", Instant, nullable=False),
    Column("result", Text, nullable=False),
    Column("message", Text, nullable=False),
    Index("sweeper_answers_by_approval", "approval_id"),
    Index("sweeper_answers_by_key", "job", "idempotency_key"),
)

streaks = _table("streaks", *_shard_key(), Column("length", Integer, nullable=False))

legal_holds = _table(
    "legal_holds",
    *_key("id"),
    Column("tenant_id", Text),
    Column("scope_id", Text),
    Column("related", JSON, nullable=False),
    Column("reason", Text, nullable=False),
    Column("placed_by", Text, nullable=False),
    Column("placed_at", Instant, nullable=False),
    Column("released_by", Text),
    Column("released_at", Instant),
    Column("release_reason", Text),
)

audit = _table(
    "audit",
    *_key("run_id", "day", "table", "action", "tenant_id", "scope_id"),
    Column("exact", Boolean, primary_key=True),
    Column("job", Text, nullable=False),
    Column("rows", BigInteger, nullable=False),
    Index("sweeper_audit_by_tenant", sa.text("lower(tenant_id)"), "run_id"),
)

open_batches = _table(
    "open_batches",
    *_key("id"),
    Column("run_id", Text, nullable=False),
    Column("job", Text, nullable=False),
    Column("day", Text, nullable=False),
    Column("bounds", JSON, nullable=False),
)

tasks = _table(
    "tasks",
    *_key("id"),
    Column("job", Text, nullable=False),
    Column("actor", Text, nullable=False),
    Column("reference", Text),
    Column("requested_at", Instant, nullable=False),
    Column("status", Text, nullable=False),
    Column("reason", Text),
    Column("finished_at", Instant),
    Column("run_id", Text),
    Column("receipt", JSON, nullable=False),
    Column("owners", JSON, nullable=False),
    Column("private", Text),
    Index("sweeper_tasks_by_job", "job", "finished_at"),
)

actions = _table(
    "actions",
    *_key("id"),
    Column("at", Instant, nullable=False),
    *(Column(name, Text, nullable=False) for name in ("actor", "interface", "what")),
    *(Column(name, Text) for name in ("job", "run_id", "key")),
    Index("sweeper_actions_by_key", "key", unique=True),
    Index("sweeper_actions_by_job", "job", "id"),
)

"""The tables in each store that the built-in kinds work on."""

from sweeper import TableSpec

OUTBOX = TableSpec(
    "outbox",
    required=("id",),
    optional=(
        "type",
        "schema_version",
        "occurred_at",
        "tenant_id",
        "scope_id",
        "actor",
        "entity_type",
        "entity_id",
        "pii_class",
        "payload",
        "drained_at",
        "subject_id",
        "authorization",
        "impersonation",
        "operation",
        "version",
        "caused_by",
        "invocation_id",
    ),
)

SCHEDULE_STATE = TableSpec(
    "schedule_state",
    required=("schedule_op",),
    optional=("last_run_at", "last_status", "scope_id"),
    added_later=("kind",),
)

SNAPSHOT_TABLES = (
    TableSpec(
        "machine_snapshots",
        required=("run_id", "status", "updated_at"),
        optional=("machine_key", "scope_id"),
    ),
    TableSpec("standing", required=("run",), optional=("scope_id",)),
    TableSpec("run_machines", required=("key",), optional=("scope_id",)),
    TableSpec("hook_log", required=("id", "at"), optional=("scope_id",)),
)

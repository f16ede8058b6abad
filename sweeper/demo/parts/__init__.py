"""The demo's jobs, each with the sample data that it works on."""

from sweeper.demo.parts import cleanup, events, hooks, migrations

# Seeded in this order. Forks copy what the parts before them put in a store.
PARTS = (
    hooks.Provisioning,
    events.Events,
    migrations.OldScheduleTables,
    hooks.Schedules,
    hooks.Connectors,
    migrations.Release,
    cleanup.Exports,
    cleanup.Files,
    cleanup.Snapshots,
    cleanup.Reaping,
)

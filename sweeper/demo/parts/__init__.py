"""The demo's jobs, each with the sample data that it works on."""

from sweeper.demo.parts import cleanup, console, events, hooks, migrations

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
# These wait for a person, so only a demo that keeps running has them.
WAITING_PARTS = (console.Tickets, console.Users)

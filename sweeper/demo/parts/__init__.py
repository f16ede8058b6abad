"""One module for each job in the demo."""

from sweeper.demo.parts import (
    connectors,
    events,
    exports,
    files,
    migrations,
    operations,
    provisioning,
    reaping,
    schedules,
    snapshots,
)

# Seeded in this order. The last two copy what the others put in a store.
PARTS = (
    provisioning.part,
    events.part,
    schedules.part,
    operations.part,
    connectors.part,
    migrations.part,
    exports.part,
    files.part,
    snapshots.part,
    reaping.part,
)

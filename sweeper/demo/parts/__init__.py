"""One module for each job in the demo."""

from sweeper.demo.parts import events, exports, files, provisioning, schedules, snapshots

# Seeded in this order. Forks come last, since they copy what the others put in a store.
PARTS = (provisioning.part, events.part, schedules.part, exports.part, files.part, snapshots.part)

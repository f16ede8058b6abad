"""Records a pass's batches in the audit."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC

from sweeper.engine.lease import LeaseKeeper
from sweeper.errors import PassFailed
from sweeper.fleet.stores import Fleet
from sweeper.ids import ulid
from sweeper.state import audit
from sweeper.state.audit import Line, OpenBatch


@dataclass
class Changes:
    """What a batch changed. Until its owner says otherwise, the most that it could have."""

    bounds: Counter[Line]
    exact: Counter[Line] = field(default_factory=Counter)


class AuditTrail:
    """One pass's part of the audit record."""

    def __init__(self, keeper: LeaseKeeper, fleet: Fleet) -> None:
        self._keeper = keeper
        self._fleet = fleet
        self._totals: dict[tuple[str, bool], Counter[Line]] = {}  # by day, and whether exact
        self._tenants: dict[str, str | None] = {}  # by scope
        self._lock = threading.Lock()

    @contextmanager
    def batch(self, most: Counter[Line]) -> Iterator[Changes]:
        """Record a batch that changes at most these items. Enter it outside any transaction.

        `legal-hold add` waits for the block to end. So read the holds again inside it.
        """
        changes, lease = Changes(most), self._keeper.lease
        bounds = list(self._with_tenants(most).items())
        with self._keeper.write() as tx:
            day = tx.now.astimezone(UTC).date().isoformat()
            audit.begin(tx, batch := OpenBatch(ulid(), lease.run_id, lease.job, day, bounds))
        try:
            yield changes
        except BaseException:
            with suppress(PassFailed):  # it then stays open, which is still true
                self._end(batch, changes)
            raise
        self._end(batch, changes)

    def _end(self, batch: OpenBatch, changes: Changes) -> None:
        parts = {True: self._with_tenants(changes.exact), False: self._with_tenants(changes.bounds)}
        with self._lock:
            for exact, lines in parts.items():
                so_far = self._totals.setdefault((batch.day, exact), Counter())
                lines.update({line: so_far[line] for line in lines})
            with self._keeper.write() as tx:
                audit.end(tx, batch, exact=parts[True], bounds=parts[False])
            for exact, lines in parts.items():
                dict.update(self._totals[batch.day, exact], lines)

    def _with_tenants(self, lines: Counter[Line]) -> Counter[Line]:
        """The lines that count anything, each scope's with its tenant from the directory."""
        unknown = {line.scope_id for line in lines if line.scope_id and not line.tenant_id}
        if self._fleet.settings and (new := list(unknown - self._tenants.keys())):
            directory = self._fleet.directory
            found = directory.select(
                directory.scopes.text_among("scope_id", new), excluded_too=True
            )
            self._tenants |= dict.fromkeys(new) | {scope.id: scope.tenant_id for scope in found}
        completed: Counter[Line] = Counter()
        for line, count in (+lines).items():
            if line.scope_id and not line.tenant_id:
                line = line._replace(tenant_id=self._tenants.get(line.scope_id))
            completed[line] += count
        return completed

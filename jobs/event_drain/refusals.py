"""The quarantine as one pass sees it: what to skip, what to check again, what to report."""

import hashlib
import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import timedelta

from sweeper import Pass, Quarantined, Refusal, Unit

from .payloads import Refused
from .schemas.checker import COSTLY_RULES
from .settings import Drained, Skipped

RECHECK_AFTER = timedelta(hours=1)
_LISTED = 50
_REJECTED = "was rejected by the sink with "
_OF_LINE = "line:"  # begins a fingerprint of an event as it was sent, and not of its row

Encode = Callable[[], bytes]


class Refusals:
    """The job's quarantine entries by scope, read once and kept up to date through the pass."""

    def __init__(self, sweep: Pass, report: Drained, rules: object) -> None:
        self._sweep = sweep
        self._report = report
        self._rules = _digest(rules)
        index = sweep.quarantine.index(self._rules, (*COSTLY_RULES, _REJECTED))
        self._scopes = defaultdict(Quarantined, index)
        self.sent_again: dict[
            bytes, tuple[str, str]
        ] = {}  # rejected lines, with their scope and id
        self._explained: set[tuple[str, str]] = set()
        self._by_apps: dict[str, Skipped] = {}

    def of(self, scope_id: str) -> Quarantined | None:
        return self._scopes.get(scope_id)

    def stays_discarded(self, unit: Unit, event_id: str, row: object, encode: Encode) -> bool:
        """Whether a row was discarded and is unchanged. Ids get reused, so a changed one is new."""
        discarded = self._scopes[unit.id].discarded
        if event_id in discarded and not _unchanged(discarded[event_id], row, encode):
            self.release(unit.id, [event_id])
        return event_id in discarded

    def recheck(self, unit: Unit, event_id: str, row: object, encode: Encode) -> bytes:
        """Encode a row that may be in quarantine, and release it if it has become valid.

        One that the sink rejected stays in quarantine until the sink has taken it.
        """
        entries = self._scopes[unit.id]
        if event_id not in entries.all:
            return encode()
        fingerprint, rule = entries.costly.get(event_id, ("", ""))
        rejected = rule.startswith(_REJECTED)
        if self.stays_discarded(unit, event_id, row, encode):
            raise Refused("event", rule if rejected else "was discarded")
        # Thousands of these, at a second each, would crowd out new events every hour.
        if fingerprint and _unchanged(fingerprint, row, encode):
            raise Refused("event" if rejected else "payload", rule)
        line = encode()
        if rejected:
            self.sent_again[line] = unit.id, event_id
        else:
            self.release(unit.id, [event_id])
        return line

    def release_taken(self, lines: Iterable[bytes]) -> None:
        """Release those of the lines that the sink had rejected before."""
        for scope_id, event_id in filter(None, map(self.sent_again.get, lines)):
            self.release(scope_id, [event_id])

    def reject(self, unit: Unit, event_id: str, line: bytes, status: str) -> Refusal:
        """Like `refuse`, for an event that the sink rejected. Its row is no longer at hand."""
        entry = self.refuse(unit, event_id, line, Refused("event", _REJECTED + status))
        entry.fingerprint = _OF_LINE + entry.fingerprint
        return entry

    def refuse(self, unit: Unit, event_id: str, row: object, why: Refused) -> Refusal:
        """Count an event as refused, and return its entry for the caller to store."""
        with self._sweep.lock:
            entries = self._scopes[unit.id]
        if event_id not in entries.all:
            self._report.add("refused")
        if self._sweep.plan and (why.field, why.rule) not in self._explained:
            self._explained.add((why.field, why.rule))  # a plan leaves no quarantine to look in
            self._sweep.note(f"would refuse {event_id}, for one: {why.field} {why.rule}")
        entries.tenant_id = unit.tenant_id
        entries.all.add(event_id)
        entries.met.add(event_id)
        now = self._sweep.now()
        return Refusal(
            scope_id=unit.id,
            event_id=event_id,
            tenant_id=unit.tenant_id,
            field=why.field,
            rule=why.rule,
            fingerprint=_digest(row),
            rules=self._rules,
            since=now,
            recheck_at=now + RECHECK_AFTER,
        )

    def skipped_by_app(self, unit: Unit, count: int, event_ids: set[str]) -> None:
        """Note what an app skips. Each read starts at the front, so it replaces the one before."""
        self._by_apps.pop(unit.id, None)
        if count:
            self._by_apps[unit.id] = Skipped(count=count, event_ids=list(event_ids))
            with self._sweep.lock:
                self._scopes[unit.id].tenant_id = unit.tenant_id

    def count_pending(self, scope: Unit) -> int:
        """How many of the events that this pass met are refused, by us or by the scope's app."""
        entries = self.of(scope.id) or Quarantined()
        return self._skipped(scope, entries.met - entries.discarded.keys()).count

    def release(self, scope_id: str, event_ids: Iterable[str]) -> None:
        entries, gone = self._scopes[scope_id], set(event_ids)
        self._sweep.quarantine.remove([(scope_id, event) for event in gone])
        entries.all -= gone
        for event in gone:
            entries.discarded.pop(event, None)

    def release_vanished(self, unread: set[str]) -> None:
        """Remove the entries whose rows are gone, except in scopes not read to their end."""
        for unit, entries in self._units():
            if unit.id not in unread:
                self.release(unit.id, entries.all - entries.met)

    def summarise(self) -> None:
        in_force = [
            (unit, entries.all - entries.discarded.keys()) for unit, entries in self._units()
        ]
        self._report.quarantined = sum(len(events) for _, events in in_force)
        self._report.skipped = [
            self._skipped(unit, events)
            for unit, events in in_force
            if events or unit.id in self._by_apps
        ]

    def _skipped(self, unit: Unit, ours: set[str]) -> Skipped:
        theirs = self._by_apps.get(unit.id, Skipped())
        return Skipped(
            tenant_id=unit.tenant_id,
            scope_id=unit.scope_id,
            count=theirs.count + len(ours.difference(theirs.event_ids)),
            event_ids=heapq.nsmallest(_LISTED, ours.union(theirs.event_ids)),
        )

    def _units(self) -> list[tuple[Unit, Quarantined]]:
        units = (
            (Unit(id=scope, scope_id=scope or None, tenant_id=entries.tenant_id), entries)
            for scope, entries in sorted(self._scopes.items())
        )
        return [(unit, entries) for unit, entries in units if self._sweep.selects(unit)]


def _unchanged(fingerprint: str, row: object, encode: Encode) -> bool:
    if not fingerprint.startswith(_OF_LINE):
        return fingerprint == _digest(row)
    try:
        return fingerprint == _OF_LINE + _digest(encode())
    except Refused:
        return False


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]

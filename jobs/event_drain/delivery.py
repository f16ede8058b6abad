"""Gets events into a sink, and tells an event that it rejects from a sink that rejects all.

A rejected batch is halved until single events are left. Such an event is only a suspect until the
receiver has taken another and then rejects it again, which shows that the fault is the event's.
A sink that keeps order gets no event out of its turn: neither a later one nor a suspect again.
"""

from collections import deque
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from sweeper import Lines, Pass, PassFailed, Rejection, Store, as_text

from .queries import Position

# How many suspects in a row call for a test of the receiver. Each test that passes doubles it.
_PATIENCE = 8
_MOST_PATIENCE = 512
# For a sink that keeps order, which cannot be tested with a later event.
_PATIENCE_IN_ORDER = 128
# How much is read ahead in search of an event that the receiver takes, if it has taken none.
_LOOK_AHEAD = 32 << 20


class Origin(Protocol):
    """Where events came from, such as an `Outbox`."""

    store: Store

    def affected(self, keys: Sequence[Position]) -> Lines:
        """For the audit, the most that `acknowledge` could delete."""

    def acknowledge(self, keys: Sequence[Position]) -> int:
        """Record that the sink has these events. Returns how many are no longer pending."""

    def reject(self, events: Sequence["RejectedEvent"]) -> None:
        """Record that the sink rejects these events for good."""


@dataclass
class Batch:
    """The events of one `send`, in three lists of one length."""

    lines: list[bytes] = field(default_factory=list)
    origins: list[Origin] = field(default_factory=list)
    keys: list[Position] = field(default_factory=list)
    size: int = 0

    def only(self, positions: Sequence[int]) -> "Batch":
        if len(positions) == len(self.lines):
            return self
        lines = [self.lines[n] for n in positions]
        origins, keys = [self.origins[n] for n in positions], [self.keys[n] for n in positions]
        return Batch(lines, origins, keys, sum(map(len, lines)))


@dataclass
class RejectedEvent:
    """One event that the receiver rejected when it was sent alone."""

    origin: Origin
    key: Position
    line: bytes
    status: str

    def as_batch(self) -> Batch:
        return Batch([self.line], [self.origin], [self.key], len(self.line))


@dataclass
class Outcome:
    """The events whose fate is known. All others stay pending."""

    taken: list[Batch] = field(default_factory=list)
    rejected: list[RejectedEvent] = field(default_factory=list)


class Delivery:
    """Sends the batches of one pass in order, from one thread."""

    def __init__(
        self,
        sweep: Pass,
        send: Callable[[Batch], Iterator[Sequence[int] | Rejection]],
        rejected_before: Container[bytes],
        *,
        in_order: bool,
    ) -> None:
        self._in_order = in_order
        self._sweep = sweep
        self._send = send
        self._rejected_before = rejected_before
        self._queue: deque[Batch] = deque()
        self._suspects: list[RejectedEvent] = []
        self._patience = _PATIENCE_IN_ORDER if in_order else _PATIENCE
        self._last_taken: Batch | None = None
        self._outcome = Outcome()

    def deliver(self, batch: Batch, *, last: bool) -> None:
        """Send the batch, or keep it until more has been read. Raises `PassFailed` in an outage."""
        if batch.lines:
            self._queue.append(batch)
        while self._queue:
            if len(self._suspects) >= self._patience:
                held = sum(each.size for each in self._queue)
                if not (self._in_order or self._last_taken or last or held >= _LOOK_AHEAD):
                    return
                self._test_receiver()
            else:
                self._send_next()
            if self._queue and self._outcome.rejected:
                self._sweep.checkpoint()  # a search may be long, and the next pass goes on with it
            elif self._queue:
                self._sweep.check_cancelled()
        if last and self._suspects:
            self._test_receiver()

    def take_outcome(self) -> Outcome:
        """What has been settled since the last call."""
        outcome, self._outcome = self._outcome, Outcome()
        return outcome

    def _send_next(self) -> None:
        batch = self._queue.popleft()
        halves: list[Batch] = []
        doubted = 0  # the suspects that came before something was taken
        for answer in self._send(batch):
            if not isinstance(answer, Rejection):
                self._outcome.taken.append(batch.only(answer))
                self._last_taken, doubted = batch.only([answer[-1]]), len(self._suspects)
            elif half := len(answer.positions) // 2:
                halves += map(batch.only, (answer.positions[:half], answer.positions[half:]))
            else:
                self._suspect(batch, answer)
        self._queue.extendleft(reversed(halves))
        self._settle(doubted)

    def _suspect(self, batch: Batch, rejection: Rejection) -> None:
        [n] = rejection.positions
        event = RejectedEvent(batch.origins[n], batch.keys[n], batch.lines[n], rejection.status)
        # One that was rejected before only stays in quarantine, which needs no proof.
        if rejection.certain or event.line in self._rejected_before:
            self._outcome.rejected.append(event)
        else:
            self._suspects.append(event)

    def _settle(self, count: int) -> None:
        """Send the first suspects once more, since an outage may just have ended."""
        for event in self._suspects[:count]:
            self._sweep.check_cancelled()
            if not self._in_order and self._takes(batch := event.as_batch()):
                self._outcome.taken.append(batch)
            else:
                self._outcome.rejected.append(event)
        del self._suspects[:count]

    def _takes(self, one: Batch) -> bool:
        [answer] = self._send(one)
        return not isinstance(answer, Rejection)

    def _test_receiver(self) -> None:
        """Raise unless the receiver takes some probe. A waiting one is sent again in its turn."""
        for probe in self._probes():
            self._sweep.check_cancelled()
            if self._takes(probe):
                self._last_taken = probe
                self._patience = min(2 * self._patience, _MOST_PATIENCE)
                self._settle(len(self._suspects))
                return
        first = self._suspects[0]
        raise PassFailed(
            f"the sink rejected the event {as_text(first.key[0])} with {first.status} and has taken"
            " none since, so it may be rejecting everything; the events stay pending, and bad ones"
            " are quarantined once it takes another"
        )

    def _probes(self) -> Iterator[Batch]:
        """The last event taken, then the 1st, 2nd, 4th, 8th... waiting event, and the newest."""
        if self._last_taken:
            yield self._last_taken
        if self._in_order:
            return
        waiting = [(batch, n) for batch in self._queue for n in range(len(batch.lines))]
        for number, (batch, n) in enumerate(waiting, 1):
            if number.bit_count() == 1 or number == len(waiting):
                yield batch.only([n])

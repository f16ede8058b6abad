"""Keeps a pass's lease alive, and writes to the state only while it is."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from sweeper.state import jobs, leases
from sweeper.state.database import State, StateDown, Tx
from sweeper.state.leases import Lease, LeaseLost

# So a lease survives a few renewals that fail.
_RENEWALS_PER_TERM = 5


class LeaseKeeper:
    """Renews one lease, and opens the transactions that depend on it."""

    def __init__(self, state: State, lease: Lease) -> None:
        self.state = state
        self.lease = lease
        self._term = state.settings.lease.total_seconds()
        self._renewed = time.monotonic()

    def kept(self) -> AbstractContextManager[None]:
        """Renew the lease in the background while the block runs."""
        return renewing(self.state, self._renew)

    @contextmanager
    def write(self, *, with_job: bool = False) -> Iterator[Tx]:
        """A transaction that commits only if the lease is still live."""
        with self.state.write() as tx:
            if with_job:  # its lock comes first, as it does in a claim
                jobs.lock(tx, self.lease.job)
            leases.confirm(tx, self.lease)
            yield tx

    @property
    def lapsed(self) -> bool:
        """Whether the lease must have run out, even though the state cannot be asked."""
        return time.monotonic() > self.ends

    @property
    def ends(self) -> float:
        """When the lease runs out unless it is renewed, on the monotonic clock."""
        return self._renewed + self._term

    def _renew(self) -> None:
        asked = time.monotonic()
        with self.state.renewal() as tx:
            leases.renew(tx, self.lease, self.state.settings.lease)
        self._renewed = asked


@contextmanager
def renewing(state: State, renew: Callable[[], None]) -> Iterator[None]:
    """Call `renew` several times in each term of a lease, for as long as the block runs."""
    over = threading.Event()

    def keep() -> None:
        with suppress(LeaseLost):  # the pass finds that out for itself, at its next check
            while not over.wait(state.settings.lease.total_seconds() / _RENEWALS_PER_TERM):
                with suppress(StateDown):
                    renew()

    keeper = threading.Thread(target=keep, daemon=True)
    keeper.start()
    try:
        yield
    finally:
        over.set()
        keeper.join()

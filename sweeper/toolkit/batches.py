"""Changes one unit's items in paced batches, each of which is drawn from the guard."""

import itertools
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

from sweeper.config.jobs import DestructiveSettings
from sweeper.engine.audit import Changes, Lines
from sweeper.engine.context import Pass
from sweeper.engine.legal_holds import accounted_for
from sweeper.errors import PassFailed, SweeperError, TimedOut
from sweeper.fleet.units import Unit
from sweeper.state.audit import Line
from sweeper.toolkit.accounting import line_of

K = TypeVar("K")
Errors = tuple[type[Exception], ...]

_DEFAULT_PAUSE = DestructiveSettings().batch_pause
# The most items in a batch, and the fewest seconds after one, while the pass is slowed.
_SLOW_BATCH, _SLOW_PAUSE = 100, 0.25

_is_unguarded = ContextVar("is_unguarded", default=False)
# Whose data the batch under way has, for the batches inside it.
_owner: ContextVar[Unit | None] = ContextVar("owner", default=None)

NOBODY = Unit(id="nobody")  # the owner of what is no tenant's data, such as free pages


@contextmanager
def unguarded(
    sweep: Pass, reason: str, owner: Unit | None = None, *, obeys_holds: bool = False
) -> Iterator[None]:
    """Destroy `owner`'s data, which the guard has not counted. `reason` says why that is safe.

    Every such delete is inside one of these blocks, so that a search finds them all. Legal holds
    still bind it: a held owner is left alone, and with no owner any hold ends the pass. A block
    that `obeys_holds` needs no owner, since it leaves out held data itself.
    """
    if sweep.plan:
        raise PassFailed(f"a plan tried to make a change, on the ground that {reason}")
    sweep.confirm()
    owner = owner or _owner.get()
    with _setting(_is_unguarded, True), _destroying(sweep, owner, Counter()):
        if obeys_holds:
            sweep.stopping.refresh_legal_holds()
        elif owner is not NOBODY:
            sweep.legal_holds.require_free(owner)
        yield


@contextmanager
def _destroying(sweep: Pass, owner: Unit | None, most: Lines) -> Iterator[Changes]:
    """An open batch in the audit, unless the data is nobody's."""
    with _setting(_owner, owner), accounted_for():
        if owner is NOBODY:
            yield Changes(most, store_most=lambda _: None)
            return
        with sweep.audit.batch(most) as changes:
            yield changes


@contextmanager
def _setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


class Batches(ABC, Generic[K]):
    """The items that a change would touch in one unit, each known by a key of type `K`."""

    what: str  # the name of their `Tally`, such as "rows"
    size: int  # the most keys in one batch
    per_pause = 1  # how many batches come between two pauses
    isolated: Errors = ()  # the errors that are one item's alone
    action = "deleted"  # in the audit
    # Whether `prepare` leaves out what is under a legal hold. If not, the unit must be one owner's.
    obeys_holds = False

    @abstractmethod
    def page(self, after: Any, size: int) -> tuple[Sequence[K], Any]:
        """The next keys, and the `after` of the page that follows. That is None at the end."""

    def prepare(self, keys: Sequence[K]) -> Sequence[K]:
        """Those of a page's keys that may still be changed."""
        return keys

    @abstractmethod
    def change(self, keys: Sequence[K]) -> int:
        """Change these items, and return how many were."""

    @abstractmethod
    def count_unchanged(self, keys: Sequence[K]) -> int:
        """After an error, how many of these items are as they were."""

    @abstractmethod
    def report_failure(self, key: K, error: Exception) -> None:
        """Record one of the `isolated` errors."""

    def line(self, unit: Unit | None) -> Line:
        """How the audit names the unit's items."""
        return line_of(unit, self.what, self.action)

    def affected(self, unit: Unit | None, keys: Sequence[K]) -> Lines:
        """For the audit, the most that changing these keys could change, by table and owner."""
        return Counter({self.line(unit): len(keys)})

    def settle(
        self, changes: Changes, unit: Unit | None, keys: Sequence[K], changed: int | None
    ) -> None:
        """Record a batch, unless `change` has. After an error, `changed` is None."""
        is_known = changed is not None and not changes.in_doubt
        changes.record(Counter({self.line(unit): changed or 0}))
        if not is_known:
            unsure = len(keys) - (changed or 0)
            if not changes.in_doubt:
                with suppress(SweeperError):
                    unsure -= self.count_unchanged(keys)
            changes.record(Counter({self.line(unit): unsure}), exact=False)


class OneByOne(Batches[K]):
    """Items that are each a batch, such as files. The job's `batch` of them come between pauses."""

    size = 1

    def __init__(
        self,
        sweep: Pass,
        what: str,
        items: Iterable[K],
        change: Callable[[K], bool],
        is_unchanged: Callable[[K], bool],
        on_failure: Callable[[K, Exception], None] | None = None,
    ) -> None:
        """With `on_failure` an item fails alone. Without, its unit fails."""
        self.what, self.per_pause = what, sweep.job.settings.batch
        self.isolated = (SweeperError, OSError) if on_failure else ()
        self._items = iter(items)
        self._change, self._is_unchanged, self._on_failure = change, is_unchanged, on_failure

    def page(self, after: Any, size: int) -> tuple[Sequence[K], Any]:
        keys = after or list(itertools.islice(self._items, 1))
        return keys, list(itertools.islice(self._items, 1)) or None

    def change(self, keys: Sequence[K]) -> int:
        return sum(map(self._change, keys))

    def count_unchanged(self, keys: Sequence[K]) -> int:
        return sum(map(self._is_unchanged, keys))

    def report_failure(self, key: K, error: Exception) -> None:
        assert self._on_failure
        self._on_failure(key, error)


def in_batches(sweep: Pass, unit: Unit | None, batches: Batches[K]) -> Iterator[int]:
    """Change the items, yielding how many each batch changed. A plan changes none.

    A batch that times out is tried again at half the size, and later ones grow back.
    """
    is_guarded = not _is_unguarded.get()
    what = batches.what if is_guarded else None
    if is_guarded and unit and not sweep.guard.covers(unit):
        return
    if sweep.plan and not batches.obeys_holds:
        sweep.legal_holds.require_free(unit)
    size, after, failed = batches.size, None, False
    for number in itertools.count():
        if sweep.plan or (is_guarded and not sweep.guard.left(batches.what)):
            return
        if number and number % batches.per_pause == 0:
            _pause(sweep)
        if number:  # items that always fail must not use up every pass's budget
            sweep.stopping.check(budget=not failed)
        size = min(size, _SLOW_BATCH) if sweep.slowed else size

        try:
            keys, following = batches.page(after, size)
            done = _run_batch(sweep, unit, batches, keys, what) if keys else None
        except TimedOut:
            if size == 1:
                raise
            size //= 2
            sweep.note(f"batches on {batches} were made smaller after a timeout")
            continue

        if done is None:
            return
        changed, failed = done
        if is_guarded:
            sweep.progress.add(changed)
        yield changed
        if following is None:
            return
        after, size = following, min(batches.size, size + size // 4 + 1)


def isolate(
    keys: Sequence[K],
    change: Callable[[Sequence[K]], int],
    errors: Errors,
    on_failure: Callable[[K, Exception], None],
) -> int:
    """Call `change`. On one of `errors`, halve the keys until the ones at fault are alone."""
    try:
        return change(keys)
    except PassFailed:
        raise
    except errors as error:
        if len(keys) == 1:
            on_failure(keys[0], error)
            return 0
    halves = keys[: len(keys) // 2], keys[len(keys) // 2 :]
    return sum(isolate(half, change, errors, on_failure) for half in halves)


def _run_batch(
    sweep: Pass, unit: Unit | None, batches: Batches[K], page: Sequence[K], what: str | None
) -> tuple[int, bool] | None:
    """Change what may be changed of a page, and audit it. None if no more batches may follow."""
    outer = _owner.get()
    owner = NOBODY if outer is NOBODY else unit or outer
    with _destroying(sweep, owner, batches.affected(owner, page)) as changes:
        if not sweep.may_destroy() or (owner and sweep.spares(owner)):
            return None
        if not (batches.obeys_holds or owner is NOBODY):
            sweep.legal_holds.require_free(owner)
        keys = batches.prepare(page)
        allowed = sweep.guard.take(what, len(keys)) if what else len(keys)
        if keys and not allowed:
            return None

        keys, changed, failed = keys[:allowed], 0, True
        try:
            changed, failed = _change(sweep, batches, keys, what)
        finally:
            if keys and not changes.has_recorded(batches.line(owner)):
                batches.settle(changes, owner, keys, None if failed else changed)
    return changed, failed


def _change(
    sweep: Pass, batches: Batches[K], keys: Sequence[K], what: str | None
) -> tuple[int, bool]:
    """How many items were changed, and whether all failed. The guard gets back the others."""
    failures: list[K] = []

    def on_failure(key: K, error: Exception) -> None:
        failures.append(key)
        batches.report_failure(key, error)
        sweep.stopping.check(budget=len(keys) > 1)

    changed = None
    try:
        changed = isolate(keys, batches.change, batches.isolated, on_failure) if keys else 0
    finally:
        if what and (changed is None or failures):  # some may have gone before the error
            with suppress(SweeperError):
                sweep.guard.give_back(what, min(len(keys), batches.count_unchanged(keys)))
        elif what:
            sweep.guard.give_back(what, len(keys) - (changed or 0))
    return changed, bool(failures) and not changed


def _pause(sweep: Pass) -> None:
    """Short batches alone do not let SQLite's other writers in."""
    seconds = getattr(sweep.job.settings, "batch_pause", _DEFAULT_PAUSE).total_seconds()
    sweep.sleep(max(seconds, _SLOW_PAUSE) if sweep.slowed else seconds)

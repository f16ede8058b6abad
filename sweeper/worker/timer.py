"""APScheduler, as the worker's timer. It says when to look; the state says what is due."""

import logging
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger

# Between slots there may be a hold that has ended, a lease that is free, or a pass to follow up.
LOOK_EVERY = timedelta(seconds=1)
_MOST_THREADS = 256  # each is made only when none is idle, and a task needs at most one

NextSlot = Callable[[datetime], datetime | None]


class SlotTrigger(BaseTrigger):  # type: ignore[misc]
    """Fires at each slot, and at least once a second."""

    def __init__(self, next_slot: NextSlot) -> None:
        self._next_slot = next_slot

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        if previous_fire_time is None:
            return now
        return min(filter(None, [now + LOOK_EVERY, self._next_slot(now)]))


class Timer:
    """Calls each task once a second. A task must not call the timer, or `stop` could deadlock."""

    def __init__(self) -> None:
        # It warns whenever a task is still at work when it is next due, which is usual.
        logging.getLogger("apscheduler").setLevel(logging.ERROR)
        self._scheduler = BackgroundScheduler(
            timezone=UTC,
            executors={"default": ThreadPoolExecutor(_MOST_THREADS)},
            job_defaults={"coalesce": True, "misfire_grace_time": None, "max_instances": 1},
        )

    def set(self, name: str, task: Callable[[], None], also: NextSlot = lambda now: None) -> None:
        """Add or replace a task, which is first called at once."""
        self._scheduler.add_job(task, SlotTrigger(also), id=name, replace_existing=True)

    def remove(self, name: str) -> None:
        self._scheduler.remove_job(name)

    def start(self) -> None:
        self._scheduler.start()

    def stop(self) -> None:
        self._scheduler.shutdown(wait=True)

    def follow_clock(self) -> None:
        """Call this often. APScheduler waits for a time of day, which a step back puts far off."""
        for task in self._scheduler.get_jobs():
            if task.next_run_time > (now := datetime.now(UTC)) + LOOK_EVERY:
                task.modify(next_run_time=now)

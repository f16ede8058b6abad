"""The APScheduler trigger. It only says when to check; the state says whether a pass is due."""

from collections.abc import Callable
from datetime import datetime, timedelta

from apscheduler.triggers.base import BaseTrigger

from sweeper.config.schedule import Schedule

# Between slots there may be a hold that has ended, a lease that is free, or a pass to follow up.
LOOK_EVERY = timedelta(seconds=1)


class SlotTrigger(BaseTrigger):  # type: ignore[misc]
    """Fires at each slot by the state's clock, and at least once a second."""

    def __init__(self, schedule: Schedule | None, skew: Callable[[], timedelta]) -> None:
        self._schedule = schedule
        self._skew = skew

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        if previous_fire_time is None:
            return now
        if self._schedule is None:
            return now + LOOK_EVERY
        skew = self._skew()
        return min(now + LOOK_EVERY, self._schedule.after(now + skew) - skew)

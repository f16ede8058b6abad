"""Chooses the jobs to look at, so that an idle worker's reads do not grow with their number."""

import math
import time
from collections.abc import Collection, Mapping
from datetime import datetime

from sweeper.config.schedule import Schedule
from sweeper.engine.job import Job
from sweeper.state import pending
from sweeper.state.database import Tx

# With no slot, request or follow-up, a job is looked at in case a hold or a lease has ended.
_LOOKS_A_SECOND = 20
_LONGEST_GAP = 10  # seconds; within the shelf life of a measured hold
_SHORTEST_GAP = 0.8  # a little under the timer's period, so that no tick is missed


class Agenda:
    """One config's jobs, with when each was last looked at."""

    def __init__(self, jobs: Mapping[str, Job]) -> None:
        self.jobs = jobs
        self._schedules = {name: job.settings.schedule for name, job in jobs.items()}
        self._gap = min(max(len(jobs) / _LOOKS_A_SECOND, _SHORTEST_GAP), _LONGEST_GAP)
        self._looked: dict[str, tuple[float, datetime | None]] = {}  # with the next slot then
        self._slots: dict[Schedule, tuple[datetime, datetime]] = {}

    def next_slot(self, moment: datetime) -> datetime | None:
        """The first slot of any job after `moment`."""
        schedules = filter(None, self._schedules.values())
        return min((self._after(schedule, moment) for schedule in schedules), default=None)

    def take(self, tx: Tx, waiting: Collection[str]) -> list[Job]:
        """The jobs to look at now. Those `waiting` for a place are known to have work."""
        urgent = pending.jobs(tx).difference(waiting)
        now, chosen = time.monotonic(), []
        for name, schedule in self._schedules.items():
            looked_at, known_slot = self._looked.get(name, (-math.inf, None))
            slot = self._after(schedule, tx.now) if schedule else None
            gap = _SHORTEST_GAP if name in urgent else self._gap
            if now - looked_at >= gap or (slot != known_slot and name not in waiting):
                self._looked[name] = now, slot
                chosen.append(self.jobs[name])
        return chosen

    def _after(self, schedule: Schedule, moment: datetime) -> datetime:
        """Remembered until it has passed, since a cron's is slow to work out."""
        known = self._slots.get(schedule)
        if known is None or not known[0] <= moment < known[1]:
            self._slots[schedule] = known = moment, schedule.after(moment)
        return known[1]

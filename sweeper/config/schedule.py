"""When a job's slots fall. Pure arithmetic, so that every worker finds the same ones."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import msgspec
from cronsim import CronSim, CronSimError

from sweeper.config.cron import without_nickname
from sweeper.config.duration import Duration

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Every(msgspec.Struct, frozen=True, tag=True):
    """Slots at a fixed interval, aligned to the epoch."""

    period: timedelta

    def latest(self, moment: datetime) -> datetime:
        """The last slot at or before `moment`."""
        return moment - (moment - _EPOCH) % self.period

    def after(self, moment: datetime) -> datetime:
        return self.latest(moment) + self.period

    def first(self, since: datetime) -> datetime:
        """A new job's first slot is due at once, or frequent deploys could keep it from running."""
        return self.latest(since)

    def __str__(self) -> str:
        return f"every {Duration(seconds=self.period.total_seconds())}"


class Cron(msgspec.Struct, frozen=True, tag=True):
    """Slots at the times of a cron expression, in a time zone."""

    expression: str
    zone: str = "UTC"

    def __post_init__(self) -> None:
        try:
            self.after(_EPOCH)
        except CronSimError as error:
            problem = str(error).lower()
            raise ValueError(f"`cron` is not a cron expression ({problem})") from None
        except StopIteration:
            raise ValueError("`cron` names a time that never comes") from None

    def latest(self, moment: datetime) -> datetime:
        slot = self._next(moment.replace(microsecond=0) + timedelta(seconds=1), reverse=True)
        while slot > moment:  # around a clock change, a step back can land ahead
            slot = self._next(slot, reverse=True)
        while (later := self.after(slot)) <= moment:  # or too far back
            slot = later
        return slot

    def after(self, moment: datetime) -> datetime:
        slots = self._slots(moment, reverse=False)
        return next(slot for slot in (s.astimezone(UTC) for s in slots) if slot > moment)

    def first(self, since: datetime) -> datetime:
        """A new job waits for its first slot: one set for night must not run at a noon deploy."""
        return self.after(since)

    def _next(self, moment: datetime, reverse: bool) -> datetime:
        return next(self._slots(moment, reverse)).astimezone(UTC)

    def _slots(self, moment: datetime, reverse: bool) -> CronSim:
        expression = without_nickname(self.expression)
        return CronSim(expression, moment.astimezone(ZoneInfo(self.zone)), reverse=reverse)

    def __str__(self) -> str:
        return f"{self.expression} {self.zone}"


Schedule = Every | Cron

"""A period as a form gives it."""

from datetime import UTC, date, datetime, time

import msgspec


class Days(msgspec.Struct):
    """Whole days in UTC, as archives and the audit count them. Both ends are included."""

    first: date | None = None
    last: date | None = None

    @property
    def since(self) -> datetime | None:
        return datetime.combine(self.first, time.min, UTC) if self.first else None

    @property
    def until(self) -> datetime | None:
        return datetime.combine(self.last, time.max, UTC) if self.last else None

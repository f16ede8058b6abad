"""The ways in which a number can stand for a time. Times here are microseconds since 1970."""

from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

from sweeper.config.fleet import TimeFormat

SECOND = 1_000_000
_DAY = 86_400 * SECOND
_APPLE = 978_307_200 * SECOND
# From 1973 to 5138. Outside it lie zero for "never", and seconds mistaken for milliseconds.
FIRST, LAST = 10**8 * SECOND, 10**11 * SECOND


@dataclass(frozen=True)
class Scale:
    """A count of units since an origin."""

    unit: Fraction
    origin: int = 0
    first: int = FIRST  # the earliest time that is believed
    step: int = 1  # what its times are rounded to

    def time(self, number: str) -> int | None:
        """The time that a decimal number stands for, or None if that is not plausible."""
        top, bottom = Decimal(number).as_integer_ratio()
        count = top * self.unit.numerator // (bottom * self.unit.denominator) + self.step // 2
        time = count - count % self.step + self.origin
        return time if self.first <= time < LAST else None

    def number(self, time: int) -> Fraction:
        """The number that stands for a time, which is first cut to a whole step."""
        return (time - time % self.step - self.origin) / self.unit


SCALES: dict[TimeFormat, Scale] = {
    "epoch_s": Scale(Fraction(SECOND)),
    "epoch_ms": Scale(Fraction(1_000)),
    "epoch_us": Scale(Fraction(1)),
    "epoch_ns": Scale(Fraction(1, 1_000)),
    "dotnet_ticks": Scale(Fraction(1, 10), origin=-62_135_596_800 * SECOND),
    # A float holds a Julian day only to 40 microseconds, so SQLite too rounds it to milliseconds.
    "julian_day": Scale(Fraction(_DAY), origin=-210_866_760_000 * SECOND, step=1_000),
    # From 2004, so that zero and other small numbers are no times here either.
    "apple_s": Scale(Fraction(SECOND), origin=_APPLE, first=_APPLE + FIRST),
    "webkit_us": Scale(Fraction(1), origin=-11_644_473_600 * SECOND),
}

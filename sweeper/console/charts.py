"""Lays out one figure of a job's runs, for the templates to draw as SVG."""

from collections.abc import Sequence
from typing import NamedTuple

from sweeper.service.jobs import Point

_WIDEST = 8  # so that a few runs do not make a few huge bars


class Mark(NamedTuple):
    """One run in a square of 100 by 100, whose `y` counts down from the top."""

    point: Point
    value: int
    x: float
    y: float


class Chart(NamedTuple):
    """The runs that have the figure, oldest first."""

    marks: list[Mark]
    top: int  # the value at the top of the square
    width: float  # of a bar

    @property
    def line(self) -> str:
        """The points of a line from the left edge to the right."""
        heights = [mark.y for mark in self.marks] * (2 if len(self.marks) == 1 else 1)
        return " ".join(f"{100 * n / (len(heights) - 1):.1f},{y}" for n, y in enumerate(heights))


def chart(points: Sequence[Point], figure: str) -> Chart:
    values = [(it, value) for it in points if (value := getattr(it, figure)) is not None]
    top = max((value for _, value in values), default=0)
    width = min(75 / max(len(values), 1), _WIDEST)
    step = (100 - width) / max(len(values) - 1, 1)  # the first and the last are above their times
    marks = [
        Mark(point, value, round(n * step, 2), round(100 - 100 * value / (top or 1), 2))
        for n, (point, value) in enumerate(values)
    ]
    return Chart(marks, top, round(width, 2))

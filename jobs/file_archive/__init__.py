"""Moves old files to a sink, and brings them back."""

from sweeper import Kind, Pass

from .archiving import Archiving
from .restoring import restore, unpack
from .settings import Moved, Settings


def run(sweep: Pass, settings: Settings, report: Moved) -> None:
    Archiving(sweep, settings, report).run()


kind = Kind(Settings, Moved, run, restore=restore, unpack=unpack)

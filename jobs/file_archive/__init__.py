"""The file-archive kind: moves old files to a sink, and brings them back."""

from sweeper import Checkup, Kind, Pass

from .archiving import Archiving
from .owners import Owners
from .restoring import restore, unpack
from .settings import Moved, Settings


def run(sweep: Pass, settings: Settings, report: Moved) -> None:
    Archiving(sweep, settings, report).run()


def check(checkup: Checkup, settings: Settings) -> None:
    with checkup.trying("mount the folder, or correct `folder` or `closed_sql`"):
        Owners(checkup, settings).closed()
        checkup.may_write(checkup.job.folder / settings.split_folder()[0])


def _describe(settings: Settings) -> str:
    return f"Moves files older than {settings.retain} from {settings.folder} to {settings.archive}."


kind = Kind(
    Settings,
    Moved,
    run,
    restore=restore,
    unpack=unpack,
    check=check,
    topics=("live_cap",),
    describe=_describe,
)

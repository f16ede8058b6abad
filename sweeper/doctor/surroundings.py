"""Checks of what all jobs share: the state, clocks, sinks and the temporary folder."""

import os
import tempfile
import time
from pathlib import Path

from sweeper.config.size import Size
from sweeper.config.urls import DatabaseUrl
from sweeper.db import rights
from sweeper.db.database import ConnectionOptions, Database
from sweeper.disk import free_space
from sweeper.engine.job import Job
from sweeper.state import clock, tables
from sweeper.toolkit.checkup import CONNECT, ONE_TRY
from sweeper.toolkit.findings import Findings, Severity

# Seconds by which a server's clock may differ from this host's.
NOTABLE_SKEW, HARMFUL_SKEW = 5, 300


def check_state(found: Findings, url: DatabaseUrl) -> None:
    database = Database.at(url, ConnectionOptions(read_only=True, retry=ONE_TRY), pooled=False)
    with found.trying(CONNECT), database.kept_open():
        runs = None if url.is_missing_file else database.table_info(tables.runs.name, None)
        lacks = [] if runs else list(rights.to_create(database, None))
        for privilege in ("SELECT", "INSERT", "UPDATE", "DELETE"):
            lacks += rights.on_table(database, runs, privilege) if runs else ()
        for lack in lacks:
            found.add("problem", *lack)
        if not lacks:
            found.add("ok", f"{url} can be written" if runs else f"the first run will set up {url}")
        check_clock(found, url)


def check_clock(found: Findings, url: DatabaseUrl) -> None:
    if url.file:  # it has no clock of its own
        return
    access = ConnectionOptions(read_only=True, own=True, retry=ONE_TRY)
    with Database.at(url, access, pooled=False).transaction(write=False) as connection:
        before, theirs, after = time.time(), clock.read(connection).timestamp(), time.time()
    skew = max(theirs - after, before - theirs)
    if skew <= NOTABLE_SKEW:
        found.add("ok", f"the clock of {url} agrees with this host's")
        return
    level: Severity = "problem" if skew > HARMFUL_SKEW else "warning"
    way = "ahead of" if theirs > after else "behind"
    found.add(level, f"the clock of {url} is {skew:.0f}s {way} this host's", "run NTP on both")


def check_sink(found: Findings, job: Job, name: str) -> None:
    must_read = name == job.archive  # keys that may only write are enough for all else
    found.add(*job.sinks[name].diagnose(job.name, ONE_TRY, must_read=must_read))


def check_temporary_folder(found: Findings, headroom: Size) -> None:
    mend = "set TMPDIR to a writable folder with room"
    try:
        folder = Path(tempfile.gettempdir())
    except OSError:
        found.add("problem", "there is no folder for temporary files", mend)
        return
    wanted, free = os.environ.get("TMPDIR"), Size(free_space(folder) or 0)
    if wanted and Path(wanted).resolve() != folder.resolve():
        found.add("warning", f"TMPDIR names {wanted}, but {folder} is used", mend)
    if free < headroom:
        found.add("warning", f"{folder} has {free} free, under the headroom of {headroom}", mend)
    else:
        found.add("ok", f"{folder} has {free} free")

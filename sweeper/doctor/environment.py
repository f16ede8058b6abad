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
from sweeper.toolkit.checkup import FIX_URL, ONE_TRY
from sweeper.toolkit.findings import Findings, Severity

# Seconds by which a server's clock may differ from this host's.
_WARNING_SKEW, _PROBLEM_SKEW = 5, 300
_PRIVILEGES: tuple[rights.Privilege, ...] = ("SELECT", "INSERT", "UPDATE", "DELETE")


def check_state(findings: Findings, url: DatabaseUrl) -> None:
    database = Database(url, ConnectionOptions(read_only=True, retry=ONE_TRY), pooled=False)
    with findings.trying(FIX_URL), database.kept_open():
        runs = None if url.is_missing_file else database.table_info(tables.runs.name, None)
        if runs:
            missing = [each for p in _PRIVILEGES for each in rights.on_table(database, runs, p)]
            healthy = f"{url} can be written"
        else:
            missing = list(rights.to_create(database, None))
            healthy = f"the first run will set up {url}"
        for text, fix in missing:
            findings.add("problem", text, fix)
        if not missing:
            findings.add("ok", healthy)
        check_clock(findings, url)


def check_clock(findings: Findings, url: DatabaseUrl) -> None:
    if url.file:  # it has no clock of its own
        return
    options = ConnectionOptions(read_only=True, own=True, retry=ONE_TRY)
    with Database(url, options, pooled=False).transaction(write=False) as connection:
        before, theirs, after = time.time(), clock.read(connection).timestamp(), time.time()
    skew = max(theirs - after, before - theirs)
    if skew <= _WARNING_SKEW:
        findings.add("ok", f"the clock of {url} agrees with this host's")
        return
    level: Severity = "problem" if skew > _PROBLEM_SKEW else "warning"
    way = "ahead of" if theirs > after else "behind"
    findings.add(level, f"the clock of {url} is {skew:.0f}s {way} this host's", "run NTP on both")


def check_sink(findings: Findings, job: Job, name: str) -> None:
    must_read = name == job.archive  # only an archive needs credentials that can read
    findings.add(*job.sinks[name].diagnose(job.name, ONE_TRY, must_read=must_read))


def check_temporary_folder(findings: Findings, headroom: Size) -> None:
    fix = "set TMPDIR to a writable folder with room"
    try:
        folder = Path(tempfile.gettempdir())
    except OSError:
        findings.add("problem", "there is no folder for temporary files", fix)
        return
    wanted, free = os.environ.get("TMPDIR"), Size(free_space(folder) or 0)
    if wanted and Path(wanted).resolve() != folder.resolve():
        findings.add("warning", f"TMPDIR names {wanted}, but {folder} is used", fix)
    if free < headroom:
        findings.add("warning", f"{folder} has {free} free, under the headroom of {headroom}", fix)
    else:
        findings.add("ok", f"{folder} has {free} free")

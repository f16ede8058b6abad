"""The doctor's round: the config, the state, and each job with all that it uses."""

from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from sweeper.config.api import load_callers
from sweeper.config.channels import load_channels
from sweeper.config.file import ConfigFile
from sweeper.config.jobs import JobSettings
from sweeper.config.section import SinkName
from sweeper.doctor import surroundings
from sweeper.engine.holds.checks import HoldMonitor
from sweeper.engine.job import Job
from sweeper.loader import load_jobs
from sweeper.toolkit.checkup import CONNECT, RESPELL, Checkup
from sweeper.toolkit.findings import Finding, Findings

_EDIT = "correct that in the config, or in the environment that it reads"


def examine(config: Path) -> list[Finding]:
    """Every finding, with those of one subject together."""
    found = Findings()
    jobs = _check_config(found, config)
    headroom = max((job.settings.headroom for job in jobs), default=JobSettings().headroom)
    surroundings.check_temporary_folder(found.about("temporary folder"), headroom)
    for job in jobs:
        own = found.about(f"jobs.{job.name}")
        if job.settings.mode == "off":
            own.add("ok", "it is off, and was not checked")
            continue
        _show_schedule(own, job.settings)
        _check_job(own, job)
        _check_holds(own, job)
        for name in job.settings.find(SinkName):
            surroundings.check_sink(found.about(f"sinks.{name}"), job, name)
    subjects = [finding.subject for finding in found.all.values()]
    return sorted(
        found.all.values(), key=lambda f: (f.subject.startswith("jobs."), subjects.index(f.subject))
    )


def _check_config(found: Findings, config: Path) -> list[Job]:
    """Each part is read on its own, so that one mistake hides no other part's."""
    file, jobs = None, []
    with found.trying("correct the file, or have `sweeper init DATABASE_URL` write one"):
        file = ConfigFile(config)
    if file is None:
        return []
    with found.trying(_EDIT):
        jobs = list(load_jobs(file).values())
        if not jobs:
            found.add("problem", f"{config} has no job", "add one, as [jobs.NAME]")
    for load in (load_callers, load_channels, ConfigFile.state):
        with found.trying(_EDIT):
            load(file)
    if not found.all:
        found.add("ok", f"{config} is valid")
    with found.trying(_EDIT):
        surroundings.check_state(found.about("state"), file.state().url)
    return jobs


def _show_schedule(found: Findings, settings: JobSettings) -> None:
    schedule, mode = settings.schedule, f'mode = "{settings.mode}"'
    if schedule is None:
        found.add("ok", f"{mode}; with no `every` or `cron`, it runs only when asked")
        return
    moment = datetime.now(UTC)
    slots = [moment := schedule.after(moment) for _ in range(3)]
    shown = ", ".join(
        f"{slot.astimezone(settings.timezone):%Y-%m-%d %H:%M:%S %Z}" for slot in slots
    )
    found.add("ok", f"{mode}, {schedule}; next at {shown}").next = slots


def _check_job(found: Findings, job: Job) -> None:
    checkup = Checkup(job, found)
    with closing(checkup.fleet):
        if _reaches_its_database(found, checkup) and job.check:
            with checkup.trying():
                job.check(checkup, job.settings)


def _reaches_its_database(found: Findings, checkup: Checkup) -> bool:
    fleet = checkup.fleet.settings
    url = fleet.directory if fleet else checkup.job.settings.only_database
    if url is None:
        return True
    found = found.about("fleet") if fleet else found
    with found.trying(CONNECT):
        checkup.fleet.database(url).table_info("sweeper", None)
        surroundings.check_clock(found.about("clocks"), url)
        with found.trying(RESPELL):
            if fleet:
                _check_directory(found, checkup)
            return True
    return False


def _check_directory(found: Findings, checkup: Checkup) -> None:
    directory = checkup.fleet.directory
    if directory.has(directory.active):
        found.add("ok", f"the directory {directory.database.url} has active scopes")
    else:
        mend = "if it spells that status another way, set `values` under [fleet.tables.scopes]"
        found.add("warning", "the directory has no active scope", mend)
    if strange := ", ".join(map(repr, directory.unknown_statuses())):
        mend = "map them with `values` under [fleet.tables.scopes]"
        found.add("warning", f"some scopes have a status that means nothing here: {strange}", mend)


def _check_holds(found: Findings, job: Job) -> None:
    readings = HoldMonitor(job).read()
    for hold in readings.holds:
        found.add("warning", f"it would be held now, by {hold.reason}", "ease that, or its limit")
    for load, why in readings.missing.items():
        found.add("warning", f"holds.{load} cannot be read: {why}", "correct or remove that key")

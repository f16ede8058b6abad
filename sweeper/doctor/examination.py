"""Runs `sweeper doctor`'s checks: the config, the state, and each job with all that it uses."""

from contextlib import closing
from pathlib import Path

from sweeper.config.api import load_callers
from sweeper.config.channels import load_channels
from sweeper.config.console import load_console
from sweeper.config.file import ConfigFile
from sweeper.config.jobs import JobSettings
from sweeper.config.section import SinkName
from sweeper.config.urls import DatabaseUrl
from sweeper.config.worker import load_worker
from sweeper.doctor import environment, legal_holds, timing
from sweeper.engine.holds.checks import HoldMonitor
from sweeper.engine.job import Job
from sweeper.loader import load_jobs
from sweeper.toolkit.checkup import FIX_NAME, FIX_URL, Checkup
from sweeper.toolkit.findings import Finding, Findings

_EDIT = "correct that in the config, or in the environment that it reads"


def examine(config: Path) -> list[Finding]:
    """Run every check. The findings are grouped by subject, with the jobs last."""
    findings = Findings()
    jobs, state = _check_config(findings, config)
    headroom = max((job.settings.headroom for job in jobs), default=JobSettings().headroom)
    environment.check_temporary_folder(findings.about("temporary folder"), headroom)
    for job in jobs:
        own = findings.about(f"jobs.{job.name}")
        if job.settings.mode == "off":
            own.add("ok", "it is off, and was not checked")
            continue
        timing.show_schedule(own, job)
        timing.check_can_run(own, job, state)
        _check_job(own, job)
        _check_holds(own, job)
        for name in job.settings.find(SinkName):
            environment.check_sink(findings.about(f"sinks.{name}"), job, name)
    subjects = [finding.subject for finding in findings.all.values()]
    return sorted(
        findings.all.values(),
        key=lambda f: (f.subject.startswith("jobs."), subjects.index(f.subject)),
    )


def _check_config(findings: Findings, config: Path) -> tuple[list[Job], DatabaseUrl | None]:
    """Load each section on its own, so that a mistake in one hides none in another."""
    file, jobs, state = None, [], None
    with findings.trying("correct the file, or have `sweeper init DATABASE_URL` write one"):
        file = ConfigFile(config)
    if file is None:
        return [], None
    with findings.trying(_EDIT):
        jobs = list(load_jobs(file).values())
        if not jobs:
            findings.add("problem", f"{config} has no job", "add one, as [jobs.NAME]")
    for load in (load_callers, load_channels, load_console, load_worker, ConfigFile.state):
        with findings.trying(_EDIT):
            load(file)
    if not findings.all:
        findings.add("ok", f"{config} is valid")
    with findings.trying(_EDIT):
        state = file.state().url
        environment.check_state(findings.about("state"), state)
    return jobs, state


def _check_job(findings: Findings, job: Job) -> None:
    checkup = Checkup(job, findings)
    with closing(checkup.fleet):
        if not _check_database(findings, checkup):
            return
        legal_holds.check_owners(findings, checkup)
        if job.check:
            with checkup.trying():
                job.check(checkup, job.settings)


def _check_database(findings: Findings, checkup: Checkup) -> bool:
    """Check the directory, or the job's only database. Returns whether it can be used."""
    fleet = checkup.fleet.settings
    url = fleet.directory if fleet else checkup.job.settings.only_database
    if url is None:
        return True
    findings = findings.about("fleet") if fleet else findings
    with findings.trying(FIX_URL):
        checkup.fleet.database(url).table_info("sweeper", None)
        environment.check_clock(findings.about("clocks"), url)
        with findings.trying(FIX_NAME):
            if fleet:
                _check_directory(findings, checkup)
            return True
    return False


def _check_directory(findings: Findings, checkup: Checkup) -> None:
    directory = checkup.fleet.directory
    if directory.has(directory.active):
        findings.add("ok", f"the directory {directory.database.url} has active scopes")
    else:
        fix = "if it spells that status another way, set `values` under [fleet.tables.scopes]"
        findings.add("warning", "the directory has no active scope", fix)
    if strange := ", ".join(map(repr, directory.unknown_statuses())):
        fix = "map them with `values` under [fleet.tables.scopes]"
        findings.add(
            "warning", f"some scopes have a status that means nothing here: {strange}", fix
        )


def _check_holds(findings: Findings, job: Job) -> None:
    readings = HoldMonitor(job).read()
    for hold in readings.holds:
        findings.add(
            "warning", f"it would be held now, by {hold.reason}", "ease that, or its limit"
        )
    for load, why in readings.missing.items():
        findings.add("warning", f"holds.{load} cannot be read: {why}", "correct or remove that key")

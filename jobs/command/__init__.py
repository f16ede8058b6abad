"""Runs a program, with no shell, and keeps the end of its output."""

import os
import re
import shlex
import shutil
import signal
import time
from pathlib import Path
from typing import ClassVar

from msgspec import field

from sweeper import Checkup, Kind, Pass, PassFailed, Period, Report, conceal, redact

from ..once import SingleActionSettings, conceal_credentials, is_this_shards
from .process import Process

_SECRET_VARIABLE = re.compile(r".*(PASSWORD|PASSWD|_PASS|_PWD|SECRET|TOKEN|_KEY)", re.I)
_SECRET_OPTION = re.compile(
    r"--(?!no-)[\w-]*(password|secret|token|(api|access|secret)-?key)", re.I
)


class Settings(SingleActionSettings, frozen=True, kw_only=True):
    secret_keys: ClassVar[tuple[str, ...]] = ("command", "env")

    command: list[str]
    env: dict[str, str | int] = field(default_factory=dict)
    cwd: Path | None = None
    grace: Period = Period(seconds=10)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.command or not self.command[0]:
            raise ValueError('`command` must name a program, as in ["./manage.py", "check"]')
        if bad := [name for name in self.env if not name or "=" in name or "\0" in name]:
            raise ValueError(f"`env` cannot have a variable named {bad[0]!r}")
        _conceal_secrets(self.command, self.environment)

    @property
    def environment(self) -> dict[str, str]:
        return os.environ | {name: str(value) for name, value in self.env.items()}


class CommandReport(Report):
    """How the program ended, which for signal N is -N, and the end of what it printed."""

    exit_code: int | None = None
    output: str = ""


def run(sweep: Pass, settings: Settings, report: CommandReport) -> None:
    if not is_this_shards(sweep):
        return
    cwd = settings.cwd or sweep.job.folder
    if sweep.plan:
        sweep.legal_holds.require_known(None)
        # Masked before it is quoted, since quoting would change a secret that holds a quote.
        sweep.note(f"would run {shlex.join(map(redact, settings.command))}")
        sweep.note(f"in {cwd}" + (f", setting {', '.join(settings.env)}" if settings.env else ""))
        if obstacle := _obstacle(settings, cwd):
            sweep.warn(obstacle)
        return
    sweep.permit(destroying=True)
    grace = settings.grace.total_seconds()
    process = Process(settings.command, cwd, settings.environment, grace, sweep.lease_ends)
    try:
        _watch(sweep, settings, process, report)
    finally:
        process.stop()
        report.exit_code, report.output = process.facts.get("exit_code"), process.output.text()
    if process.facts.get("left_running"):
        sweep.warn("it left processes running, which were ended")
    if process.facts.get("lapsed"):
        sweep.check_cancelled()
        raise PassFailed("it was killed, because the lease was not renewed in time")
    if error := process.facts.get("error"):
        raise PassFailed(_obstacle(settings, cwd) or f"it could not be started: {error}")
    if report.exit_code != 0:
        raise PassFailed(_failure(report))


def _watch(sweep: Pass, settings: Settings, process: Process, report: CommandReport) -> None:
    deadline = time.monotonic() + settings.budget.total_seconds()
    while not process.wait():
        sweep.check_cancelled()
        if time.monotonic() > deadline:
            raise PassFailed(f"it was stopped at its budget of {settings.budget}")
        report.output = process.output.text()
        sweep.save_progress()


def _failure(report: CommandReport) -> str:
    """How it ended, with its last line, which is all that a notification will show."""
    code, last = report.exit_code, report.output.strip().rpartition("\n")[2][-200:]
    if code is None:
        how = "its supervising process died"
    elif code < 0:
        how = f"it was ended by signal {-code} ({signal.strsignal(-code)})"
    else:
        how = f"it exited with {code}"
    return f"{how}: {last}" if last else how


def _obstacle(settings: Settings, cwd: Path) -> str | None:
    """Why the program cannot start, as far as can be told without starting it."""
    program = settings.command[0]
    if not os.path.isdir(cwd):  # noqa: PTH112 (Path's may raise)
        return f"the folder {cwd} does not exist"
    path = os.pathsep.join(str(cwd / each) for each in os.get_exec_path(settings.environment))
    if shutil.which(cwd / program if "/" in program else program, path=path):
        return None
    hint = "; there is no shell, so give each argument apart" if " " in program else ""
    return f"the program {program} is not found, or is not executable{hint}"


def _conceal_secrets(command: list[str], environment: dict[str, str]) -> None:
    for name, value in environment.items():
        conceal_credentials(value)
        if _SECRET_VARIABLE.fullmatch(name):
            conceal(value)
    for before, argument in zip(["", *command], command, strict=False):
        conceal_credentials(argument)
        if _SECRET_OPTION.fullmatch(before) and not argument.startswith("-"):
            conceal(argument)


def check(checkup: Checkup, settings: Settings) -> None:
    if obstacle := _obstacle(settings, settings.cwd or checkup.job.folder):
        checkup.problem(obstacle, "correct `command` or `cwd`, or install the program")


def _describe(settings: Settings) -> str:
    return f"Runs the program {settings.command[0]}."


kind = Kind(Settings, CommandReport, run, check=check, describe=_describe)

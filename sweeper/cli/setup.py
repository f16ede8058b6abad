"""`sweeper init` and `sweeper doctor`."""

import os
import shlex
from collections import Counter
from itertools import groupby
from typing import TYPE_CHECKING, Annotated

import typer

from sweeper.cli.options import DEFAULT_CONFIG, Config, Json, database_url
from sweeper.errors import Mistake, SweeperError

if TYPE_CHECKING:
    from sweeper.toolkit.findings import Finding


def init(
    url: Annotated[
        str, typer.Argument(metavar="DATABASE_URL", help="postgresql://... or sqlite:///FILE")
    ],
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Write a first config from a database's tables.

    It only reads the database, never overwrites a file, and puts every job in plan mode.
    A job that it is unsure of is commented out, under a question.
    A URL with no password takes $DATABASE_PASSWORD.

    Example: sweeper init postgresql://app@localhost/shop
    """
    from sweeper.cli import output
    from sweeper.config.interpolation import interpolate
    from sweeper.scaffold.proposals import Scaffold

    if os.path.lexists(config):
        raise Mistake(f"{config} exists and was left alone; name another file with -c")
    database = database_url("DATABASE_URL", url)
    if database.dialect != "sqlite" and not database.password:
        database.password = interpolate("${DATABASE_PASSWORD:-}", config.parent) or None
    scaffold = Scaffold(database)
    for line in scaffold.left_out:
        output.aside(f"left out: {line}")
    if not scaffold.jobs:
        others = ", but for those left out" if scaffold.left_out else ""
        raise SweeperError(
            f"{database} has no outbox, and no table whose rows seem to grow old{others};"
            " nothing was written"
        )
    try:
        with config.open("x", encoding="utf-8") as file:
            file.write(scaffold.text)
    except OSError as error:
        raise Mistake(f"{config} cannot be written: {error.strerror}") from None
    jobs = {name: proposal.suggestion for name, proposal in scaffold.jobs.items()}
    sure = [(name, job.summary) for name, job in jobs.items() if not job.questions]
    unsure = [(name, job.questions[0]) for name, job in jobs.items() if job.questions]
    if sure:
        output.table(["job", "once it is on"], sure)
        output.say()
    if unsure:
        output.table(["commented out", "until you answer"], unsure)
        output.say()
    if sure:
        output.say(f"Wrote {config}, in which every job only plans. Read it, and then:")
    else:
        output.say(f"Wrote {config}, in which every job is commented out. Uncomment one, and then:")
    for name in scaffold.variables:
        output.say(f"  export {name}=...  # the file does not hold it")
    sweeper = "sweeper" if config == DEFAULT_CONFIG else f"sweeper -c {shlex.quote(str(config))}"
    output.say(f"  {sweeper} doctor")
    output.say(f"  {sweeper} run --all")


def doctor(as_json: Json = False, config: Config = DEFAULT_CONFIG) -> None:
    """Check the config, and the databases and sinks it names.

    It changes nothing and calls no hook. It exits 1 on a problem, and 0 on warnings alone.

    Example: sweeper doctor -c production.toml
    """
    from sweeper.cli import output
    from sweeper.doctor.examination import examine

    findings = examine(config)
    levels = Counter(finding.level for finding in findings)
    if as_json:
        output.emit(*findings)
    else:
        for subject, group in groupby(findings, lambda finding: finding.subject):
            output.say(subject)
            for finding in group:
                output.say(f"  {finding.level:8} {finding.text}{_where(finding)}")
                if finding.mend:
                    output.say(f"  {'':8} mend: {finding.mend}")
        output.say()
        output.say(f"problems: {levels['problem']}, warnings: {levels['warning']}")
    raise typer.Exit(1 if levels["problem"] else 0)


def _where(finding: "Finding") -> str:
    if not finding.stores or finding.level == "ok":
        return ""
    first, *others = finding.stores
    return f" (store {first}{f' and {len(others)} more' if others else ''})"

"""The commands for getting started: `demo`, `init`, `check`, `doctor`, `schema` and `--version`."""

import json
import shlex
from collections import Counter
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sweeper import service
from sweeper.cli import output
from sweeper.cli.options import DEFAULT_CONFIG, Config, Json, database_url

if TYPE_CHECKING:
    from sweeper.service.types import Finding


def demo(
    folder: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="A new folder, or that of an earlier demo.")
    ] = Path("sweeper-demo"),
    keep_running: Annotated[
        bool, typer.Option("--keep-running", help="Keep working, and serve the console.")
    ] = False,
    listen: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="The worker's address; by default, a free port."),
    ] = None,
) -> None:
    """Build a sample platform and sweep it.

    Its state is SQLite, or the database at the URL in $SWEEPER_DEMO_STATE.

    Example: sweeper demo --keep-running
    """
    from sweeper.demo.tour import Tour

    Tour(folder, keep_running=keep_running).run(listen)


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
    database = database_url("DATABASE_URL", url)
    scaffold = service.setup.write_config(config, database, warn=output.aside)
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


def check(as_json: Json = False, config: Config = DEFAULT_CONFIG) -> None:
    """Check the config alone, with no database and no secret.

    It lists the values that need an unset variable or a missing file, and exits 0 or 2.

    Example: sweeper check -c production.toml
    """
    checked = service.check.check(config)
    if as_json:
        output.show(checked, as_json, "")
        return
    for value in checked.unchecked:
        output.say(f"not checked: {value.key}: {value.reason}")
    output.say(
        f"{config} is valid; jobs: {len(checked.jobs)}, not checked: {len(checked.unchecked)}"
    )


def doctor(as_json: Json = False, config: Config = DEFAULT_CONFIG) -> None:
    """Check the config, and the databases and sinks it names.

    It changes nothing and calls no hook. It exits 1 on a problem, and 0 on warnings alone.

    Example: sweeper doctor -c production.toml
    """
    findings = service.setup.examine(config)
    output.show(findings, as_json, _show_findings)
    raise typer.Exit(1 if any(finding.level == "problem" for finding in findings) else 0)


def schema() -> None:
    """Print the config's JSON Schema, for editors.

    It covers every installed kind. Begin the config with the line
    "#:schema sweeper.schema.json" to use it.

    Example: sweeper schema > sweeper.schema.json
    """
    print(json.dumps(service.setup.json_schema(), indent=2))


def print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        output.say(f"sweeper {version('platform-sweeper')}")
        raise typer.Exit


def _show_findings(findings: list["Finding"]) -> None:
    for subject, group in groupby(findings, lambda finding: finding.subject):
        output.say(subject)
        for finding in group:
            output.say(f"  {finding.level:8} {finding.text}{_where(finding)}")
            if finding.mend:
                output.say(f"  {'':8} fix: {finding.mend}")
    levels = Counter(finding.level for finding in findings)
    output.say()
    output.say(f"problems: {levels['problem']}, warnings: {levels['warning']}")


def _where(finding: "Finding") -> str:
    if not finding.stores or finding.level == "ok":
        return ""
    first, *others = finding.stores
    return f" (store {first}{f' and {len(others)} more' if others else ''})"

"""What a newcomer asks first: `--help`, `--version` and the Tab key."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import typer.main

from sweeper.cli import app
from tests.support import need
from tests.support.process import invoke


def commands(command, path=()):
    yield path
    for name, each in getattr(command, "commands", {}).items():
        yield from commands(each, (*path, name))


def parse(command, words, parent=None):
    """Raise unless the words are a valid command line. Nothing is run."""
    if not hasattr(command, "commands"):
        return command.make_context(command.name, words, parent)
    context = command.context_class(command, parent)
    context.params["config"] = None
    return parse(command.commands[words[0]], words[1:], context)


def test_every_help_has_a_valid_example_on_one_line(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    root = typer.main.get_command(app)
    paths = list(commands(root))

    assert ("archive", "restore") in paths
    for path in paths:
        shown = invoke(*path, "--help").stdout
        example = re.search(r"^  Example: sweeper (.+)\n(\n|\Z)", shown, re.M)
        assert example, shown
        words = shlex.split(example[1].partition(" > ")[0])
        assert tuple(words[: len(path)]) == path
        parse(root, words)


def test_help_imports_nothing_heavy():
    script = "import sys, sweeper.cli as cli; cli.main(['--help']); print(*sys.modules)"

    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert "sweeper.cli.running" in loaded
    assert not {"sqlalchemy", "httpx", "psycopg", "rich", "sweeper_jobs"} & set(loaded)


def test_version_prints_the_version_in_pyproject():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]

    result = invoke("--version")

    assert (result.code, result.stdout) == (0, f"sweeper {project['version']}\n")


def test_bash_completes_commands_options_and_the_configs_jobs(tmp_path):
    (tmp_path / "sweeper.toml").write_text("[jobs.old-exports]\n[jobs.event-drain]")
    (tmp_path / "other.toml").write_text("[jobs.old-logins]")
    offers = {
        "quar": "quarantine",
        "run --dry": "--dry-run",
        "run event-drain old": "old-exports",
        "-c other.toml archive restore old": "old-logins",
        "pause -c absent.toml old": "",
    }
    script = """
        sweeper --show-completion > completion; . ./completion
        for line; do
            COMP_WORDS=(sweeper $line); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            _sweeper_completion sweeper; echo "${COMPREPLY[*]}"
        done
    """
    env = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"}

    shell = subprocess.run(
        [need("bash"), "-c", script, "bash", *offers],
        cwd=tmp_path,
        env=env,
        capture_output=True,
        text=True,
    )

    assert (shell.stdout.splitlines(), shell.stderr) == (list(offers.values()), "")

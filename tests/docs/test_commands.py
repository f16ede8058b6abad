"""The manual and the real command line agree."""

import re
import shlex

import pytest
import typer.main

from sweeper.cli import app
from tests.docs.pages import PAGES, page

CLI = typer.main.get_command(app)


def command_lines(page):
    """Those in blocks, which must be whole, and those in sentences, which may lack arguments."""
    scripts = "".join(page.blocks("sh", "console")).splitlines()
    scripts += re.findall(r"^ {4}(.*)", page.prose, re.M)
    for whole, lines in ((True, scripts), (False, page.spans)):
        for line in lines:
            found = re.match(r"(?:\$ |\.venv/bin/)?sweeper (.+)", line)
            if found and "COMMAND" not in line:
                yield re.sub(r"[][]| [|>] .*", "", found[1]), whole


def problem(line, whole=True):
    """Why the line would be refused. Only the parsers run, so no option has its effect."""
    command, rest = CLI, shlex.split(line, comments=True)
    while True:
        context = command.context_class(command, help_option_names=["-h", "--help"])
        try:
            given, rest, _ = command.make_parser(context).parse_args(rest)
        except Exception as error:  # Typer does not export its usage errors
            return repr(error)
        if not (rest and hasattr(command, "commands")):
            break
        if not (command := command.commands.get(rest.pop(0))):
            return "no such command"
    # A parser marks what is absent with None, or with a sentinel of Click's.
    present = {name for name, value in given.items() if isinstance(value, str | tuple | list)}
    missing = [p.name for p in command.params if p.required and p.name not in present]
    if whole and missing and "help" not in given:
        return f"lacks {missing}"
    return f"has too many arguments: {rest}" if rest else None


def commands(group, prefix=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix}{name} ")
        elif not command.hidden:
            yield prefix + name, command


def test_every_command_line_parses():
    lines = [(str(page), *line) for page in PAGES for line in command_lines(page)]

    assert len(lines) > 80
    assert [(*where, why) for *where, whole in lines if (why := problem(where[1], whole))] == []


@pytest.mark.parametrize("line", ["sweep", "run --dry", "show", "status x", "archive open x"])
def test_a_wrong_command_line_is_noticed(line):
    assert problem(line)


def test_every_command_and_option_is_in_the_reference():
    reference = page("commands")
    for name, command in [("", CLI), *commands(CLI)]:
        assert any(f"{span} ".startswith(f"{name} ") for span in reference.spans) or not name, name
        for option in command.params:
            if option.param_type_name == "option" and not option.hidden:
                assert reference.names & set(option.opts), f"{name} {option.opts}"

"""What this installation is: `--version` and `sweeper schema`."""

import json

import typer

from sweeper.cli import output


def print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        output.say(f"sweeper {version('platform-sweeper')}")
        raise typer.Exit


def schema() -> None:
    """Print the config's JSON Schema, for editors.

    It covers every installed kind. Begin the config with the line
    "#:schema sweeper.schema.json" to use it.

    Example: sweeper schema > sweeper.schema.json
    """
    from sweeper.config.json_schema import config_schema
    from sweeper.kind import installed_kinds

    known = installed_kinds()
    kinds = {name: known[name].load().settings for name in sorted(known.names)}
    print(json.dumps(config_schema(kinds), indent=2))

"""What the fork server does once, so that none of its children has to."""

import functools
import gc

import typer.main

import tests.support.crash  # noqa: F401
from sweeper.cli import app
from tests.support.modules import import_everything

import_everything()
typer.main.get_command = functools.cache(typer.main.get_command)
typer.main.get_command(app)
gc.freeze()
